"""The parts that subcommands are built from."""

from __future__ import annotations

import re
from collections.abc import Callable, Coroutine
from datetime import UTC, datetime, timedelta
from functools import wraps
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

import click

from reach_core.cli import logs

if TYPE_CHECKING:
    from reach_core.client.reach import Reach
    from reach_core.config import Config

_P = ParamSpec("_P")
_T = TypeVar("_T")
_AGO = re.compile(r"(\d+(?:\.\d+)?) *([smhdw])(?: ago)?")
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
    """An ISO time or date (local unless it has a zone), or `15m`, `2h` or `7d` ago, as an aware datetime."""

    name = "time"

    def convert(self, value: str | datetime, param: click.Parameter | None, ctx: click.Context | None) -> datetime:
        try:
            if ago := _AGO.fullmatch(text := str(value).strip().lower()):
                return datetime.now(UTC) - timedelta(seconds=float(ago[1]) * _SECONDS[ago[2]])
            return datetime.fromisoformat(text.upper()).astimezone()
        except (ValueError, OverflowError):
            self.fail(f"{value!r} is not a time: write 2027-01-02, 2027-01-02T15:04, or 15m, 2h or 7d ago", param, ctx)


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
