"""The limits and validators of a result's type, held against a value that may give only some of its fields."""

from typing import Any, NoReturn

from msgspec import json
from pydantic_core import CoreSchema, PydanticCustomError, SchemaValidator, ValidationError

_NOT_RUN = "validator_not_run"


class FieldRules:
    """Only the rules about one value have a say. Those that can see other fields might miss one, or get its default."""

    def __init__(self, schema: CoreSchema) -> None:
        # A model's prebuilt validator would take the place of the changed parts inside it.
        self._validator = SchemaValidator(_without_validators_that_take_info(schema), _use_prebuilt=False)

    def check(self, value: Any, name: str) -> None:
        """Raises `ValueError` if a rule refuses a part of the value."""
        try:
            self._validator.validate_json(json.encode(value), by_name=True, by_alias=True)
        except ValidationError as error:
            for problem in error.errors():
                path = [step for step in problem["loc"] if step != "[key]"]
                if problem["type"] != _NOT_RUN and _has_path(value, path) and not _holds_a_record(problem["input"]):
                    raise ValueError(f"{'.'.join([name, *map(str, path)])}: {problem['msg']}") from None
        except Exception:  # a record's validator that looks for a field that was left out may raise anything
            return


def _without_validators_that_take_info(part: Any) -> Any:
    """A copy of a core schema, in which the check of a value ends where it comes to such a validator."""
    if type(part) in (list, tuple):
        return type(part)(map(_without_validators_that_take_info, part))
    if type(part) is not dict:
        return part
    if part.get("type") == "with-info":
        return part | {"function": _end_the_check}
    return {key: _without_validators_that_take_info(value) for key, value in part.items()}


def _end_the_check(*arguments: Any) -> NoReturn:
    raise PydanticCustomError(_NOT_RUN, "the validator may need other fields")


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
