"""Prompt templates. Values go in once, unchanged, and are never parsed as template."""

import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any

from promptlab.content import as_text
from promptlab.errors import PromptlabError, unknown

_TOKEN = re.compile(r"\{\{|\}\}|\{([^\W\d]\w*)\}|[{}]")
_DOUBLED = re.compile(r"(?<!\{)\{\{\s*([^\W\d]\w*)\s*\}\}")


class Template:
    """Text with variables, in `format` syntax (`{name}`) or `jinja` syntax."""

    def __init__(self, text: str, syntax: str = "format") -> None:
        self.text, self._jinja = text, None
        if syntax == "jinja":
            self._jinja, names = _compile_jinja(text)
        elif syntax == "format":
            for token in _TOKEN.finditer(text):
                if len(token[0]) == 1:
                    raise self._braces(token.start(), "has a brace that is not a plain {name}")
            names = [name for name in _TOKEN.findall(text) if name]
        else:
            raise unknown("syntax", syntax, ["format", "jinja"])
        self.variables = tuple(dict.fromkeys(names))
        self._doubled = [] if self._jinja else list(_DOUBLED.finditer(text))

    def render(self, values: Mapping[str, Any]) -> str:
        """Fill in the variables. Lists and dicts go into `format` templates as JSON."""
        if self._jinja is None:
            return self.text.format_map({name: as_text(values[name]) for name in self.variables})
        try:
            return str(self._jinja.render({name: values[name] for name in self.variables}))
        except Exception as error:  # a template can raise whatever its expressions do
            raise PromptlabError(f"The Jinja template failed: {error}.") from error

    def check_doubled(self, inputs: Collection[str]) -> None:
        """Refuse `{{name}}` where `name` is an input: the model would never see the value."""
        for match in self._doubled:
            if match[1] in inputs:
                raise self._braces(match.start(), f"has {match[0]}, which would be sent as text")

    def _braces(self, position: int, problem: str) -> PromptlabError:
        line = self.text.count("\n", 0, position)
        shown = self.text.split("\n")[line][:200]
        return PromptlabError(
            f"Line {line + 1} of the template {problem}:\n    {shown}\n"
            "Either write {name} for a variable and {{ }} for literal braces, "
            "or choose syntax: jinja, where {{ name }} is a variable and single braces are text."
        )


@lru_cache(maxsize=1024)
def template(text: str, syntax: str) -> Template:
    """The parsed form of a text, shared among variants."""
    return Template(text, syntax)


def _compile_jinja(text: str) -> tuple[Any, list[str]]:
    from jinja2 import StrictUndefined, TemplateSyntaxError, meta
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    sandbox = ImmutableSandboxedEnvironment(undefined=StrictUndefined, keep_trailing_newline=True)
    try:
        names = meta.find_undeclared_variables(sandbox.parse(text))
        return sandbox.from_string(text), sorted(names)
    except TemplateSyntaxError as error:
        raise PromptlabError(f"Line {error.lineno} of the Jinja template: {error}") from error
