"""What agents hand to the engine's clock, and what its corrections do to their timers."""

import asyncio
import time

import pytest

from reach_core.calls.clock import Clock


def drift(clock, seconds):
    """Have the store's replies move the clock so far, a millisecond at a time."""
    for _ in range(round(abs(seconds) * 1000)):
        clock.follow(clock.now() + (0.001 if seconds > 0 else -0.001), time.monotonic())


@pytest.mark.parametrize("by", [-0.002, -0.05])
async def test_a_timer_never_rings_before_its_time(by):
    clock = Clock()
    timer = clock.timer(when := clock.after(0.01))
    drift(clock, by)
    await timer
    assert clock.now() >= when


async def test_a_timer_follows_many_small_steps_forward():
    clock = Clock()
    timer = clock.timer(clock.after(20))
    drift(clock, 21)
    await asyncio.wait_for(timer, 5)


def test_a_pause_between_reading_the_machines_two_clocks_does_not_set_this_one_back(monkeypatch):
    pauses = [0.2]

    def read_and_then_paused(read=time.time):
        now = read()
        time.sleep(pauses.pop() if pauses else 0)
        return now

    with monkeypatch.context() as patch:
        patch.setattr(time, "time", read_and_then_paused)
        clock = Clock()
    assert time.time() - 0.1 < clock.now()


def test_a_deadline_is_a_plain_float():
    class Seconds(float):  # as numpy's is
        def __radd__(self, other):
            return Seconds(other + float(self))

    assert type(Clock().after(Seconds(1))) is float
