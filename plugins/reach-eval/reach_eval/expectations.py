"""Holds an expected result, which a person has typed, against an output and the type that the agent gives it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import fields, is_dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from msgspec import json
from pydantic import BaseModel, TypeAdapter, ValidationError

from reach_core import Agent, InvalidPayload

_WITH_SEVERAL_SPELLINGS = (Decimal, date, time, timedelta, UUID)


def as_typed(agent: Agent[Any, Any], output: Any) -> Any:
    """The output as the agent's caller gets it. It stays plain JSON if a successor has given it another type."""
    with suppress(InvalidPayload):
        return agent.output.decode(json.encode(output), "it")
    return output


def respelt(expected: Any, output: Any, typed: Any) -> Any:
    """The expected result, with the output's spelling where both mean the same, as the decimals 12.5 and 12.50 do."""
    if isinstance(expected, dict) and isinstance(output, dict):
        parts = _parts(typed)
        return {name: respelt(value, output.get(name), parts.get(name)) for name, value in expected.items()}
    if isinstance(expected, list) and isinstance(output, list) and len(expected) == len(output):
        if isinstance(typed, set | frozenset) and sorted(map(json.encode, expected)) == sorted(
            map(json.encode, output)
        ):
            return output
        if isinstance(typed, list | tuple) and len(typed) == len(output):
            return list(map(respelt, expected, output, typed))
    if isinstance(typed, _WITH_SEVERAL_SPELLINGS):
        with suppress(ValidationError):
            if TypeAdapter(type(typed)).validate_json(json.encode(expected)) == typed:
                return output
    return expected


def unknown_fields(expected: Any, output: Any, typed: Any) -> Iterator[str]:
    """The expected fields that the output's class does not have. A judge that takes that class would never see them."""
    if isinstance(expected, dict) and isinstance(output, dict):
        parts = _parts(typed)
        for name, value in expected.items():
            if name in output:
                yield from (f"{name}.{inner}" for inner in unknown_fields(value, output[name], parts.get(name)))
            elif parts and name not in parts and not isinstance(typed, dict):
                yield name


def _parts(typed: Any) -> dict[str, Any]:
    if is_dataclass(typed):
        return {field.name: getattr(typed, field.name) for field in fields(typed)}
    return dict(typed) if isinstance(typed, BaseModel | dict) else {}
