"""Makes the configured escalators, and keeps a broken one from harming its worker."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from reach_core import ConfigError, Escalator, Notice, Settings
from reach_core.extend import Host, check_table, get_logger, suggest

_SEND_WITHIN = 60
_CLOSE_WITHIN = 10


class EscalationSettings(Settings):
    """The keys that every `[escalation.X]` has, beside those of its escalator."""

    use: str | None = None
    mask: bool | None = None
    """Whether keys and the call's input are taken out of reasons. By default they are for all but the log."""


class GuardedEscalator:
    """An escalator whose constructor may fail for now, and whose `close` may be missing or broken."""

    def __init__(self, make: Callable[[], Escalator], *, masks: bool) -> None:
        self.masks = masks
        self._make = make
        self._made: Escalator | None = None
        try:
            self._made = make()
        except ConfigError:
            raise
        except Exception as error:
            get_logger().warning("an escalator failed to start", problem=f"{type(error).__name__}: {error}")

    async def send(self, notice: Notice) -> None:
        self._made = self._made or self._make()
        async with asyncio.timeout(_SEND_WITHIN):
            await self._made.send(notice)

    async def close(self) -> None:
        if close := getattr(self._made, "close", None):
            with suppress(Exception):
                await asyncio.wait_for(close(), _CLOSE_WITHIN)


def create_escalators(host: Host) -> dict[str, GuardedEscalator]:
    """One for each `[escalation.X]`, by label; with none configured, the log."""
    kinds = host.plugins.by_name("reach_escalators", config=host.config)
    escalators = {}
    for label, table in (host.config.escalation or {"log": {}}).items():
        where = f"escalation.{label}"
        common = {key: value for key, value in table.items() if key in EscalationSettings.model_fields}
        settings = check_table(EscalationSettings, common, where)
        if (name := settings.use or label) not in kinds:
            hint = suggest(name, kinds) or f'; set use = "NAME" to one of {", ".join(kinds)}, or install its plugin'
            raise ConfigError(f"configuration: {where}: there is no escalator {name!r}{hint}")
        kind, own = kinds[name][1], {key: value for key, value in table.items() if key not in common}
        make = partial(kind, check_table(kind.Settings, own, where))
        masks = name != "log" if settings.mask is None else settings.mask
        escalators[label] = GuardedEscalator(make, masks=masks)
    return escalators
