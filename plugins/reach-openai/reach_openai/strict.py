"""The subset of JSON Schema that OpenAI enforces under `strict`."""

from typing import Any

_KEPT = {"type", "title", "description", "enum", "const", "pattern", "format", "minItems", "maxItems"}
_KEPT |= {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength"}
_DROPPED = {"default", "examples", "deprecated", "discriminator", "uniqueItems", "required"}


def make_strict(schema: dict[str, Any]) -> dict[str, Any]:
    """Close every object and require every property.

    Raises `ValueError` where that would change what can be said, as for a free-form dict or a tuple.
    """
    if "$ref" in schema:
        return {"$ref": schema["$ref"]}
    if not schema.keys() & {"type", "anyOf", "oneOf", "enum", "const"}:
        raise ValueError("a value of any type")
    strict: dict[str, Any] = {}
    for keyword, value in schema.items():
        if keyword in ("properties", "$defs"):
            strict[keyword] = {name: make_strict(inner) for name, inner in value.items()}
        elif keyword in ("anyOf", "oneOf"):
            strict["anyOf"] = [make_strict(inner) for inner in value]
        elif keyword == "items":
            strict[keyword] = make_strict(value)
        elif keyword in _KEPT:
            strict[keyword] = value
        elif keyword not in _DROPPED and (keyword, value) != ("additionalProperties", False):
            raise ValueError(keyword)
    if schema.get("type") == "object":
        if "properties" not in schema:
            raise ValueError("an object with any keys")
        strict |= {"required": list(schema["properties"]), "additionalProperties": False}
    return strict
