"""The JSON form of nearly every value: pydantic's own, except that an `Iterable` is a list.

pydantic makes an iterator of an `Iterable`, which can be read only once, and it takes any text for one. The message
types of the OpenAI and Anthropic SDKs say `str | Iterable[...]`, so no message could be read back.
"""

from collections.abc import Callable
from typing import Any

from pydantic_core import CoreConfig, CoreSchema, SchemaSerializer, SchemaValidator

Node = dict[str, Any]

AS_LIST = {"type": "list", "strict": False}
"""Makes a list of a "generator" node, which is how a core schema says `Iterable`."""


class FormWithLists:
    """Reads and writes a type that holds an `Iterable`. For any other, pydantic's `TypeAdapter` is the usual form."""

    def __init__(self, schema: CoreSchema, config: CoreConfig) -> None:
        self.core_schema = map_nodes(_with_lists, schema)
        # A model's prebuilt validator and serialiser would take the place of the changed nodes inside it.
        self.validator = SchemaValidator(self.core_schema, config, _use_prebuilt=False)
        self.serializer = SchemaSerializer(self.core_schema, config, _use_prebuilt=False)


def map_nodes(change: Callable[[Node], object], part: Any) -> Any:
    """A copy of part of a core schema, with its outermost nodes changed."""
    if type(part) in (list, tuple):
        return type(part)(map_nodes(change, item) for item in part)
    if not isinstance(part, dict):
        return part
    if not isinstance(part.get("type"), str):  # a table of fields or choices, whose keys are the user's
        return {key: map_nodes(change, value) for key, value in part.items()}
    return change(part)


def map_children(change: Callable[[Node], object], node: Node) -> Node:
    """A copy of a node, with the nodes right below it changed. Its default and metadata are no schema, and stay."""
    return {key: value if key in ("default", "metadata") else map_nodes(change, value) for key, value in node.items()}


def _with_lists(node: Node) -> Node:
    node = map_children(_with_lists, node)
    return node | AS_LIST if node["type"] == "generator" else node
