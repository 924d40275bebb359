"""The kinds of model, by the names that a variant gives them."""

from promptlab.models.base import Model
from promptlab.models.chat import Chat
from promptlab.models.claude import Claude
from promptlab.models.function import FunctionModel
from promptlab.models.local import LocalModel
from promptlab.values.functions import resolve
from promptlab.values.variant import Variant


def model_for(variant: Variant) -> Model:
    """The model that a variant names."""
    if callable(variant.model):
        return FunctionModel(variant.model)
    provider, _, name = variant.model.partition(":")
    if provider == "python":
        return FunctionModel(resolve(variant.model))
    if provider == "local":
        return LocalModel(name)
    return (Claude if provider == "anthropic" else Chat)(name, variant.endpoint)
