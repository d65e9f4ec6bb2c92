"""The subset of JSON Schema that OpenAI enforces under `strict`."""

import re
from typing import Any

_KEPT = {"type", "title", "description", "enum", "const", "pattern", "format", "minItems", "maxItems"}
_KEPT |= {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength"}
_DROPPED = {"default", "examples", "deprecated", "discriminator", "uniqueItems", "required"}
_LOOKAROUND = re.compile(r"\(\?<?[=!]")


def make_strict(schema: dict[str, Any]) -> dict[str, Any]:
    """Close every object and require every property.

    Raises `ValueError` where that would change what can be said, as for a free-form dict or a tuple.
    """
    strict = _closed(schema)
    definitions = strict.get("$defs", {})
    finite: set[str] = set()
    while found := {name for name in definitions.keys() - finite if _can_end(definitions[name], finite)}:
        finite |= found
    if finite != definitions.keys():
        raise ValueError("a type that would have to contain itself without end")
    return strict


def _can_end(schema: dict[str, Any], finite: set[str]) -> bool:
    """Whether some value meets the schema, given the names of the definitions that are known to have one."""
    if "$ref" in schema:
        return schema["$ref"].rpartition("/")[2] in finite
    if "anyOf" in schema:
        return any(_can_end(choice, finite) for choice in schema["anyOf"])
    if schema.get("minItems"):
        return _can_end(schema.get("items", {}), finite)
    return all(_can_end(field, finite) for field in schema.get("properties", {}).values())


def _closed(schema: dict[str, Any]) -> dict[str, Any]:
    if "$ref" in schema:
        return {"$ref": schema["$ref"]}
    if not schema.keys() & {"type", "anyOf", "oneOf", "enum", "const"}:
        raise ValueError("a value of any type")
    strict: dict[str, Any] = {}
    for keyword, value in schema.items():
        if keyword in ("properties", "$defs"):
            strict[keyword] = {name: _closed(inner) for name, inner in value.items()}
        elif keyword in ("anyOf", "oneOf"):
            strict["anyOf"] = [_closed(inner) for inner in value]
        elif keyword == "items":
            strict[keyword] = _closed(value)
        elif keyword == "pattern" and _LOOKAROUND.search(value):
            continue  # servers cannot compile it; the reply is still checked against the type
        elif keyword in _KEPT:
            strict[keyword] = value
        elif keyword not in _DROPPED and (keyword, value) != ("additionalProperties", False):
            raise ValueError(keyword)
    if schema.get("type") == "object":
        if "properties" not in schema:
            raise ValueError("an object with any keys")
        strict |= {"required": list(schema["properties"]), "additionalProperties": False}
    return strict
