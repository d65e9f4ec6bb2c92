"""The parts that subcommands are built from."""

from __future__ import annotations

import re
from collections.abc import Callable, Coroutine
from datetime import UTC, datetime, timedelta
from functools import wraps
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

import click

from reach_core.cli import logs
from reach_core.errors import InvalidPayload

if TYPE_CHECKING:
    from reach_core.client.reach import Reach
    from reach_core.config import Config

_P = ParamSpec("_P")
_T = TypeVar("_T")
_Command = TypeVar("_Command", bound=Callable[..., Any])
_AGO = re.compile(r"(\d+(?:\.\d+)?) *([smhdw])(?: ago)?")
_LATER = re.compile(r"(?:in |\+)?(\d+(?:\.\d+)?) *([smhdw])")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def asynchronous(command: Callable[_P, Coroutine[Any, Any, _T]]) -> Callable[_P, _T]:
    """Let an `async def` be a click command. Put it below the other decorators."""

    @wraps(command)
    def run(*arguments: _P.args, **options: _P.kwargs) -> _T:
        import asyncio

        return asyncio.run(command(*arguments, **options))

    return run


class Time(click.ParamType[datetime]):
    """An ISO time or date (local unless it has a zone), or `15m`, `2h` or `7d` ago, as an aware datetime.

    With `future=True`, those count forwards from now.
    """

    name = "time"

    def __init__(self, *, future: bool = False) -> None:
        self._future = future

    def convert(self, value: str | datetime, param: click.Parameter | None, ctx: click.Context | None) -> datetime:
        text = str(value).strip().lower()
        try:
            if span := (_LATER if self._future else _AGO).fullmatch(text):
                length = timedelta(seconds=float(span[1]) * _SECONDS[span[2]])
                return datetime.now(UTC) + (length if self._future else -length)
            return datetime.fromisoformat(text.upper()).astimezone()
        except (ValueError, OverflowError):
            spans = "15m, 2h or 7d" if self._future else "15m, 2h or 7d ago"
            self.fail(f"{value!r} is not a time: write 2027-01-02, 2027-01-02T15:04, or {spans}", param, ctx)


def label_option(help: str) -> Callable[[_Command], _Command]:
    """`--label NAME=VALUE`, any number of times, as the dictionary `labels`."""

    def parse(_context: click.Context, _parameter: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
        labels: dict[str, str] = {}
        for text in given:
            name, has_value, value = text.partition("=")
            if not has_value:
                raise click.BadParameter(f"{text!r} has no value: write NAME=VALUE")
            if labels.setdefault(name, value) != value:
                raise click.BadParameter(f"{name} is given two values, and a label has one")
        return labels

    return click.option("--label", "labels", multiple=True, metavar="NAME=VALUE", callback=parse, help=help)


def parse_json(_context: click.Context, parameter: click.Parameter, text: str | None) -> Any:
    """A callback for a parameter that holds JSON. One that is left out is `UNSET`, since `null` is a value."""
    from msgspec import UNSET

    from reach_core.protocol.codec import ANY

    what = f"--{parameter.name}" if isinstance(parameter, click.Option) else parameter.human_readable_name
    try:
        return UNSET if text is None else ANY.decode(text.encode(errors="surrogateescape"), what)
    except InvalidPayload as error:
        raise InvalidPayload(f"{error} (in JSON, text has double quotes: '\"like this\"')") from None


def read_config(*, quiet: bool = False) -> Config:
    """As `load_config`, without the cost of importing structlog. `quiet` makes "warning" the default level."""
    from reach_core.config import Config

    context = click.get_current_context(silent=True)
    options = context.find_root().params if context else {}
    overrides = {"storage": options["storage"]} if options.get("storage") else {}
    config = Config.load(options.get("config"), **overrides)
    logs.configure_logging("warning" if quiet and "log_level" not in config.model_fields_set else config.log_level)
    return config


def load_config(*, quiet: bool = False) -> Config:
    """The configuration, with the global `--config` and `--storage` applied and logging set up."""
    config = read_config(quiet=quiet)
    logs.configure_structlog()
    return config


def open_reach() -> Reach:
    """A `Reach` on `load_config()`, for `async with`."""
    from reach_core.client.reach import Reach

    return Reach(config=load_config())
