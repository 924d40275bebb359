"""What an application calls on each request."""

import os
import threading
import warnings
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from time import monotonic
from typing import Any

from promptlab.ab.assignment import Choice, bucket
from promptlab.ab.logger import Logger
from promptlab.ab.rollouts import routes, standing
from promptlab.errors import PromptlabError
from promptlab.releases.folder import Folder, Root
from promptlab.releases.load import Release, load
from promptlab.values.metrics import USAGE
from promptlab.values.reply import REFUSED, TRUNCATED, Reply

REFRESH_SECONDS = 1.0
MAX_SHADOW_CALLS = 16

_shadows = ThreadPoolExecutor(MAX_SHADOW_CALLS, "promptlab-shadow")
_room = threading.BoundedSemaphore(MAX_SHADOW_CALLS)


def choose(name: str, key: str | int, *, internal: bool = False, root: Root = None) -> Choice:
    """The release for a user: the one in production, or the challenger in a rollout.

    It sees any change to the prompt's folder, a rollback included, within a second.

    Args:
        name: The prompt.
        key: Identifies the user.
        internal: Whether this is one of your own people, who get the challenger early.
    """
    place = (name, root or os.environ.get("PROMPTLAB_HOME"))
    route = routes.get(place) or routes.setdefault(place, _Route(Folder.of(name, root)))
    if monotonic() > route.due:
        route.refresh()
    experiment, share, control, challenger, insider = route.table
    if bucket(key, experiment) < share and not internal:
        return challenger  # type: ignore[no-any-return]
    return insider if internal else control  # type: ignore[no-any-return]


class _Route:
    def __init__(self, folder: Folder) -> None:
        self.folder, self._lock = folder, threading.Lock()
        self._releases: dict[tuple[str, str, str], Release] = {}
        self._files = self._stamp()
        self.table, self.due = self._read(), monotonic() + REFRESH_SECONDS

    def refresh(self) -> None:
        with self._lock:
            if monotonic() <= self.due:
                return
            try:
                if (files := self._stamp()) != self._files:
                    self.table, self._files = self._read(), files
            except (PromptlabError, OSError) as error:
                warnings.warn(f"Still serving what was last loaded: {error}", stacklevel=3)
            self.due = monotonic() + REFRESH_SECONDS

    def _stamp(self) -> set[tuple[Any, ...]]:
        with os.scandir(self.folder.path) as files:
            found = [(f.name, f.stat()) for f in files if not f.name.startswith(".")]
        return {(name, s.st_ino, s.st_mtime_ns, s.st_size) for name, s in found}

    def _load(self, ref: str) -> Release:
        """An unchanged release is kept, as it may hold a search index."""
        release = load(ref, root=self.folder.root)
        return self._releases.setdefault((release.version, release.status, release.hash), release)

    def _read(self) -> tuple[str, int, Choice, Choice, Choice]:
        name = self.folder.name
        plain = Choice(old := self._load(name))
        try:
            state = standing(self.folder)
            if not state or state.status != "running":
                return name, 0, plain, plain, plain
            new = self._load(f"{name}@{state.challenger}")
        except PromptlabError as error:
            warnings.warn(f"Serving {old.ref} to everyone: {error}", stacklevel=1)
            return name, 0, plain, plain, plain
        shadow = new if state.stage == "shadow" else None
        control = Choice(old, "control", state.stage, state.experiment, shadow)
        challenger, insider = (
            Choice(new, cohort, state.stage, state.experiment)
            for cohort in ("challenger", "internal")
        )
        return state.experiment, state.share, control, challenger, control if shadow else insider


@dataclass(frozen=True)
class Served:
    """A reply to a user.

    Attributes:
        answer: None if the call failed or `extract` found nothing; see `reply.error`.
        outcome: `ok`, or what is wrong with the reply. Check it before acting on a tool call.
        shadow: The challenger's call in the background, to wait for if you wish.
    """

    answer: str | None
    outcome: str
    request_id: str
    release: Release
    reply: Reply
    shadow: "Future[None] | None" = None


def serve(
    name: str, key: str | int, inputs: Mapping[str, Any], logger: Logger, *,
    internal: bool = False, tags: Mapping[str, Any] | None = None, root: Root = None,
    **signals: float | None,
) -> Served:  # fmt: skip
    """Choose a user's release, call it, and log the request with its checks and `signals`.

    In shadow, the challenger is called in the background and logged with whether it `agrees`.
    That call is skipped while 16 others are waiting.
    """
    choice = choose(name, key, internal=internal, root=root)
    reply, answer, facts = _call(choice.release, inputs)
    facts |= signals
    request_id = logger.log(choice, key, inputs=inputs, tags=tags, **facts)
    waiting, inputs = None, dict(inputs)

    def rehearse(release: Release) -> None:
        try:
            try:
                _, its, found = _call(release, inputs)
            except PromptlabError:  # it cannot take inputs that the control took
                its, found = None, {"outcome": "error", "error": True}
            found["agrees"] = None if answer is None else its == answer
            logger.log(
                Choice(release, "shadow", choice.stage, choice.experiment), key, inputs=inputs,
                tags=tags, request_id=f"{request_id}-shadow", **found,
            )  # fmt: skip
        finally:
            _room.release()

    if choice.shadow and _room.acquire(blocking=False):
        waiting = _shadows.submit(rehearse, choice.shadow)
    return Served(answer, facts["outcome"], request_id, choice.release, reply, waiting)


def _call(release: Release, inputs: Mapping[str, Any]) -> tuple[Reply, str | None, dict[str, Any]]:
    from promptlab.models.direct import reply_to
    from promptlab.scorers import Answer, json_schema
    from promptlab.values.cases import Case

    reply = reply_to(release, inputs)
    if reply.output is None:
        return reply, None, {"outcome": "error", "error": True}
    answer = release.answer(reply.output)
    allowed = {tool["name"] for tool in release.tools or ()}
    allowed -= set((release.guardrails or {}).get("forbidden_tools", ()))
    whole = Answer(reply.output, Case("live", inputs), variant=release, reply=reply)
    checked = release.output_schema and not reply.tool_calls
    flags = {
        "forbidden_tool": any(call["name"] not in allowed for call in reply.tool_calls or ()),
        "refusal": reply.stop_reason == REFUSED,
        "schema_failure": bool(checked and not json_schema.score(whole).value),
        "error": False,
    }
    faults = flags | {"max_tokens": reply.stop_reason == TRUNCATED, "no_answer": answer is None}
    facts = flags | {name: getattr(reply, name) for name in (*USAGE, "output")}
    return reply, answer, facts | {"outcome": next(filter(faults.get, faults), "ok")}
