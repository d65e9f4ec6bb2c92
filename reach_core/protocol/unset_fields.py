"""Leaves out a model's optional fields that were never set, so that they are still unset when it is read.

Code that applies `model_dump(exclude_unset=True)` would otherwise take each of them for an order to erase a value.
Only a field that is `None` by default is left out. Any other default is stored, as a deploy may change it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from pydantic_core import CoreConfig, CoreSchema, SchemaSerializer, core_schema

from reach_core.protocol.usual_form import Node, map_children, map_nodes


def serializer_without_unset(schema: CoreSchema, config: CoreConfig) -> SchemaSerializer:
    # A model's prebuilt serialiser would take the place of the changed nodes inside it.
    return SchemaSerializer(map_nodes(_rewritten, schema), config, _use_prebuilt=False)


def _rewritten(node: Node) -> Node:
    node = map_children(_rewritten, node)
    if node["type"] != "model" or node.get("root_model") or "serialization" in node:
        return node
    if optional := {name for name, field in node["cls"].model_fields.items() if field.default is None}:
        node["serialization"] = core_schema.wrap_serializer_function_ser_schema(partial(_write, optional))
    return node


def _write(optional: set[str], model: Any, write_all: Callable[[Any], dict[str, Any]]) -> dict[str, Any]:
    fields = write_all(model)
    for name in optional - model.model_fields_set:
        if getattr(model, name) is None:  # a validator may have filled it in
            fields.pop(name, None)
    return fields
