"""`ctx.receive`: take the oldest signal of a name, or wait for one.

Taking a signal and recording it are one commit. If the agent then never gets it, because it has stopped waiting or its
run has stopped, the signal is given back.
"""

from functools import partial
from typing import Any

from reach_core.calls.commit import Commit
from reach_core.calls.signals import Mailbox, Signal
from reach_core.errors import InvalidPayload
from reach_core.protocol.codec import codec_for, storable
from reach_core.protocol.codes import Code
from reach_core.protocol.journal import Entry
from reach_core.protocol.records import Remark
from reach_core.run.effect import Effect
from reach_core.run.kinds import SIGNAL
from reach_core.run.run import Run
from reach_core.run.slots import Wait

_SHOWN_OF_UNFIT = 2000


async def receive(run: Run, name: str, output: Any, timeout: float | None) -> Any:
    mailbox, connection = Mailbox(run.call.task_id, name), run.runtime.connection
    until = 0 if timeout is None else connection.clock.after(timeout)
    effect: Effect[Any] = Effect(run, SIGNAL, f"the signal {mailbox.name}", {}, codec=codec_for(output))
    effect.ticket.give_back = partial(_give_back, mailbox)
    async with effect:
        if effect.has_value:
            return effect.value
        entry = effect.ticket.entry
        is_wait_stored = effect.ticket.is_stored and bool(entry.until or not until)
        entry.until = entry.until or until
        if run.writer.unanswered:  # one of those commits may give back an earlier signal
            await run.writer.store(run.writer.commit())
        with run.runtime.subscriptions.to([mailbox.topic]) as subscription:
            while not effect.has_value:
                # The time is read before the signals, so one that was stored by the deadline is always seen.
                is_late = bool(entry.until) and connection.now() >= entry.until
                async with subscription.turn:  # or all who wait here would try for the same signal
                    signal = await connection.patiently(lambda: mailbox.oldest(connection))
                    if signal and (not entry.until or signal.sent_at <= entry.until):
                        await _take(run, effect, mailbox, signal, output)
                        continue
                if is_late:
                    raise TimeoutError(f"no signal {mailbox.name!r} came within its timeout")
                if not is_wait_stored:
                    commit = effect.commit()
                    mailbox.expect(commit, codec_for(output).schema_as_json)
                    effect.send(commit)
                    is_wait_stored = True
                news = subscription.changed({(mailbox.key, mailbox.count): b"0"}, until=entry.until)
                await run.slot.wait(news, Wait(Code.SIGNAL, entry.target, entry.until or None, mailbox=mailbox))
        return effect.value


async def _take(run: Run, effect: Effect[Any], mailbox: Mailbox, signal: Signal, output: Any) -> None:
    """Afterwards the effect has a value, unless the signal did not fit or somebody else was first."""
    commit, entry = effect.commit(), effect.ticket.entry
    mailbox.take(commit, signal.id, entry.id)
    try:
        value = codec_for(output).decode(signal.value, "it")
    except InvalidPayload as error:
        text = f"set aside: {error}\n{signal.value.decode()[:_SHOWN_OF_UNFIT]}"
        commit.note(run.call, Remark(at=commit.now, target=entry.target, text=storable(text)))
        mailbox.note_set_aside(commit, signal.id, run.call)
        await effect.try_to_store(commit)
    else:
        entry.state["signal"] = signal.id
        effect.set_value(value)
        await effect.try_to_store(commit)


def _give_back(mailbox: Mailbox, entry: Entry, commit: Commit) -> bool:
    if id := entry.state.pop("signal", None):
        mailbox.give_back(commit, id, entry.id)
        entry.value = None
    return bool(id)
