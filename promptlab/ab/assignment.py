"""Which arm a user is in, by a rule that any language can match."""

from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import md5
from numbers import Integral
from typing import TYPE_CHECKING

from promptlab.errors import PromptlabError

if TYPE_CHECKING:
    from promptlab.releases.load import Release


def assign(key: str | int, experiment: str, split: Mapping[str, int]) -> str:
    """The arm for a key. Arms take the 100 buckets from 0 in the order given.

    List the challenger first: raising its share then moves nobody out of it.

    Args:
        key: Identifies the user. The same key always gets the same arm.
        experiment: A name that sets this experiment's buckets apart from another's.
        split: Each arm's whole percentage. They add up to 100.

    >>> assign("user-42", "summary-test", {"1.2.0": 20, "1.1.0": 80})
    '1.2.0'
    """
    place, total, found = bucket(key, experiment), 0, None
    try:
        for arm, share in split.items():
            if share < 0 or share % 1:
                break
            if total <= place < total + share:
                found = arm
            total += share
        else:
            if total == 100 and found is not None:
                return found
    except TypeError, AttributeError:
        pass
    raise PromptlabError(
        f"The split {split!r} should give each arm a whole percentage, 100 in all, "
        'like {"1.2.0": 20, "1.1.0": 80}.'
    )


def bucket(key: str | int, experiment: str) -> int:
    """`int(md5(f"{key}:{experiment}").hexdigest(), 16) % 100`, over UTF-8."""
    if key == "" or not isinstance(key, (str, int, Integral)):
        key = _as_key(key)
    return int.from_bytes(md5(f"{key}:{experiment}".encode(), usedforsecurity=False).digest()) % 100


def _as_key(key: object) -> str:
    from uuid import UUID

    if not isinstance(key, UUID):  # None would put every such user in one arm, and 7.0 is not 7
        raise PromptlabError(f"The key {key!r} identifies no user. Pass text or a whole number.")
    return str(key)


@dataclass(frozen=True, slots=True)
class Choice:
    """The release for one user, and where that user stands in its rollout.

    Attributes:
        cohort: `production`, `control`, `challenger`, `internal` or `shadow`.
        shadow: A release to call as well, whose reply is logged and never served.
    """

    release: "Release"
    cohort: str = "production"
    stage: str | None = None
    experiment: str | None = None
    shadow: "Release | None" = None
