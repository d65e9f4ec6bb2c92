import pytest

from reach_core import ConfigError, agent
from reach_core.testing import Sandbox


@agent
async def double(number: int) -> int:
    return 2 * number


GOOD = {"agent": "double", "payload": 1, "cron": "0 2 * * *"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"cron": "0 25 * * *"}, r"cron: '0 25 \* \* \*' has a bad hour"),
        ({"cron": "0 0 30 2 *"}, "cron: .* bad day-of-month"),
        ({"cron": "0 0 */31 * 1#3"}, "cron: .* matches no date"),
        ({"cron": "@daily"}, "cron: .* five fields"),
        ({"cron": "0 0 2 * * *"}, "cron: .* five fields"),
        ({"timezone": "Asia/Shanghi"}, "timezone: .*did you mean 'Asia/Shanghai'"),
        ({"timezone": "Asia"}, "timezone: there is no time zone"),
        ({"timezone": ""}, "timezone: there is no time zone"),
        ({"agent": "duble"}, "agent: .*did you mean 'double'"),
        ({"agent": "broken"}, "agent: unknown agent 'absent'"),
        ({"payload": "one"}, "payload: the input of double"),
        ({"payload": None}, "payload: the input of double"),
        ({"agent": "twice", "payload": "one"}, "payload: the input of twice"),
        ({"overlap": "wait"}, "overlap: "),
        ({"time_zone": "UTC"}, "time_zone .*did you mean 'timezone'"),
    ],
)
async def test_a_mistake_is_refused_at_the_start(change, message):
    pipelines = {"twice": ["double", "double"], "broken": ["double", "absent"]}
    with pytest.raises(ConfigError, match=rf"schedules\.nightly\.{message}"):
        async with Sandbox(double, pipelines=pipelines, schedules={"nightly": GOOD | change}):
            pass


def test_a_worker_exits_with_the_reason(sqlite_project):
    sqlite_project.configure(schedules={"nightly": GOOD})
    assert "schedules.nightly.agent: unknown agent 'double'" in sqlite_project.run("worker", check=2, timeout=60).stderr
