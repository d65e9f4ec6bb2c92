"""Typed values to JSON and back, within the limits. What would come back as something else is refused."""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from hashlib import sha256
from inspect import Parameter, iscoroutine
from itertools import accumulate
from math import isfinite
from typing import Any, cast

import msgspec
from pydantic import BaseModel, ConfigDict, JsonValue, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import CoreConfig, to_jsonable_python

from reach_core.config import Limits
from reach_core.errors import InvalidPayload, LimitExceeded, UsageError
from reach_core.protocol.explicit_form import BYTES_TAG, ExplicitForm

UNTYPED: Any = Parameter.empty
"""The type of a value without an annotation. Only plain JSON can come back the same without one."""

_LOSSLESS = ConfigDict(ser_json_inf_nan="strings", ser_json_bytes="base64", val_json_bytes="base64")
_ESCAPES = re.compile(rb"\\.")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_EXCLUDED = "'serialization_exclude': True"
_UNION, _ANYTHING = "'type': 'union'", "'type': 'any'"
_FEATURES = re.compile(f"'function-|{_EXCLUDED}|{_UNION}|{_ANYTHING}")
_STEP = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}


class Codec:
    """Encodes and decodes one type. `what` names the value in errors, which never quote the value itself."""

    def __init__(self, annotation: Any) -> None:
        self.annotation = annotation
        self._config: ConfigDict | None = _LOSSLESS

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        annotation: Any = JsonValue if self.annotation is UNTYPED else self.annotation
        try:
            try:
                return TypeAdapter(annotation, config=self._config)
            except PydanticUserError:  # a model, dataclass or typed dict brings its own configuration
                self._config = None
                return TypeAdapter(annotation)
        except PydanticUserError as error:
            advice = error.message if error.code == "typed-dict-version" else "use a type that pydantic can serialise"
            raise UsageError(f"{annotation!r} cannot be stored: {advice}") from error

    @cached_property
    def _explicit(self) -> ExplicitForm:
        schema = self._adapter.core_schema  # building the adapter settles the configuration
        return ExplicitForm(schema, cast(CoreConfig, self._config or {}))

    @cached_property
    def _is_doubtful(self) -> bool:
        """Whether the usual form can be written without an error, and yet be read back as another value."""
        return self._explicit.has_doubtful_names or self._explicit.has_doubtful_bytes

    def schema(self) -> dict[str, Any]:
        """The JSON Schema, or the one that allows anything if the type has none."""
        try:
            return {} if self.annotation is UNTYPED else self._adapter.json_schema()
        except PydanticUserError:
            return {}

    def validate(self, value: object, what: str) -> Any:
        try:
            if self._is_doubtful:
                return self._validate_doubtful(value)
            return self._adapter.validator.validate_python(value, by_name=True, by_alias=True)
        except ValidationError as error:
            raise self._explain(error, what) from None

    def encode(self, value: object, what: str, limits: Limits) -> bytes:
        non_finite = _survey(value, what, limits)
        value = self.validate(value, what)
        data = self._dump(value, what, limits)
        check_limits(data, what, limits)
        if non_finite and self.annotation is not Any and _survey(self.decode(data, what), what, limits) < non_finite:
            raise InvalidPayload(f"{what} holds NaN or infinity, which would come back as something else; use None")
        if self._hazards:
            self._check_round_trip(value, data, what, limits)
        return data

    def decode(self, data: bytes | str, what: str) -> Any:
        try:
            if self._is_doubtful or self._explicit.has_bytes:
                return self._read_either_form(data)
            return self._adapter.validator.validate_json(data, by_name=True, by_alias=True)
        except ValidationError as error:
            raise self._explain(error, what) from None

    def by_alias(self, value: object) -> Any:
        """Plain JSON, with each field under its alias."""
        try:
            return self._adapter.serializer.to_python(value, mode="json", by_alias=True, warnings=False)
        except ValueError:  # bytes that are not UTF-8
            return self._explicit.serializer.to_python(value, mode="json", by_alias=True, warnings=False)

    def _validate_doubtful(self, value: object) -> Any:
        validate = self._adapter.validator.validate_python
        with suppress(ValidationError):  # a typed dict that is already valid has its fields under their names
            if (by_name := validate(value, by_name=True, by_alias=False)) == value:
                return by_name
        return self._read(validate, value)

    def _read_either_form(self, data: bytes | str) -> Any:
        tag = f'"{BYTES_TAG}"'
        is_tagged = tag in data if isinstance(data, str) else tag.encode() in data
        return self._read((self._explicit if is_tagged else self._adapter).validator.validate_json, data)

    def _read(self, validate: Callable[..., Any], source: object) -> Any:
        """Fields come by name or by alias. Where a key can be either, take the reading that leaves no key over."""
        if self._explicit.has_doubtful_names:
            for by_alias in True, False:
                with suppress(ValidationError):
                    validate(source, by_alias=by_alias, by_name=not by_alias, extra="forbid")
                    return validate(source, by_alias=by_alias, by_name=not by_alias)
        return validate(source, by_name=True, by_alias=True)

    def _dump(self, value: object, what: str, limits: Limits) -> bytes:
        """The usual form if the value comes back from it, or else the explicit one."""
        try:
            data = self._adapter.serializer.to_json(value, by_alias=False, round_trip=True, warnings=False)
        except ValueError as error:
            if "depth exceeded" in str(error):
                raise _too_deep(what, limits.payload_depth) from None
            problem = f"cannot be stored as JSON: {error}"
        else:
            if not self._is_doubtful or self._comes_back(value, data):
                return data
            problem = "would come back changed: check the aliases and the bytes of its type"
        by_alias = self._explicit.has_doubtful_names
        with suppress(ValueError):
            data = self._explicit.serializer.to_json(value, by_alias=by_alias, round_trip=True, warnings=False)
            if self._comes_back(value, data):
                return data
        raise InvalidPayload(f"{what} {problem}")

    def _comes_back(self, value: object, data: bytes) -> bool:
        try:
            read = self._read_either_form(data)
        except Exception:  # a validator that looks for a field under its alias may raise anything
            return False
        # Compared as JSON, since NaN is not equal to itself and an `Any` field comes back as plain JSON.
        dump = partial(self._explicit.serializer.to_json, by_alias=False, round_trip=True, warnings=False)
        return bool(read == value) or dump(read) == dump(value)

    @cached_property
    def _hazards(self) -> set[str]:
        """The features of the type through which a value can come back changed. Most types have none."""
        found = set(_FEATURES.findall(repr(self._adapter.core_schema))) if self.annotation is not UNTYPED else set()
        return found - {_UNION, _ANYTHING} if _ANYTHING in found else found  # `Any` is plain JSON by consent

    def _check_round_trip(self, value: object, data: bytes, what: str, limits: Limits) -> None:
        if (read := self.decode(data, what)) == value:
            return
        if b'"**********"' in data:
            raise InvalidPayload(f"{what} holds a secret, which would be stored as asterisks; pass its name instead")
        if _EXCLUDED in self._hazards:
            raise InvalidPayload(f"{what} has a field with exclude=True, which would come back as its default")
        if (again := self._dump(read, what, limits)) != data and self.decode(again, what) != read:
            raise InvalidPayload(
                f"{what} would change each time it is read: a validator must leave its own result as is"
            )
        dump = self._adapter.serializer.to_python
        if (
            _UNION in self._hazards
            and b'"NaN"' not in data
            and dump(read, warnings=False) != dump(value, warnings=False)
        ):
            raise InvalidPayload(f"{what} would come back as another member of its union: annotate one type")

    def _explain(self, error: ValidationError, what: str) -> UsageError:
        details = error.errors(include_url=False)
        if any(detail["type"] == "recursion_loop" or "recursion limit" in detail["msg"] for detail in details):
            return LimitExceeded(f"{what} is nested too deep (limits.payload_depth), or contains itself")
        if iscoroutine(details[0]["input"]):
            return InvalidPayload(f"{what} holds a coroutine: an `await` is missing")
        if self.annotation is UNTYPED and details[0]["type"] != "json_invalid":
            kind = type(details[0]["input"]).__name__
            whole = kind if not details[0]["loc"] else f"<a type that holds {kind}>"
            return InvalidPayload(f"{what} is not plain JSON, so it needs its type: annotate it, as in `-> {whole}`")
        problems = [": ".join(filter(None, (".".join(map(str, d["loc"]))[:80], d["msg"]))) for d in details[:3]]
        more = f" (and {len(details) - 3} more)" if len(details) > 3 else ""
        return InvalidPayload(f"{what} is invalid: {'; '.join(problems)}{more}")


