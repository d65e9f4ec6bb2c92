"""`[schedules.X]` in `reach.toml`."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from cronsim import CronSim, CronSimError
from pydantic import RootModel, StringConstraints, field_validator

from reach_core import Config, Settings
from reach_core.extend import suggest
from reach_schedule.timetable import Timetable

Overlap = Literal["skip", "queue", "allow"]
Name = Annotated[str, StringConstraints(min_length=1, max_length=100)]

_FORM = 'write minute, hour, day, month and weekday, as in "0 2 * * *"'


class Schedule(Settings):
    agent: str
    cron: str
    timezone: str = "UTC"
    payload: Any = None
    overlap: Overlap = "skip"

    @property
    def timetable(self) -> Timetable:
        return Timetable(self.cron, self.timezone)

    @field_validator("cron")
    @classmethod
    def _check_cron(cls, cron: str) -> str:
        # Programs disagree on whether a sixth field is the second or the year, and on where it stands.
        if len(fields := cron.split()) != 5:
            raise ValueError(f"{cron!r} does not have five fields: {_FORM}")
        try:
            next(CronSim(cron, datetime.now(UTC)))
        except CronSimError as error:
            raise ValueError(f"{cron!r} has a {str(error).lower()}: {_FORM}") from None
        except StopIteration:
            raise ValueError(f"{cron!r} matches no date") from None
        return " ".join(fields)

    @field_validator("timezone")
    @classmethod
    def _check_timezone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            hint = suggest(name, available_timezones()) or ': write a name such as "Asia/Shanghai"'
            raise ValueError(f"there is no time zone {name!r}{hint}") from None
        return name


def configured(config: Config) -> dict[str, Schedule]:
    """The schedules by name. Raises `ConfigError`."""
    if "schedules" not in config.sections:
        return {}  # without the cost of building the model
    return config.section("schedules", RootModel[dict[Name, Schedule]]).root
