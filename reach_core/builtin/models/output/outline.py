"""A JSON Schema as a short outline for the prompt. Shown the schema itself, a weak model repeats it."""

import json
import re
from collections import Counter
from typing import Any

ANY_STRING = "any_string"  # not "string", which can be a true answer, so that a copy of it could not be refused
_REFERENCE = re.compile(r'"\$ref": "#/\$defs/([^"]+)"')


def outline(schema: dict[str, Any]) -> str:
    """The shape of an answer, then a note for whatever else the schema says."""
    return _Outline(schema).text


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


class _Outline:
    """Each method takes the keywords that it can draw out of `rest`. What is left over becomes a note."""

    def __init__(self, schema: dict[str, Any]) -> None:
        self._definitions = schema.get("$defs", {})
        self._uses = Counter(_REFERENCE.findall(as_json(schema)))
        self._named: list[str] = []  # the definitions that get a line of their own
        self._notes: list[str] = []
        shapes = [self._draw(schema, "")]
        for name in self._named:  # it grows as they are drawn
            shapes.append(f"where {name} is {self._draw(self._definitions.get(name, True), name)}")
        self.text = "\n".join(shapes + self._notes)

    def _draw(self, node: dict[str, Any] | bool, path: str) -> str:
        rest = dict(node) if isinstance(node, dict) else {}
        rest.pop("$defs", None)
        rest.pop("title", None)
        place = len(self._notes)  # a node's note goes before those of its parts
        shape = self._shape(rest, path)
        for name in _REFERENCE.findall(as_json(rest)):
            self._name(name)
        remarks = [description] if (description := rest.pop("description", "")) else []
        remarks += [f"{keyword}: {as_json(value)}" for keyword, value in rest.items()]
        if remarks:
            self._notes.insert(place, f"- {path.lstrip('.') or 'The object'}: {'; '.join(remarks)}")
        return shape

    def _shape(self, rest: dict[str, Any], path: str) -> str:
        name = rest.get("$ref", "").removeprefix("#/$defs/")
        if name in self._definitions:
            del rest["$ref"]
            return self._name(name) if self._uses[name] > 1 else self._draw(self._definitions[name], path)
        if choices := rest.pop("anyOf", None) or rest.pop("oneOf", None):
            rest.pop("discriminator", None)
            return " | ".join(self._draw(choice, path) for choice in choices)
        kind = rest.pop("type", "any")
        if "const" in rest:
            return as_json(rest.pop("const"))
        if values := rest.pop("enum", None):
            return " | ".join(map(as_json, values))
        if kind == "array":
            return self._array(rest, path)
        if kind == "object":
            return self._object(rest, path)
        if kind == "string":
            return ANY_STRING
        return kind if isinstance(kind, str) else " | ".join(kind)

    def _array(self, rest: dict[str, Any], path: str) -> str:
        parts = [self._draw(item, f"{path}[{n}]") for n, item in enumerate(rest.pop("prefixItems", ()))]
        further_items = rest.pop("items", not parts)
        if further_items is not False:
            parts += [self._draw(further_items, f"{path}[]"), "..."]
        return "[" + ", ".join(parts) + "]"

    def _object(self, rest: dict[str, Any], path: str) -> str:
        required, parts = rest.pop("required", ()), []
        for key, field in rest.pop("properties", {}).items():
            optional = {} if key in required or "default" in field else {"optional": True}
            parts.append(f"{as_json(key)}: {self._draw(field | optional, f'{path}.{key}')}")
        further_values = rest.pop("additionalProperties", not parts)
        if further_values is not False:
            parts += [f"{ANY_STRING}: {self._draw(further_values, f'{path}.*')}", "..."]
        return "{" + ", ".join(parts) + "}"

    def _name(self, name: str) -> str:
        if name not in self._named:
            self._named.append(name)
        return name
