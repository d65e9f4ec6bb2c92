from datetime import datetime, timedelta

from reach_schedule import read_schedules, scheduled_at
from reach_schedule.testing import next_tick

from reach_core import Context, agent
from reach_core.testing import Sandbox


@agent
async def when(ctx: Context) -> datetime | None:
    return scheduled_at(ctx)


@agent
async def ask_child(ctx: Context) -> list[datetime | None]:
    await ctx.sleep(600)
    return [scheduled_at(ctx), await ctx.call(when)]


async def test_a_sandbox_jumps_from_tick_to_tick_and_the_whole_task_knows_its_time():
    schedules = {"每晚": {"agent": "ask_child", "cron": "0 2 * * *", "timezone": "Asia/Shanghai"}}
    async with Sandbox(ask_child, when, replay=True, schedules=schedules) as sandbox:
        ticks = []
        for _ in range(3):
            ticks.append(tick := await next_tick(sandbox, "每晚"))
            seen = await sandbox.task(tick.task_id, ask_child).result()
            assert [each.isoformat() for each in seen] == [f"{tick.at.date()}T02:00:00+08:00"] * 2
        assert [tick.at - ticks[0].at for tick in ticks] == [timedelta(days=days) for days in range(3)]
        assert await sandbox.run(when) is None
        assert len(await sandbox.tasks(labels={"schedule": "每晚"})) == 3


async def test_only_the_latest_ticks_are_kept():
    schedules = {"often": {"agent": "when", "cron": "0 * * * *", "overlap": "allow"}}
    async with Sandbox(when, schedules=schedules) as sandbox:
        ticks = [await next_tick(sandbox, "often") for _ in range(22)]
        [status] = await read_schedules(sandbox)
    assert status.ticks == ticks[::-1][:20]
