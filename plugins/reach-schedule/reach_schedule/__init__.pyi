from .labels import scheduled_at as scheduled_at
from .progress import Tick as Tick
from .status import ScheduleStatus as ScheduleStatus
from .status import read_schedules as read_schedules
