"""A variant: all that shapes a reply."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from promptlab.content import digest, plain
from promptlab.display import Block, Heading, Shown, Verbatim
from promptlab.errors import PromptlabError, unknown
from promptlab.files.documents import dump_yaml
from promptlab.validation import Kinds, check_kind
from promptlab.values.cases import read_cases
from promptlab.values.extract import extractor
from promptlab.values.functions import identify
from promptlab.values.messages import Messages, Renderer
from promptlab.values.retriever import Retriever

if TYPE_CHECKING:
    import pandas as pd

OUTSIDE_HASH = ("name", "origin", "factors")
_DATA = ("parameters", "input_schema", "output_schema", "tools", "guardrails")
_KINDS: Kinds = {
    **dict.fromkeys(["name", "system", "extract", "endpoint", "contract"], str),
    **dict.fromkeys(_DATA, Mapping),
    "tools": (list, tuple),
}


def _above(package: str) -> Any:
    """The one seam through which a variant reaches the layers above it."""
    return import_module(f"promptlab.{package}")


@dataclass(frozen=True, eq=False, repr=False)
class Variant(Shown):
    """A prompt, a model and everything else that shapes a reply.

    Attributes:
        prompt: A template, or a list of `{"role", "content"}` turns that are templates.
        model: `"anthropic:ID"`, `"openai:ID"`, `"local:HUB_ID_OR_FOLDER"`, a bare `claude-…` or
            `gpt-…` id, or a function from messages to text.
        name: Its label in results.
        system: A template for the system text.
        parameters: The model's settings, such as `max_tokens` and `effort`.
        retriever: Fills `{context}`; one over cases supplies examples instead.
        examples: Cases sent first as chat turns, or a retriever over cases.
        shots: How many of the examples to send. A smaller subset lies within every larger one.
        extract: A tag (`"<answer>"`), JSON field (`"$.label"`) or pattern that finds the answer.
        input_schema: JSON Schema that inputs must meet. Inputs that it names and no template
            uses are sent as JSON in the user turn, with the prompt as the instruction.
        output_schema: JSON Schema that the model is asked to follow.
        tools: Tool declarations, each with `name`, `description` and `input_schema`.
        syntax: `"format"` or `"jinja"`.
        endpoint: The base URL of the model's server, if not the provider's.
        guardrails: The guardrail policy that a release is held to.
        contract: The name of the contract with callers. A new one is a MAJOR version.
        origin: The name of the prompt that this variant was derived from.
        factors: Its level of each factor in the grid that made it.

    >>> Variant("Translate: {text}", "claude-haiku-5-5").render(text="hello")
    [{'role': 'user', 'content': 'Translate: hello'}]
    """

    prompt: str | Sequence[Mapping[str, str]]
    model: str | Callable[..., Any]
    _: KW_ONLY
    name: str | None = None
    system: str | None = None
    parameters: Mapping[str, Any] = field(default_factory=dict)
    retriever: Any = None
    examples: Any = None
    shots: int | None = None
    extract: str | None = None
    input_schema: Mapping[str, Any] | None = None
    output_schema: Mapping[str, Any] | None = None
    tools: Sequence[Mapping[str, Any]] | None = None
    syntax: str = "format"
    endpoint: str | None = None
    guardrails: Mapping[str, Any] | None = None
    contract: str | None = None
    origin: str | None = None
    factors: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, kind in _KINDS.items():
            check_kind(name, getattr(self, name), kind)
        tidy = {name: _frozen(getattr(self, name), name) for name in ("prompt", *_DATA)}
        tidy["parameters"] = tidy["parameters"] or _FrozenDict()
        tidy["model"] = _with_provider(self.model)
        if self.endpoint is not None and not re.fullmatch(r"https?://[^\s@?#]+", self.endpoint):
            raise PromptlabError(
                "An endpoint is a plain http or https URL, with no password or query. "
                "Put its key in the environment: PROMPTLAB_KEYS='URL=KEY'."
            )
        if self.retriever is not None and not isinstance(self.retriever, Retriever):
            tidy["retriever"] = _above("retrieval").from_function(self.retriever)
        if self.examples is not None and not isinstance(self.examples, Retriever):
            empty = isinstance(self.examples, Sequence) and not self.examples
            tidy["examples"] = None if empty else read_cases(self.examples)
        for name, value in tidy.items():
            object.__setattr__(self, name, value)
        _ = self.renderer, self.answer  # a broken template or rule is refused here, not mid-run

    @cached_property
    def renderer(self) -> Renderer:
        """Turns inputs into this variant's messages."""
        return Renderer(self)

    @cached_property
    def answer(self) -> Callable[[str], str | None]:
        """A function that finds the answer in a reply, by `extract`; None if there is none."""
        return extractor(self.extract)

    @property
    def variables(self) -> tuple[str, ...]:
        """The inputs that a caller supplies."""
        return self.renderer.variables

    @cached_property
    def content(self) -> Mapping[str, Any]:
        """What shapes a reply, as JSON. Defaults are left out, so new fields keep old hashes."""
        found = {
            f.name: getattr(self, f.name) for f in fields(Variant) if f.name not in OUTSIDE_HASH
        }
        found["model"] = self.model if isinstance(self.model, str) else identify(self.model)
        found["syntax"] = None if self.syntax == "format" else self.syntax
        for name in ("retriever", "examples"):
            if isinstance(found[name], Retriever):
                found[name] = found[name].profile
            elif found[name] is not None:
                found[name] = [case.record() for case in found[name]]
        kept = {name: value for name, value in found.items() if value not in (None, {}, [])}
        return _frozen(json.loads(json.dumps(kept, default=str)), "variant")  # type: ignore[no-any-return]

    @cached_property
    def hash(self) -> str:
        """SHA-256 of `content`. Names, versions and stages are outside it."""
        # A model writes fields in the schema's order, so that order is content too.
        order = _field_order([self.input_schema, self.output_schema, self.tools])
        return digest([self.content, order] if order else self.content)

    @staticmethod
    def arguments(content: Mapping[str, Any], root: Path, *, usable: bool = True) -> dict[str, Any]:
        """The arguments that rebuild a variant from its stored `content`, under a lab's root.

        Unless it must be `usable`, a corpus outside the root is refused only when it is searched.
        """
        return dict(content) | {
            name: _above("retrieval").from_profile(content[name], root, usable=usable)
            for name in ("retriever", "examples")
            if isinstance(content.get(name), Mapping)
        }

    def replace(self, **changes: Any) -> "Variant":
        """A new, unnamed variant with some fields changed."""
        kept = {f.name: getattr(self, f.name) for f in fields(Variant)}
        for name in changes.keys() - kept.keys():
            raise unknown("field", name, kept, "a variant")
        kept.update({"name": None, "factors": {}}, **changes)
        return Variant(**kept)

    def render(self, /, **inputs: Any) -> Messages:
        """The messages for these inputs, with retrieval done."""
        return self.renderer.render([inputs])[0].messages

    def request(self, /, **inputs: Any) -> dict[str, Any]:
        """The arguments for the provider's SDK."""
        return dict(_above("models.direct").sdk_arguments(self, self.render(**inputs)))

    def __call__(self, /, **inputs: Any) -> str:
        """Retrieve, send and extract exactly as `run` does, with no cache or MLflow."""
        return str(_above("models.direct").call(self, inputs))

    async def acall(self, /, **inputs: Any) -> str:
        """Call the variant from asynchronous code."""
        return str(await _above("models.direct").acall(self, inputs))

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame([{"name": self.name, "hash": self.hash, **self.content}])

    def blocks(self) -> list[Block]:
        text = dump_yaml(plain(self.content)).rstrip()
        return [
            Heading(f"{self.name or 'Variant'} ({self.hash[:12]})"),
            Verbatim(text if len(text) < 3000 else text[:3000] + "\n…"),
        ]

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Variant) and self.hash == other.hash

    def __hash__(self) -> int:
        return int(self.hash[:15], 16)


