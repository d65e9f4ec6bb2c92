"""Where a call's time has gone: to its own code, to models, or to waits that it chose."""

from time import monotonic

from msgspec import Struct

from reach_core.protocol.records import Call
from reach_core.run.slots import SlotHolder


class Times(Struct, gc=False):
    """Those of one run, on top of the call's earlier ones."""

    earlier_own: float
    earlier_model: float
    earlier_wait: float
    earlier_outages: float
    """The connection's `outage_time` when the run began."""
    started: float
    model: float = 0
    excused: float = 0
    """The part of the models' time that does not count against the call's `timeout`."""
    model_busy_until: float = 0

    def count_model_time(self, seconds: float, *, excused: bool) -> None:
        """A request has just ended. Time that it shared with other requests counts once."""
        now = monotonic()
        seconds, self.model_busy_until = min(seconds, now - self.model_busy_until), now
        self.model += seconds
        if excused:
            self.excused += seconds

    def note_in(self, call: Call, slot: SlotHolder) -> None:
        call.own_time = self.earlier_own + max(0, slot.running_time - self.model)
        call.model_time = self.earlier_model + self.model
        call.wait_time = self.earlier_wait + slot.chosen_wait_time
