"""What a JSON Schema allows."""

from typing import Any

Schema = dict[str, Any]


def choices_of(schema: Schema | bool, root: Schema) -> list[Schema]:
    """The members of a union, with their references followed. Any other schema is its only choice.

    A key that starts with `x-` is someone's note on the whole schema, so each choice gets it.
    """
    if isinstance(schema, bool):
        return [{}] if schema else []
    if "$ref" in schema:
        members = [root.get("$defs", {}).get(schema["$ref"].rpartition("/")[2], {})]
    elif union := schema.get("anyOf") or schema.get("oneOf"):
        members = union
    elif isinstance(schema.get("type"), list):
        members = [schema | {"type": name} for name in schema["type"]]
    else:
        return [schema]
    notes = {key: value for key, value in schema.items() if key.startswith("x-")}
    return [choice | notes for member in members for choice in choices_of(member, root)]
