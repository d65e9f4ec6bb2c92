"""Typed values to JSON and back, within the limits. What would come back as something else is refused."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from enum import Enum
from functools import cached_property, lru_cache, partial
from hashlib import sha256
from inspect import Parameter, iscoroutine
from itertools import accumulate
from typing import Any, Literal, cast

import msgspec
from pydantic import BaseModel, ConfigDict, JsonValue, PydanticUserError, Secret, TypeAdapter, ValidationError
from pydantic_core import CoreConfig, ErrorDetails, SchemaSerializer, SchemaValidator, to_jsonable_python

from reach_core.config import Limits
from reach_core.errors import InvalidPayload, LimitExceeded, UsageError
from reach_core.protocol.explicit_form import COLLECTIONS, ExplicitForm, fields_of, form_of, is_record, is_tagged
from reach_core.protocol.losses import NOT_FINITE, fields_outside_init, losses, survey
from reach_core.protocol.unset_fields import serializer_without_unset
from reach_core.protocol.usual_form import FormWithLists

UNTYPED: Any = Parameter.empty
"""The type of a value without an annotation. Only plain JSON and bytes can come back the same without one."""

Role = Literal["input", "step", "result"]
"""What the value is to an agent. Only a result may be read without its type, and only an input is made elsewhere."""

_LOSSLESS = ConfigDict(ser_json_inf_nan="strings", ser_json_bytes="base64", val_json_bytes="base64")
_UNION = "'type': 'union'"
_AS_SQUARE = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
# How some features of a type show in the `repr` of its core schema.
_EXCLUDED = "'serialization_exclude': True"
_ODD_KEYS = {f"'keys_schema': {{'type': '{kind}'" for kind in ("nullable", "tuple", "frozenset", "literal", "enum")}
_OWN_CODE = ("'function-", "'post_init': True", "'post_init': '")  # validators, `__post_init__`, `model_post_init`
# The features that change some values and keep others, and what to say of a value that has changed.
_CHANGES = {
    _UNION: "would come back as another member of its union: annotate one type",
    **dict.fromkeys(_ODD_KEYS, "has keys that would come back as text: use text, or numbers"),
    "'serialization_exclude_if'": "has a field that exclude_if leaves out, which would come back as its default",
    "'ser_json_temporal'": "holds a time that would come back changed: remove ser_json_temporal from its type",
    "attrgetter('pattern')": "holds a regular expression that would lose its flags: write them in it, as in `(?i)`",
}
_FEATURES = re.compile("|".join(map(re.escape, (*_OWN_CODE, _EXCLUDED, *_CHANGES))))
_STEP = {ord("["): 1, ord("]"): -1}


class Codec:
    """Encodes and decodes one type. `what` names the value in errors, which never quote the value itself."""

    def __init__(self, annotation: Any, schema: dict[str, Any] | None = None, *, role: Role = "result") -> None:
        self.annotation = annotation
        self._schema = schema
        self._role = role
        self._config: ConfigDict | None = _LOSSLESS
        self._at_risk = lru_cache(maxsize=64)(self._find_at_risk)
        self._sparse_serializer = lru_cache(self._make_sparse_serializer)

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        annotation: Any = JsonValue if self.annotation is UNTYPED else self.annotation
        try:
            try:
                adapter = TypeAdapter(annotation, config=self._config)
            except PydanticUserError:  # a model, dataclass or typed dict brings its own configuration
                self._config = None
                adapter = TypeAdapter(annotation)
            adapter.rebuild(raise_errors=False)  # a model with `defer_build` has no schema before this
            return adapter
        except PydanticUserError as error:
            advice = error.message if error.code == "typed-dict-version" else "use a type that pydantic can serialise"
            raise UsageError(f"{annotation!r} cannot be stored: {advice}") from error

    @cached_property
    def _explicit(self) -> ExplicitForm:
        schema = self._adapter.core_schema  # building the adapter settles the configuration
        return ExplicitForm(schema, cast(CoreConfig, self._config or {}))

    @cached_property
    def _usual(self) -> TypeAdapter[Any] | FormWithLists:
        if not self._explicit.has_iterables:
            return self._adapter
        return FormWithLists(self._adapter.core_schema, cast(CoreConfig, self._config or {}))

    @cached_property
    def _python_validator(self) -> SchemaValidator:
        """Text in the place of bytes stands for its UTF-8 here, and for base64 only in JSON."""
        if not (self._explicit.has_bytes and self._config):
            return cast(SchemaValidator, self._usual.validator)
        return FormWithLists(TypeAdapter(self.annotation).core_schema, {}).validator

    @cached_property
    def _is_doubtful(self) -> bool:
        """Whether the usual form can be written without an error, and yet be read back as another value."""
        return self._explicit.has_doubtful_names or self._explicit.has_doubtful_bytes

    @cached_property
    def _may_mistake_dict(self) -> bool:
        """Whether a dict that an agent returns as `User | dict` can be made a `User`, less its other keys."""
        return self._role != "input" and _UNION in self._hazards and self._explicit.has_any

    @property
    def has_bytes(self) -> bool:
        return self._explicit.has_bytes

    @cached_property
    def _reads_tags(self) -> bool:
        return self._explicit.has_bytes or self._explicit.has_any

    def schema(self) -> dict[str, Any]:
        """The JSON Schema, or the one that allows anything if the type has none."""
        if self._schema is not None:
            return self._schema
        try:
            return {} if self.annotation is UNTYPED else self._adapter.json_schema()
        except PydanticUserError:
            return {}

    def schema_by_name(self) -> dict[str, Any] | None:
        """The JSON Schema with each field under its name, as it is stored. `None` if no field has an alias."""
        if self._schema is None and self._explicit.has_aliases:
            with suppress(PydanticUserError):
                return self._adapter.json_schema(by_alias=False)
        return None

    @cached_property
    def schema_as_json(self) -> bytes:
        return msgspec.json.encode(self.schema())

    def validate(self, value: object, what: str) -> Any:
        try:
            if self._is_doubtful:
                return self._validate_doubtful(value)
            return self._python_validator.validate_python(value, by_name=True, by_alias=True)
        except ValidationError as error:
            if self.annotation is UNTYPED and all(map(_is_about_bytes, error.errors())):
                return value
            raise self._explain(error, what) from None

    def encode(self, value: object, what: str, limits: Limits) -> bytes:
        kinds = survey(value, what, limits)
        if self.annotation is UNTYPED:
            if kinds:  # else it is plain JSON
                self.validate(value, what)  # only as a check, since it would make text of binary keys
        elif self.annotation is not Any:
            given, value = value, self.validate(value, what)
            if Iterable in kinds:  # validation has read it into a list or a dict
                kinds = survey(value, what, limits)
            elif self._may_mistake_dict:
                with suppress(ValidationError):  # take the member that leaves no key over, and see if that comes back
                    value = self._python_validator.validate_python(given, by_name=True, by_alias=True, extra="forbid")
        data, is_explicit = self._write(value, kinds, what, limits)
        is_read_by_type = self._role != "result"  # a reader without the type expects every field
        if is_read_by_type and Iterable not in kinds and b"null" in data:  # an iterator can be written only once
            return self._without_unset(value, data, is_explicit=is_explicit)
        return data

    def decode(self, data: bytes | str, what: str) -> Any:
        is_explicit = self._reads_tags and is_tagged(data if isinstance(data, bytes) else storable(data).encode())
        validator = (self._explicit if is_explicit else self._usual).validator
        try:
            if self._is_doubtful:
                return self._read(validator.validate_json, data)
            return validator.validate_json(data, by_name=True, by_alias=True)
        except ValidationError as error:
            raise self._explain(error, what) from None

    def by_alias(self, value: object) -> Any:
        """Plain JSON, with each field under its alias."""
        try:
            return self._usual.serializer.to_python(value, mode="json", by_alias=True, warnings=False)
        except ValueError:  # bytes that are not UTF-8
            return self._explicit.serializer.to_python(value, mode="json", by_alias=True, warnings=False)

    def with_tags(self, value: object) -> Any:
        """Plain JSON, with each field under its name and a tag in the place of all bytes."""
        return self._explicit.serializer.to_python(value, mode="json", by_alias=False, round_trip=True, warnings=False)

    def _write(self, value: object, kinds: frozenset[type], what: str, limits: Limits) -> tuple[bytes, bool]:
        """The first form that the value comes back from, and whether that is the explicit one."""
        at_risk, problem = kinds and self._at_risk(kinds), None
        for is_explicit in (True, False) if self._explicit.has_bytes_to_tag else (False, True):
            try:
                data = self._dump(value, is_explicit=is_explicit)
            except ValueError as error:
                if "depth exceeded" in str(error):
                    raise _too_deep(what, limits.payload_depth) from None
                problem = problem or f"cannot be stored as JSON: {error}"
                continue
            check_limits(data, what, limits)
            may_need_explicit = at_risk or self._is_doubtful
            is_in_doubt = may_need_explicit or self._hazards or self._is_unreadable(data, kinds)
            if not is_in_doubt or not (problem := self._problem(value, data, at_risk, is_explicit=is_explicit)):
                return data, is_explicit
            if not (is_explicit or may_need_explicit):
                break
        raise InvalidPayload(f"{what} {problem}")

    def _without_unset(self, value: object, data: bytes, *, is_explicit: bool) -> bytes:
        """`data` less the unset fields, unless the value needs them, as to tell the members of a union apart."""
        if self._is_doubtful or not self._explicit.classes:
            return data
        with suppress(Exception):  # a validator or serialiser that misses a key may raise anything
            serializer = self._sparse_serializer(is_explicit)
            sparse = serializer.to_json(value, by_alias=False, round_trip=True, warnings=False)
            if sparse == data or self.decode(sparse, "it") == self.decode(data, "it"):
                return sparse
        return data

    def _make_sparse_serializer(self, is_explicit: bool) -> SchemaSerializer:
        form = self._explicit if is_explicit else self._usual
        return serializer_without_unset(form.core_schema, cast(CoreConfig, self._config or {}))

    def _validate_doubtful(self, value: object) -> Any:
        validate = self._python_validator.validate_python
        with suppress(ValidationError):  # a typed dict that is already valid has its fields under their names
            if (by_name := validate(value, by_name=True, by_alias=False)) == value:
                return by_name
        return self._read(validate, value)

    def _read(self, validate: Callable[..., Any], source: object) -> Any:
        """Fields come by name or by alias. Where a key can be either, take the reading that leaves no key over."""
        if self._explicit.has_doubtful_names:
            for by_alias in True, False:
                with suppress(ValidationError):
                    validate(source, by_alias=by_alias, by_name=not by_alias, extra="forbid")
                    return validate(source, by_alias=by_alias, by_name=not by_alias)
        return validate(source, by_name=True, by_alias=True)

    def _dump(self, value: object, *, is_explicit: bool) -> bytes:
        form = self._explicit if is_explicit else self._usual
        by_alias = is_explicit and self._explicit.has_doubtful_names
        return form.serializer.to_json(value, by_alias=by_alias, round_trip=True, warnings=False)

    def _is_unreadable(self, data: bytes, kinds: frozenset[type]) -> bool:
        """Validation takes a model or a dataclass on trust, though a field of it may hold what its type forbids."""
        if not kinds or kinds.isdisjoint(self._explicit.classes):
            return False
        try:
            self.decode(data, "it")
        except UsageError:
            return True
        return False

    def _find_at_risk(self, kinds: frozenset[type]) -> frozenset[type]:
        """Which of the kinds of thing that `survey` has noted this type can lose."""
        named = set(self._explicit.classes)
        for kind in kinds - named:  # where the type is `Any`, a model is written as its own fields' types say
            if getattr(kind, "__pydantic_complete__", False):
                named |= form_of(kind).classes
        at_risk = {kind for kind in kinds if not named.isdisjoint(kind.__mro__[1:]) or fields_outside_init(kind)}
        if self._explicit.has_any:
            at_risk |= {bytes, dict, Secret}
        if self.annotation is not Any:  # a call by name may go to an agent that reads "NaN" as a float
            at_risk |= {float, Enum}
        return kinds & at_risk

    @cached_property
    def _hazards(self) -> set[str]:
        """The features of the type through which a value can come back changed. Most types have none."""
        return set(_FEATURES.findall(repr(self._adapter.core_schema))) if self.annotation is not UNTYPED else set()

    def _problem(self, value: object, data: bytes, at_risk: frozenset[type], *, is_explicit: bool) -> str | None:
        """Why the value does not come back from `data`, in words that follow its name."""
        try:
            read = self.decode(data, "it")
            is_equal = _is_equal(read, value)
            if at_risk or not is_equal:  # a class's own `__eq__` may overlook a loss
                for loss in losses(value, read):
                    if loss != NOT_FINITE or float in at_risk:
                        return loss
            if is_equal:
                return None
            if bytes in at_risk and not is_explicit:
                return "holds bytes that would come back as text: annotate them as `bytes`"
            return self._change(value, read, data, is_explicit=is_explicit)
        except InvalidPayload as error:
            return NOT_FINITE if float in at_risk else f"could not be read back: {error}"
        except Exception as error:  # a validator that looks for a field under its alias may raise anything
            return f"could not be read back, for a {type(error).__name__}"

    def _change(self, value: object, read: object, data: bytes, *, is_explicit: bool) -> str | None:
        """How the type has changed the value. Being unequal is no proof: NaN is, and so is a tuple under `Any`."""
        as_json = partial(self._explicit.serializer.to_json, by_alias=False, round_trip=True, warnings=False)
        if self._is_doubtful and as_json(read) != as_json(value):
            return "would come back changed: check the aliases and the bytes of its type"
        if not self._hazards:
            return None
        if _EXCLUDED in self._hazards:
            return "has a field with exclude=True, which would come back as its default"
        causes = dict.fromkeys(cause for feature, cause in _CHANGES.items() if feature in self._hazards)
        if not self._hazards.isdisjoint(_OWN_CODE):
            again = self._dump(read, is_explicit=is_explicit)
            if again != data and self.decode(again, "it") != read:
                return "would change each time it is read: a validator or post-init must leave its own result as is"
        if causes and b'"NaN"' not in data and self._explicit.comparable(read) != self._explicit.comparable(value):
            return "; or it ".join(causes)
        return None

    def _explain(self, error: ValidationError, what: str) -> UsageError:
        details = error.errors(include_url=False)
        if any(detail["type"] == "recursion_loop" or "recursion limit" in detail["msg"] for detail in details):
            return LimitExceeded(f"{what} is nested too deep (limits.payload_depth), or contains itself")
        if iscoroutine(details[0]["input"]):
            return InvalidPayload(f"{what} holds a coroutine: an `await` is missing")
        if self.annotation is UNTYPED and details[0]["type"] != "json_invalid":
            detail = min(details, key=_is_about_bytes)
            kind = type(detail["input"]).__name__
            whole = kind if not detail["loc"] else f"<a type that holds {kind}>"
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

        if error := best_match(self._validator.iter_errors(to_jsonable_python(value, bytes_mode="base64"))):
            raise InvalidPayload(f"{what} is invalid at {error.json_path}: {error.message[:200]}")


def storable(text: str) -> str:
    """Spell out half a surrogate pair, which Python allows in a string and UTF-8 does not."""
    return text.encode(errors="backslashreplace").decode()


def check_limits(data: bytes, what: str, limits: Limits) -> None:
    if len(data) > limits.payload_bytes:
        raise LimitExceeded(f"{what} has {len(data):,} bytes, over limits.payload_bytes = {limits.payload_bytes:,}")
    if len(data) <= limits.payload_depth:
        return
    nests = data[0] in b"[{" and (data.find(b"[", 1) > 0 or data.find(b"{", 1) > 0)
    may_be_too_deep = nests and data.count(b"[") + data.count(b"{") > limits.payload_depth
    if may_be_too_deep and _is_deeper(data, limits.payload_depth):
        raise _too_deep(what, limits.payload_depth)


def _is_deeper(data: bytes, depth: int) -> bool:
    """Whether this JSON is nested deeper than that. A loop in Python over all its brackets would be slow."""
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")  # so that each quote left opens or ends a string
    structure = unescaped.translate(_AS_SQUARE, _NOT_STRUCTURE).replace(b'""', b"")
    brackets = b"".join(structure.split(b'"')[::2])  # those outside strings
    # Taking out the innermost pairs takes off one level, and in wide data most of the brackets.
    while len(brackets) > 2 * depth > 0 and len(outer := brackets.replace(b"[]", b"")) < 0.9 * len(brackets):
        brackets, depth = outer, depth - 1
    return len(brackets) > 2 * depth and max(accumulate(map(_STEP.__getitem__, brackets))) > depth


def _is_equal(first: object, second: object) -> bool:
    try:
        return first == second
    except AttributeError:  # a dataclass has a field with init=False that nothing has set yet
        return False


def _is_about_bytes(detail: ErrorDetails) -> bool:
    """Whether `JsonValue` has only met bytes, which need no annotation."""
    return detail["type"] == "invalid-json-value" and isinstance(detail["input"], bytes)


def _too_deep(what: str, limit: int) -> LimitExceeded:
    return LimitExceeded(f"{what} is nested deeper than limits.payload_depth = {limit}")


def _plain(value: object) -> object:
    return value.model_dump(round_trip=True) if isinstance(value, BaseModel) else _as_plain_json(value)


def _as_plain_json(value: object) -> object:
    """pydantic would read any iterator in the value to its end, so one is looked for first."""
    unvisited, visited = [value], set()
    while unvisited:
        item = unvisited.pop()
        if isinstance(item, Iterator):
            raise ValueError(f"reading a {type(item).__name__} would use it up")
        if id(item) in visited:
            continue
        visited.add(id(item))
        if is_record(item):
            unvisited += fields_of(item).values()
        elif isinstance(item, dict):
            unvisited += item.values()
        elif isinstance(item, COLLECTIONS):
            unvisited += item
    return to_jsonable_python(value)


_canonical = msgspec.json.Encoder(enc_hook=_plain, order="deterministic").encode


def digest(value: object) -> str:
    """A fingerprint that ignores the order of keys and sets. Raises `ValueError` if the value has no JSON form."""
    try:
        data = _canonical(value)
    except TypeError:  # keys or members that cannot be sorted as they are
        data = _canonical(_as_plain_json(value))
    except RecursionError:
        raise ValueError("it contains itself") from None
    return sha256(data).hexdigest()[:32]


def fingerprint(payload: object, data: bytes) -> str:
    """The digest of a payload that has been encoded as `data`."""
    try:
        return digest(payload)
    except ValueError:  # only its own type knows how to serialise it
        return digest(data)
