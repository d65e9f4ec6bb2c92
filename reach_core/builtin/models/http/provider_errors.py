"""Reading a provider's error, wherever it puts the status and the words, and deciding what it means."""

import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any

from reach_core import ContextTooLong, ModelAccessDenied, ModelError, ModelRejected, ModelThrottled, ModelUnavailable
from reach_core.builtin.models.http.wire_json import read_body

_ABOUT_THE_ACCOUNT = re.compile(
    r"credit balance|insufficient[ _]balance|specified api usage limits|spend_limit_reached|organization_on_hold",
    re.IGNORECASE,
)
_ABOUT_THE_SETTINGS = re.compile(
    r"api[ _]key[ _](not valid|invalid|expired)|(invalid|incorrect|valid)[ _]api[ _]key|location is not supported"
    r"|unexpected endpoint",
    re.IGNORECASE,
)
_ABOUT_THE_MODELS_NAME = re.compile(
    r"model[ _](\S+ )?(is |was |does )?not[ _](found|exist)|supported api model names|not a valid model"
    r"|(unknown|invalid)[ _]model\b|model_decommissioned",
    re.IGNORECASE,
)
_ABOUT_THE_PROMPTS_SIZE = re.compile(
    r"context_length_exceeded|maximum (context|prompt) length|exceeds the (available )?context"
    r"|(prompt|input) is too long|prompt exceeds max length|range of input length"
    r"|input token count.* exceeds|exceeded model token limit",
    re.IGNORECASE,
)
_ABOUT_THE_CONTEXT = re.compile(r"context (length|window|size|limit)", re.IGNORECASE)  # in a 5xx it can be the load
_ABOUT_THE_LOAD = re.compile(r"overloaded|capacity exceeded|temporarily unavailable|server is busy", re.IGNORECASE)
_ABOUT_A_FILE = re.compile(r"(image|audio) input is not supported", re.IGNORECASE)  # llama.cpp says so with a 500
_MODERATION = re.compile(r"invalid_prompt|content_filter|data_inspection_failed|bio_policy|.*_policy_violation")
_WORTH_ANOTHER_TRY = {200, 408, 409, 424, 425, 498, 499}
_STATUS_OF_LABEL = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
}
_STATUS_OF_BASE_RESP = {"1002": 429, "1004": 401, "1008": 402, "1026": 400, "1027": 400, "2013": 400, "2049": 401}
"""MiniMax answers 200, and puts a code of its own in `base_resp`."""


@dataclass(frozen=True)
class Complaint:
    """A provider's error. `text` holds its message, type and codes; it is free of the key."""

    status: int
    """The HTTP status, or the one in the body where a gateway passes on another server's error."""
    text: str
    code: str
    headers: Mapping[str, str]
    moderated: bool = False
    """Whether a moderator turned down this one prompt."""


def is_error(data: dict[str, Any]) -> bool:
    """Whether the JSON of a 200, or of one event in a stream, tells of an error."""
    return bool(data.get("error") or data.get("type") == "error" or data.get("object") == "error" or _base_resp(data))


def read_error(status: int, headers: Mapping[str, str], data: Any, redact: Callable[[str], str]) -> Complaint:
    """`data` is the JSON in the reply's body, or its text if it is not JSON."""
    error = _error_object(data)
    metadata = _as_object(error.get("metadata"))
    code = str(_as_object(error.get("details")).get("error_code") or error.get("code") or "")

    text = str(error.get("message") or error.get("msg") or "the body is not a model's reply") if error else str(data)
    if cause := metadata.get("raw") or metadata.get("reasons"):
        text += f": {cause}"
    labels = (error.get("type"), error.get("code"), code, error.get("param") or error.get("loc"))
    if distinct := dict.fromkeys(str(label) for label in labels if label):
        text += f" [{', '.join(distinct)}]"
    text = " ".join(redact(text).split())[:1000].encode(errors="replace").decode()
    moderated = bool(metadata.get("reasons") or _MODERATION.fullmatch(code))
    return Complaint(_real_status(status, error), text, code, headers, moderated)


