"""The type of the result that an agent's caller gets."""

import inspect
from collections import Counter
from contextlib import suppress
from typing import Any, Union

from msgspec import json
from pydantic import PydanticUserError, TypeAdapter, ValidationError

from reach_core import Agent, Config, InvalidPayload
from reach_eval.schemas import Schema, WithAliasesAndDecimals

_NO_TYPE = (Any, inspect.Parameter.empty)
_A_SUCCESSOR = ""
"""No agent has this name, so it stands for any but the one that is asked."""


class ResultType:
    """It covers what the agent returns itself, and the `T` of its `Handoff[T]`."""

    def __init__(self, agent: Agent[Any, Any], config: Config) -> None:
        last = agent
        while last.stages and isinstance(last.stages[-1], Agent):
            last = last.stages[-1]
        own, handed = last.result_from(last.name), last.result_from(_A_SUCCESSOR)
        self._codecs = [codec for codec in (own, handed) if codec.annotation not in _NO_TYPE]
        self._limits = config.limits
        self._adapter: TypeAdapter[Any] | None = None
        self.schema: Schema = own.schema()
        """Each field is under its name, as in a stored result."""
        self.may_be_anything = handed.annotation in _NO_TYPE and _hands_off(last)
        """Whether a successor, whose type is not declared, may give a result that is outside the schema."""
        if self._codecs:
            union: Any = Union[tuple(codec.annotation for codec in self._codecs)]  # noqa: UP007
            with suppress(PydanticUserError):  # not every type has a schema
                self._adapter = TypeAdapter(union)
                self.schema = self._adapter.json_schema(by_alias=False, schema_generator=WithAliasesAndDecimals)

    def as_typed(self, output: Any) -> Any:
        """The output as the agent's caller gets it. It stays plain JSON if no declared type takes it."""
        for codec in self._codecs:
            with suppress(InvalidPayload):
                return codec.decode(json.encode(output), "it")
        return output

    def would_store(self, value: Any) -> bool:
        """Whether a result is stored as just this JSON, in some order. A type's own serialiser may leave its schema."""
        given = json.encode(value)
        for codec in self._codecs:
            with suppress(Exception):  # a validator may raise anything
                stored = json.decode(codec.encode(codec.decode(given, "it"), "it", self._limits))
                if Counter(json.encode(stored)) == Counter(given):
                    return True
        return False

    def check_rules(self, value: Any, name: str) -> None:
        """Raises `ValueError` if a limit or a validator of the type refuses a part of the value.

        A rule about a whole record has no say, since the record may give only some of its fields.
        """
        if self._adapter is None:
            return
        try:
            self._adapter.validate_json(json.encode(value), by_name=True, by_alias=True)
        except ValidationError as error:
            for problem in error.errors():
                path = [step for step in problem["loc"] if step != "[key]"]
                if _has_path(value, path) and not _holds_a_record(problem["input"]):
                    raise ValueError(f"{'.'.join([name, *map(str, path)])}: {problem['msg']}") from None
        except Exception:  # a validator that looks for a field that was left out may raise anything
            return


def _hands_off(agent: Agent[Any, Any]) -> bool:
    """The annotation may be text, so it is searched as text."""
    return agent.function is not None and "Handoff" in str(inspect.signature(agent.function).return_annotation)


def _has_path(value: Any, path: list[int | str]) -> bool:
    """The path of a problem with one member of a union names that member, so no value has it."""
    for step in path:
        try:
            value = value[step]
        except (LookupError, TypeError):
            return False
    return True


def _holds_a_record(value: Any) -> bool:
    if isinstance(value, list | tuple | set | frozenset):
        return any(map(_holds_a_record, value))
    return isinstance(value, dict) or hasattr(value, "__dict__")
