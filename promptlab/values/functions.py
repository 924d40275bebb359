"""How a user's function is identified when it serves as a model or a retriever."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import reduce
from importlib import import_module
from typing import Any
from weakref import WeakValueDictionary

from promptlab.content import digest
from promptlab.errors import PromptlabError

# Lambdas and nested functions, so that the process which made one can call its release.
_unimportable = WeakValueDictionary[str, Callable[..., Any]]()


def versioned[F: Callable[..., Any]](version: str) -> Callable[[F], F]:
    """Give a function a version, so that its replies are cached and its variant can be exported.

    Raise the version whenever the function's behaviour changes.

    >>> @versioned("1")
    ... def echo(messages):
    ...     return messages[-1]["content"]
    """
    if callable(version):
        raise PromptlabError('versioned needs a version: write @versioned("1").')

    def mark(function: F) -> F:
        function.version = str(version)  # type: ignore[attr-defined]
        if "<" in (identity := identify(function)):
            _unimportable[identity] = function
        return function

    return mark


def identify(function: Callable[..., Any]) -> str:
    """`python:module:name@version`, or `python:module:name#fingerprint` without a version."""
    named = function if hasattr(function, "__qualname__") else type(function)
    version = getattr(function, "version", None)
    mark = f"#{fingerprint(function)}" if version is None else f"@{version}"
    return f"python:{named.__module__}:{named.__qualname__}{mark}"


def is_unversioned(identity: object) -> bool:
    """Whether this is what `identify` gives for a function with no version."""
    return isinstance(identity, str) and identity.startswith("python:") and "@" not in identity


def fingerprint(function: Callable[..., Any]) -> str:
    """A hash of a function's code and of the text and fractions that it closes over."""
    plain = inspect.unwrap(getattr(function, "func", function))
    code = getattr(plain, "__code__", None) or getattr(type(plain).__call__, "__code__", None)
    held = [*getattr(function, "args", ()), *getattr(function, "keywords", {}).values()]
    held += getattr(plain, "__defaults__", None) or ()
    for cell in getattr(plain, "__closure__", None) or ():
        with suppress(ValueError):  # a variable that is assigned later
            held.append(cell.cell_contents)
    # Whole numbers and containers are left out: they are often counters that change as it runs.
    return digest([_code(code), [value for value in held if isinstance(value, str | float)]])[:12]


def _code(code: Any) -> Any:
    if inspect.iscode(code):
        return [code.co_code.hex(), code.co_names, [_code(item) for item in code.co_consts]]
    return sorted(map(repr, code)) if isinstance(code, frozenset) else repr(code)


def resolve(identity: str) -> Callable[..., Any]:
    """The function that a stored identity names. Only one that carries that version is returned."""
    if is_unversioned(identity):
        raise PromptlabError(f"{identity} had no version, so it cannot be found again.")
    if identity in _unimportable:
        return _unimportable[identity]
    path, _, version = identity.removeprefix("python:").partition("@")
    module, _, name = path.partition(":")
    try:
        function: Any = reduce(getattr, name.split("."), import_module(module))
    except (ImportError, AttributeError, ValueError) as error:
        raise PromptlabError(
            f"Cannot import {name} from {module}: {error}. Put it in a module that this program "
            "can import."
        ) from error
    if not callable(function) or getattr(function, "version", None) != version:
        raise PromptlabError(f'{module}.{name} is not marked @versioned("{version}").')
    return function  # type: ignore[no-any-return]
