"""What every request works with."""

from dataclasses import dataclass, field
from time import monotonic
from typing import Annotated

from fastapi import Depends, Request

from reach_console.settings import ConsoleSettings
from reach_core import Profile, Reach

_PROFILES_LAST = 2


@dataclass
class Site:
    reach: Reach
    settings: ConsoleSettings
    token: str = field(repr=False)
    _profiles: tuple[float, dict[str, Profile]] | None = None

    async def profiles(self) -> dict[str, Profile]:
        """The known agents by name, as they were a moment ago: their schemas are slow to work out."""
        if not self._profiles or self._profiles[0] < monotonic():
            found = {profile.name: profile for profile in await self.reach.overview.agents()}
            self._profiles = monotonic() + _PROFILES_LAST, found
        return self._profiles[1]

    async def served(self) -> set[tuple[str, str]]:
        """Each agent and lane that a live worker serves."""
        workers = await self.reach.overview.workers()
        return {(agent, lane) for worker in workers for agent in worker.agents for lane in worker.lanes}


def site_of(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


async def _site(request: Request) -> Site:
    return site_of(request)


CurrentSite = Annotated[Site, Depends(_site)]
