"""What every request works with."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from time import monotonic
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Request

from reach_console.settings import ConsoleSettings
from reach_core import Profile, Reach
from reach_core.cli import Intake
from reach_core.extend import Host, keys

_T = TypeVar("_T")
_SCHEMAS_LAST = 2


@dataclass
class Site:
    reach: Reach
    settings: ConsoleSettings
    token: str = field(repr=False)
    stopping: asyncio.Future[None] = field(default_factory=asyncio.Future)
    """Done once the server has been told to stop."""
    recent_actions: dict[bytes, asyncio.Task[Any]] = field(default_factory=dict)
    _remembered: dict[str, tuple[float, Any]] = field(default_factory=dict)

    async def follow_deploys(self) -> None:
        """The agents' code was imported at the start, and the workers may have newer code by now."""
        await self._recent("deploys", Host(self.reach).defer_to_workers)

    async def profiles(self) -> dict[str, Profile]:
        await self.follow_deploys()
        return {profile.name: profile for profile in await self._recent("profiles", self.reach.overview.agents)}

    async def intake(self, agent: str) -> Intake:
        await self.follow_deploys()
        return await self._recent(f"intake {agent}", lambda: Intake.of(self.reach, agent))

    async def unread_signals(self, task_id: str) -> int:
        [count] = await Host(self.reach).store.pick([(keys.call(task_id), keys.UNREAD)])
        return int(count or 0)

    async def _recent(self, name: str, read: Callable[[], Awaitable[_T]]) -> _T:
        """Agents' schemas are slow to work out, and change only when a worker starts."""
        if name not in self._remembered or self._remembered[name][0] < monotonic():
            self._remembered[name] = monotonic() + _SCHEMAS_LAST, await read()
        value: _T = self._remembered[name][1]
        return value


def site_of(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


async def _site(request: Request) -> Site:
    """FastAPI would run a plain function in a thread."""
    return site_of(request)


CurrentSite = Annotated[Site, Depends(_site)]


async def follow_deploys(site: CurrentSite) -> None:
    """A dependency of the routes that have the core check an edit."""
    await site.follow_deploys()
