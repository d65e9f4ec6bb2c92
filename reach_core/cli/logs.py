"""The log of a `reach` process, on stderr: a JSON object a line, or readable lines on a terminal.

structlog's lines and those of standard `logging` end in the same writer, with the fields of the call they came from.
"""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Callable, MutableMapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from typing import Any

import click

from reach_core.cli.output import printable

# Below "warning" these write URLs, which may hold secrets, and whole prompts.
_INDISCREET = ("httpx", "httpx2", "httpcore", "httpcore2", "urllib3", "openai", "anthropic")
_CALL_FIELDS = frozenset({"task_id", "message_id", "agent_name"})
_COLOURS = {"warning": "yellow", "error": "red", "critical": "red"}

_Fields = MutableMapping[str, Any]


def configure_logging(level: str) -> None:
    logging.root.setLevel(level.upper())
    logging.root.handlers = [_Handler()]
    logging.captureWarnings(True)
    for name in _INDISCREET:
        logging.getLogger(name).setLevel(max(logging.WARNING, logging.root.level))


def configure_structlog() -> None:
    """Log at the level of `configure_logging`."""
    import structlog
    from structlog.contextvars import get_contextvars

    write = _writer()

    class Logger(structlog.make_filtering_bound_logger(logging.root.level)):  # type: ignore[misc]
        """Goes straight to the writer: a worker logs every call, and a chain of processors would show."""

        def _proxy_to_logger(self, level: str, event: object = None, **fields: Any) -> None:
            line = {"timestamp": datetime.now(UTC), "level": level, "event": event, **self._context, **fields}
            if not line.keys() >= _CALL_FIELDS:
                line |= {name: value for name, value in get_contextvars().items() if name not in line}
            if "exc_info" in line:
                structlog.processors.format_exc_info(None, level, line)
            write(line)

    structlog.configure(wrapper_class=Logger, cache_logger_on_first_use=True)


def adopt_old_code() -> None:
    """Keep the lines of code that was written to own its process in this log, with their call's fields."""
    from reach_core.run.context import current_context
    from reach_core.thread_context import follow_threads

    follow_threads(current_context)
    logging.basicConfig = lambda **_: None  # it does nothing here anyway, unless `force=True` removes the handler


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            fields = {"timestamp": datetime.fromtimestamp(record.created, UTC), "level": record.levelname.lower()}
            fields |= {"event": record.getMessage(), "logger": record.name}
            if variables := sys.modules.get("structlog.contextvars"):  # if it is not loaded, nothing is bound
                fields |= variables.get_contextvars()
            if record.exc_info and record.exc_info[0]:
                fields["exception"] = logging.Formatter().formatException(record.exc_info)
            _writer()(fields)
        except Exception:
            self.handleError(record)


@cache
def _writer() -> Callable[[_Fields], None]:
    if os.isatty(2):
        return _write_readable
    from msgspec import json

    encode = json.Encoder(enc_hook=repr).encode

    def write_json(fields: _Fields) -> None:
        try:
            line = encode(fields)
        except (TypeError, ValueError, RecursionError):  # a lone surrogate, an odd key or a cycle
            line = encode({name: printable(str(value)) for name, value in fields.items()})
        try:  # noqa: SIM105 (`suppress` would cost as much as the write)
            os.write(2, line + b"\n")  # one write, so that the lines of several processes do not mix
        except OSError:  # a log that is closed or full must not fail a call
            pass

    return write_json


def _write_readable(fields: _Fields) -> None:
    style = (lambda text, **_: text) if os.environ.get("NO_COLOR") else click.style
    time, level, event = fields.pop("timestamp"), fields.pop("level"), printable(str(fields.pop("event")))
    exception = printable(f"\n{fields.pop('exception')}") if fields.get("exception") else ""
    fields.pop("logger", None)
    words = [style(f"{time.astimezone():%H:%M:%S}", dim=True), style(f"{level:7}", fg=_COLOURS.get(level)), event]
    for name, value in fields.items():
        shown = value if isinstance(value, str) and value.isprintable() and " " not in value else repr(value)
        words.append(style(f"{printable(name)}=", dim=True) + printable(shown))
    with suppress(OSError):
        sys.stderr.write(" ".join(words) + exception + "\n")  # a live display replaces `sys.stderr`, to stay below
