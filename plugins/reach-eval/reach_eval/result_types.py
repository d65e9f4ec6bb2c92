"""The type of the result that an agent's caller gets."""

import inspect
from collections import Counter
from contextlib import suppress
from typing import Any, Union

from msgspec import json
from pydantic import PydanticUserError, TypeAdapter

from reach_core import Agent, Config, InvalidPayload
from reach_eval.field_rules import FieldRules
from reach_eval.schemas import Schema, WithNotes
from reach_eval.stored_bytes import as_stored_anew, with_tagged_bytes, with_tags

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
        self._config = config
        self._rules: FieldRules | None = None
        self.schema: Schema = own.schema()
        """Each field is under its name, as in a stored result."""
        self.may_be_anything = handed.annotation in _NO_TYPE and _hands_off(last)
        """Whether a successor, whose type is not declared, may give a result that is outside the schema."""
        if self._codecs:
            union: Any = Union[tuple(codec.annotation for codec in self._codecs)]  # noqa: UP007
            with suppress(PydanticUserError):  # not every type has a schema
                adapter = TypeAdapter(union)
                adapter.rebuild()  # a model with `defer_build` has no core schema before this
                self._rules = FieldRules(adapter.core_schema)
                self.schema = adapter.json_schema(by_alias=False, schema_generator=WithNotes)

    def as_typed(self, output: Any) -> Any:
        """The output as the agent's caller gets it. It stays plain JSON if no declared type takes it."""
        for codec in self._codecs:
            with suppress(InvalidPayload):
                return codec.decode(json.encode(output), "it")
        return output

    def would_store(self, value: Any) -> bool:
        """Whether a result is stored as just this JSON, in some order. A type's own serialiser may leave its schema."""
        return any(
            Counter(json.encode(stored)) == Counter(json.encode(with_tags(value, stored)))
            for stored in as_stored_anew(json.encode(value), self._codecs, self._config)
        )

    def with_tagged_bytes(self, output: Any) -> Any:
        return with_tagged_bytes(json.encode(output), self._codecs, self._config)

    def check_rules(self, value: Any, name: str) -> None:
        """Raises `ValueError` if a limit or a validator of the type refuses a part of the value."""
        if self._rules:
            self._rules.check(value, name)


def _hands_off(agent: Agent[Any, Any]) -> bool:
    """The annotation may be text, so it is searched as text."""
    return agent.function is not None and "Handoff" in str(inspect.signature(agent.function).return_annotation)
