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