def _field_order(value: Any) -> list[str]:
    if isinstance(value, dict):
        own = value.get("properties")
        inner = _field_order([value[key] for key in sorted(value)])
        return [*own, *inner] if isinstance(own, dict) else inner
    return (
        [name for item in value for name in _field_order(item)] if isinstance(value, list) else []
    )


def _with_provider(model: Any) -> Any:
    if callable(model):
        return model
    if isinstance(model, str):
        provider, _, name = model.partition(":")
        if provider in ("anthropic", "openai", "local", "python") and name:
            return model
        if model.startswith(("claude-", "gpt-")):
            return f"{'anthropic' if model.startswith('claude-') else 'openai'}:{model}"
    raise PromptlabError(
        f'Unknown model {model!r}. Write "anthropic:ID", "openai:ID", "local:HUB_ID_OR_FOLDER", '
        "a claude-… or gpt-… id, or pass a function."
    )


def _refuse_change(*_: Any, **__: Any) -> NoReturn:
    raise PromptlabError("A variant is frozen. Make a changed one with variant.replace(...).")


class _FrozenDict(dict[str, Any]):
    __setitem__ = __delitem__ = __ior__ = update = pop = popitem = _refuse_change
    setdefault = clear = _refuse_change

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class _FrozenList(list[Any]):
    __setitem__ = __delitem__ = __iadd__ = append = extend = insert = _refuse_change
    pop = remove = clear = sort = reverse = _refuse_change

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def _frozen(value: Any, place: str) -> Any:
    """A read-only copy of JSON data, so that a variant cannot drift from its hash."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return _FrozenDict({str(key): _frozen(item, place) for key, item in value.items()})
    if isinstance(value, list | tuple):
        return _FrozenList(_frozen(item, place) for item in value)
    if value is None or isinstance(value, str | int | float):
        return value
    raise PromptlabError(f"{place} holds {value!r:.60}; only JSON data can be sent and exported.")
