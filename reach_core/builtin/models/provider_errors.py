"""Reading a provider's error, wherever it puts the status and the words, and deciding what it means."""

import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any

from reach_core import ModelAccessDenied, ModelError, ModelRejected, ModelThrottled, ModelUnavailable

_ABOUT_THE_ACCOUNT = re.compile(
    r"credit balance|insufficient[ _]balance|specified api usage limits|spend_limit_reached|organization_on_hold"
    r"|api[ _]key[ _](not valid|invalid|expired)|(invalid|incorrect|valid)[ _]api[ _]key|location is not supported",
    re.IGNORECASE,
)
_ABOUT_THE_MODELS_NAME = re.compile(
    r"model[ _](\S+ )?(is |was |does )?not[ _](found|exist)|supported api model names|not a valid model"
    r"|(unknown|invalid)[ _]model\b|model_decommissioned",
    re.IGNORECASE,
)
_ABOUT_THE_PROMPTS_SIZE = re.compile(
    r"context_length_exceeded|maximum context length|exceeds the (available )?context|prompt is too long", re.IGNORECASE
)
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
}


@dataclass(frozen=True)
class ProviderError:
    """A provider's error. `text` holds its message, type and codes; it is free of the key."""

    status: int
    """The HTTP status, or the one in the body where a gateway passes on another server's error."""
    text: str
    code: str
    headers: Mapping[str, str]
    moderated: bool = False
    """Whether a moderator turned down this one prompt."""


def read_error(
    status: int, headers: Mapping[str, str], data: Any, body: str, redact: Callable[[str], str]
) -> ProviderError:
    """`data` is the JSON in `body`, or `None` if it is not JSON."""
    error = _error_object(data)
    metadata = _as_object(error.get("metadata"))
    code = str(_as_object(error.get("details")).get("error_code") or error.get("code") or "")

    text = str(error.get("message") or error.get("msg") or "the body is not a model's reply") if error else body
    if cause := metadata.get("raw") or metadata.get("reasons"):
        text += f": {cause}"
    labels = (error.get("type"), error.get("code"), code, error.get("param") or error.get("loc"))
    if distinct := dict.fromkeys(str(label) for label in labels if label):
        text += f" [{', '.join(distinct)}]"
    text = " ".join(redact(text).split())[:1000].encode(errors="replace").decode()
    return ProviderError(_real_status(status, error), text, code, headers, moderated=bool(metadata.get("reasons")))


def meaning(failure: ProviderError) -> type[ModelError]:
    """The words count before the status, as providers send an empty account or an unknown model under any status."""
    status, text = failure.status, failure.text
    if failure.moderated:
        return ModelRejected
    if _ABOUT_THE_ACCOUNT.search(text) or _ABOUT_THE_MODELS_NAME.search(text):
        return ModelAccessDenied
    if status in (401, 402, 403, 404, 405) or 300 <= status < 400:
        return ModelAccessDenied
    if status == 429:
        return ModelThrottled
    if _ABOUT_THE_PROMPTS_SIZE.search(text):
        return ModelRejected
    if (advice := failure.headers.get("x-should-retry")) in ("true", "false"):
        return ModelUnavailable if advice == "true" else ModelRejected
    return ModelUnavailable if status in (200, 408, 409) or status >= 500 else ModelRejected


def is_cut_off_reply(failure: ProviderError) -> bool:
    """Whether the error only says that the model used up its output tokens, as OpenAI's reasoning models do."""
    return "could not finish the message because max_tokens" in failure.text.lower()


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
    return _STATUS_OF_TYPE.get(str(error.get("type")), status) if status == 200 else status


def _as_object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
