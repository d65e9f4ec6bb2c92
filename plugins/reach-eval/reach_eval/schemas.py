"""The JSON Schema of a result, as it is stored, and questions about its parts."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema

Schema = dict[str, Any]

ALIAS, BYTES, DECIMAL, SERIALISER = "x-alias", "x-bytes", "x-decimal", "x-serialiser"
"""Keys that `WithNotes` adds."""


class WithNotes(GenerateJsonSchema):
    """Notes what a schema would not show: aliases, which text is bytes or a `Decimal`, and a user's serialisers."""

    def generate_inner(self, schema: Any) -> Schema:
        generated = super().generate_inner(schema)
        return generated | {SERIALISER: True} if _has_users_serialiser(schema) else generated

    def bytes_schema(self, schema: Any) -> Schema:
        return super().bytes_schema(schema) | {BYTES: True}

    def model_field_schema(self, schema: Any) -> Schema:
        return _with_alias(super().model_field_schema(schema), schema)

    def dataclass_field_schema(self, schema: Any) -> Schema:
        return _with_alias(super().dataclass_field_schema(schema), schema)

    def typed_dict_field_schema(self, schema: Any) -> Schema:
        return _with_alias(super().typed_dict_field_schema(schema), schema)

    def decimal_schema(self, schema: Any) -> Schema:
        return {"anyOf": [{"type": "number"}, {"type": "string", DECIMAL: True}]}


def _has_users_serialiser(core_schema: dict[str, Any]) -> bool:
    """pydantic has serialisers too, as for a `Sequence`, but those write what the schema says."""
    function = core_schema.get("serialization", {}).get("function")
    module = getattr(function, "__module__", None) or ""
    return function is not None and module.partition(".")[0] != "pydantic"


def _with_alias(schema: Schema, field: dict[str, Any]) -> Schema:
    alias = field.get("validation_alias")
    return schema | {ALIAS: alias} if isinstance(alias, str) else schema


def choices_of(schema: Schema | bool, root: Schema) -> list[Schema]:
    """The members of a union, with their references followed. Any other schema is its only choice."""
    if isinstance(schema, bool):
        return [{}] if schema else []
    if SERIALISER in schema:
        rest = {key: value for key, value in schema.items() if key != SERIALISER}
        return [choice | {SERIALISER: True} for choice in choices_of(rest, root)]
    if "$ref" in schema:
        return choices_of(root.get("$defs", {}).get(schema["$ref"].rpartition("/")[2], {}), root)
    if members := schema.get("anyOf") or schema.get("oneOf"):
        return [choice for member in members for choice in choices_of(member, root)]
    if isinstance(schema.get("type"), list):
        return [schema | {"type": name} for name in schema["type"]]
    return [schema]


def options_of(choice: Schema) -> list[Any]:
    """The values of a `Literal` or an enum. Any other type has none."""
    return [choice["const"]] if "const" in choice else choice.get("enum", [])


def has_serialiser(choice: Schema) -> bool:
    return SERIALISER in choice


def takes_bytes(choice: Schema) -> bool:
    return BYTES in choice


def takes_anything(choice: Schema) -> bool:
    return "type" not in choice and not options_of(choice)


def takes_any_text(choice: Schema) -> bool:
    is_plain_text = choice.get("type") == "string" and not {"enum", "const", "format", DECIMAL} & choice.keys()
    return is_plain_text or takes_bytes(choice) or takes_anything(choice)
