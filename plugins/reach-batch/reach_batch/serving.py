"""Whether the live workers would run a batch's rows."""

from reach_core import Lane, Reach


async def missing_worker(reach: Reach, agent: str, priority: Lane | None) -> str | None:
    """What no worker serves, as in `triage in the lane normal`, or `None`. A pipeline needs all its stages served.

    A process that serves only its own tasks, as `reach run` does, does not count: it takes no rows.
    """
    served = await reach.overview.served()
    wanted = await reach.describe(agent)
    lane = priority or wanted.priority or "normal"
    profiles = {profile.name: profile for profile in await reach.overview.agents()}
    names = [wanted.name]
    for name in names:
        profile = profiles.get(name)
        own_lane = profile.priority if profile and name != wanted.name else None  # a stage may keep to its own
        if profile and profile.stages:
            names += [stage for stage in profile.stages if stage not in names]
        elif (name, lane) not in served and (name, own_lane) not in served:
            return f"{name} in the lane {lane}"
    return None
