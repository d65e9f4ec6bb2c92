"""A person's edit is stored as it was written, or refused. Types forgive more than that: they drop and convert."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from jsonschema import Draft202012Validator, ValidationError, validators

from reach_core.errors import InvalidPayload
from reach_core.protocol.codec import ANY, Codec, SchemaCheck


def check_kept(given: Any, codec: Codec, stored: bytes, what: str) -> None:
    """Refuse an edit whose type has dropped a field, or made a number of `true`. A field may go by its alias."""
    if by_name := list(_losses(given, ANY.decode(stored, what), "$")):
        by_alias = set(_losses(given, codec.by_alias(codec.decode(stored, what)), "$"))
        if lost := [loss for loss in by_name if loss in by_alias]:
            raise InvalidPayload(f"{what} is invalid at {lost[0]}")


def check_fits_one(given: Any, schemas: list[dict[str, Any]], what: str) -> None:
    """Refuse an edit that fits none of the schemas, with the complaint of the last."""
    for schema in schemas[:-1]:
        with suppress(InvalidPayload):
            return _check_fits(given, schema, what)
    return _check_fits(given, schemas[-1], what)


def _check_fits(given: Any, schema: dict[str, Any], what: str) -> None:
    """Also refuse a field that the schema neither names nor says anything about."""
    SchemaCheck(schema)(given, what)
    closed = validators.extend(Draft202012Validator, {"properties": _closed})  # type: ignore[no-untyped-call]
    for error in closed(schema).iter_errors(given):
        raise InvalidPayload(f"{what} is invalid at {error.json_path}: {(error.context or [error])[0].message[:200]}")


def _losses(given: Any, kept: Any, path: str) -> Iterator[str]:
    if isinstance(given, dict) and isinstance(kept, dict):
        for key, value in given.items():
            if key in kept:
                yield from _losses(value, kept[key], f"{path}.{key}")
            else:
                yield f"{path}: there is no field {key[:80]!r}"
    elif isinstance(given, list) and isinstance(kept, list):
        for number, (value, other) in enumerate(zip(given, kept, strict=False)):
            yield from _losses(value, other, f"{path}[{number}]")
    elif isinstance(given, bool) and type(kept) in (int, float):
        yield f"{path}: it takes a number, not true or false"


def _closed(validator: Any, properties: Any, value: Any, schema: Any) -> Iterator[ValidationError]:
    yield from Draft202012Validator.VALIDATORS["properties"](validator, properties, value, schema)
    if isinstance(value, dict) and not {"additionalProperties", "patternProperties"} & schema.keys():
        yield from (ValidationError(f"there is no field {key[:80]!r}") for key in value if key not in properties)
