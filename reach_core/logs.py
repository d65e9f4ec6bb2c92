"""Where the library's log lines go. Nothing here configures logging; the `reach` command does that for itself."""

import logging
from collections.abc import MutableMapping
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger


def get_logger() -> "FilteringBoundLogger":
    """Log as the program has configured structlog, or else through the standard logger "reach"."""
    import structlog

    if structlog.is_configured():
        logger = structlog.get_logger()
    else:
        standard = logging.getLogger("reach")
        logger = structlog.wrap_logger(
            standard,
            processors=[structlog.contextvars.merge_contextvars, structlog.processors.format_exc_info, _as_text],
            wrapper_class=structlog.make_filtering_bound_logger(min(50, standard.getEffectiveLevel() // 10 * 10)),
        )
    return cast("FilteringBoundLogger", logger.bind())


def _as_text(_logger: object, _level: str, fields: MutableMapping[str, Any]) -> str:
    event, exception = fields.pop("event"), fields.pop("exception", None)
    line = " ".join([str(event), *(f"{name}={value!r}" for name, value in fields.items())])
    return f"{line}\n{exception}" if exception else line