codec_for = lru_cache(maxsize=1024)(Codec)
ANY = Codec(Any)


class SchemaCheck:
    """Stands in for a type whose code is elsewhere, by the JSON Schema that its worker published."""

    def __init__(self, schema: dict[str, Any]) -> None:
        from jsonschema import Draft202012Validator

        self._validator = Draft202012Validator(schema)

    def __call__(self, value: Any, what: str) -> None:
        from jsonschema.exceptions import best_match

        if error := best_match(self._validator.iter_errors(value)):
            raise InvalidPayload(f"{what} is invalid at {error.json_path}: {error.message[:200]}")


def storable(text: str) -> str:
    """Spell out half a surrogate pair, which Python allows in a string and UTF-8 does not."""
    return text.encode(errors="backslashreplace").decode()


def check_limits(data: bytes, what: str, limits: Limits) -> None:
    if len(data) > limits.payload_bytes:
        raise LimitExceeded(f"{what} has {len(data):,} bytes, over limits.payload_bytes = {limits.payload_bytes:,}")
    nests = data[0] in b"[{" and (data.find(b"[", 1) > 0 or data.find(b"{", 1) > 0)
    if nests and data.count(b"[") + data.count(b"{") > limits.payload_depth:
        outside_strings = b"".join(_ESCAPES.sub(b"", data).translate(None, _NOT_STRUCTURE).split(b'"')[::2])
        if max(accumulate(map(_STEP.__getitem__, outside_strings))) > limits.payload_depth:
            raise _too_deep(what, limits.payload_depth)