def meaning(complaint: Complaint) -> type[ModelError]:
    """The words count before the status, as providers send an empty account or an unknown model under any status."""
    status, text = complaint.status, complaint.text
    if complaint.moderated:
        return ModelRejected
    if _ABOUT_THE_ACCOUNT.search(text):
        return ModelAccessDenied
    if status == 429:  # its advice may well be to get another key or model
        return ModelThrottled
    if _ABOUT_THE_SETTINGS.search(text) or _ABOUT_THE_MODELS_NAME.search(text):
        return ModelAccessDenied
    if status in (401, 402, 403, 404, 405) or 300 <= status < 400:
        return ModelAccessDenied
    if _ABOUT_THE_PROMPTS_SIZE.search(text) or (400 <= status < 500 and _ABOUT_THE_CONTEXT.search(text)):
        return ContextTooLong
    if _ABOUT_A_FILE.search(text):
        return ModelRejected
    if (advice := complaint.headers.get("x-should-retry")) in ("true", "false"):
        return ModelUnavailable if advice == "true" else ModelRejected
    if status in _WORTH_ANOTHER_TRY or status >= 500 or _ABOUT_THE_LOAD.search(text):
        return ModelUnavailable
    return ModelRejected


def as_exception(kind: type[ModelError], complaint: Complaint, *, server: str, advice: str = "") -> ModelError:
    message = f"{server} answered {complaint.status}: {complaint.text[:400] or 'an empty body'}"
    if issubclass(kind, ModelUnavailable):
        error: ModelError = kind(message, retry_after=retry_after(complaint.headers))
    else:
        error = kind(f"{message} ({advice})" if advice else message)
    error.error_type = "invalid_response" if complaint.status == 200 else str(complaint.status)
    return error


def error_from_reply(status: int, headers: Mapping[str, str], body: str, redact: Callable[[str], str]) -> ModelError:
    """What a provider's error reply means, for `Meter.end`. `redact` takes the key out of a text."""
    complaint = read_error(status, headers, read_body(body), redact)
    return as_exception(meaning(complaint), complaint, server="the server")


def is_cut_off_reply(complaint: Complaint) -> bool:
    """Whether the error only says that the model used up its output tokens, as OpenAI's reasoning models do."""
    return "could not finish the message because max_tokens" in complaint.text.lower()


def retry_after(headers: Mapping[str, str]) -> float | None:
    for name, per_second in ("retry-after-ms", 1000), ("retry-after", 1):
        if re.fullmatch(r"\d{1,12}(\.\d+)?", headers.get(name, "")):
            return float(headers[name]) / per_second
    with suppress(ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time())
    return None


def _error_object(data: Any) -> dict[str, Any]:
    """The innermost object that describes the error. Providers nest it under these keys, and in lists."""
    if isinstance(data, list) and data:
        data = data[0]
    if not isinstance(data, dict):
        return {"message": data} if data else {}
    if base_resp := _base_resp(data):
        code = str(base_resp["status_code"])
        return {"message": base_resp.get("status_msg"), "code": code, "status": _STATUS_OF_BASE_RESP.get(code)}
    for key in "error", "detail", "choices":
        if inner := data.get(key):
            return data | {"message": data.get("message") or inner} if isinstance(inner, str) else _error_object(inner)
    return data


def _real_status(status: int, error: dict[str, Any]) -> int:
    if status != 200 and status < 500:
        return status
    for key in "code", "status", "status_code":
        if re.fullmatch(r"[45]\d\d", str(error.get(key))):
            return int(error[key])
    if status != 200:
        return status
    code = str(error.get("code"))
    if "image" in code:  # Responses has a dozen codes for an image that it cannot use
        return 400
    return _STATUS_OF_LABEL.get(code) or _STATUS_OF_LABEL.get(str(error.get("type")), status)


def _base_resp(data: dict[str, Any]) -> dict[str, Any]:
    """A reply that went well has one too, with the code 0."""
    base_resp = _as_object(data.get("base_resp"))
    return base_resp if base_resp.get("status_code") else {}


def _as_object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