def _survey(value: object, what: str, limits: Limits) -> int:
    """Weigh a value level by level, before it is copied: pydantic aborts the process when memory runs out.

    The weight is a floor on the JSON's size. It must be well past the limit, as a type may leave fields out.
    Returns how many of its floats are NaN or infinite.
    """
    level: list[Collection[Any]] = [value.values() if type(value) is dict else (value,)]
    weight = non_finite = 0
    for _ in range(limits.payload_depth):
        below: list[Collection[Any]] = []
        for container in level:
            weight += 2 * len(container)
            if weight > 2 * limits.payload_bytes:
                break
            for item in container:
                if (kind := type(item)) is str or kind is bytes:
                    weight += len(item)
                elif kind is int:
                    pass
                elif isinstance(item, dict):
                    below.append(item.values())
                elif isinstance(item, float):
                    non_finite += not isfinite(item)
                elif isinstance(item, (list, tuple, set, frozenset)):
                    below.append(item)
                elif hasattr(item, "__pydantic_fields_set__") or hasattr(item, "__dataclass_fields__"):
                    below.append(getattr(item, "__dict__", {}).values())
        if weight > 2 * limits.payload_bytes:
            raise LimitExceeded(f"{what} has over {weight:,} bytes; limits.payload_bytes = {limits.payload_bytes:,}")
        if not (level := below):
            break
    return non_finite


def _too_deep(what: str, limit: int) -> LimitExceeded:
    return LimitExceeded(f"{what} is nested deeper than limits.payload_depth = {limit}")


def _plain(value: object) -> object:
    if isinstance(value, Iterator):
        raise ValueError(f"reading a {type(value).__name__} would use it up")
    return value.model_dump(round_trip=True) if isinstance(value, BaseModel) else to_jsonable_python(value)


_canonical = msgspec.json.Encoder(enc_hook=_plain, order="deterministic").encode


def digest(value: object) -> str:
    """A fingerprint that ignores the order of keys and sets. Raises `ValueError` if the value has no JSON form."""
    try:
        data = _canonical(value)
    except TypeError:  # keys or members that cannot be sorted as they are
        data = _canonical(to_jsonable_python(value))
    except RecursionError:
        raise ValueError("it contains itself") from None
    return sha256(data).hexdigest()[:32]


def fingerprint(payload: object, data: bytes) -> str:
    """The digest of a payload that has been encoded as `data`."""
    try:
        return digest(payload)
    except ValueError:  # only its own type knows how to serialise it
        return digest(data)
