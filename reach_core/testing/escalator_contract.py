"""The tests that every escalator passes. They need a receiver that the test controls.

class TestMyEscalator(EscalatorContract):
    escalator_class = MyEscalator

    @pytest.fixture
    def receiver(self, tmp_path):
        return MyInbox(tmp_path)   # has `settings`, `messages()` and `set_down()`
"""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, ClassVar, Protocol

import pytest
import pytest_asyncio

from reach_core import Escalator, Notice

_DEADLINE = 60
"""What a worker gives each `send`."""


class Receiver(Protocol):
    """The other end of an escalator."""

    settings: Mapping[str, Any]
    """The `[escalation.X]` table that sends notices here."""

    def messages(self) -> Sequence[str]:
        """The text of everything accepted so far."""

    def set_down(self, down: bool) -> None:
        """Begin or stop refusing everything."""


def make_notice(number: int = 1, **fields: Any) -> Notice:
    """A notice of a call in review, unless `fields` say otherwise."""
    call = f"{0xCA11 << 80 | number:024x}"
    usual: dict[str, Any] = {
        "id": f"{number:024x}",
        "kind": "review",
        "agent": "summarise",
        "reason": "the model refused 这个请求",
        "created_at": 1_800_000_000,
        "message_id": call,
        "task_id": call,
        "command": f"reach review retry {call}",
    }
    return Notice(**(usual | fields))


class EscalatorContract:
    """Subclass this with `escalator_class`, and a fixture `receiver` that gives a `Receiver`."""

    pytestmark = pytest.mark.asyncio
    escalator_class: ClassVar[type[Escalator]]

    @pytest_asyncio.fixture
    async def escalator(self, receiver: Receiver) -> AsyncIterator[Escalator]:
        kind = self.escalator_class
        yield (escalator := kind(kind.Settings.model_validate(receiver.settings)))
        if close := getattr(escalator, "close", None):
            await close()

    async def test_it_has_a_name_and_refuses_a_misspelt_key(self, receiver: Receiver) -> None:
        assert self.escalator_class.name
        with pytest.raises(ValueError, match="no_such_key"):
            self.escalator_class.Settings.model_validate({**receiver.settings, "no_such_key": 1})

    async def test_send_returns_once_the_agent_the_reason_and_the_link_have_arrived(
        self, escalator: Escalator, receiver: Receiver
    ) -> None:
        link = "https://console.example/review/1?grant=2.3"
        await asyncio.wait_for(escalator.send(make_notice(url=link)), _DEADLINE)
        [message] = receiver.messages()
        assert "summarise" in message
        assert "the model refused" in message
        assert link in message

    async def test_without_a_link_the_command_arrives(self, escalator: Escalator, receiver: Receiver) -> None:
        await asyncio.wait_for(escalator.send(notice := make_notice()), _DEADLINE)
        assert notice.command in receiver.messages()[0]

    async def test_a_notice_need_not_name_a_call(self, escalator: Escalator, receiver: Receiver) -> None:
        notice = make_notice(kind="stalled", message_id=None, task_id=None, command="reach agents")
        await asyncio.wait_for(escalator.send(notice), _DEADLINE)
        assert "summarise" in receiver.messages()[0]

    async def test_the_longest_and_oddest_reason_is_accepted(self, escalator: Escalator, receiver: Receiver) -> None:
        reason = ("{0} %s \"'\\ \r\n\x00\x1b[31m <b> 😀" + "长" * 2000)[:2000]
        await asyncio.wait_for(escalator.send(make_notice(kind="failed", reason=reason)), _DEADLINE)
        assert len(receiver.messages()) == 1

    async def test_a_refusal_raises_and_the_notice_can_be_sent_again(
        self, escalator: Escalator, receiver: Receiver
    ) -> None:
        receiver.set_down(True)
        async with asyncio.timeout(_DEADLINE):
            [outcome] = await asyncio.gather(escalator.send(make_notice()), return_exceptions=True)
        assert isinstance(outcome, Exception), "a send that returns is never tried again"
        receiver.set_down(False)
        await asyncio.wait_for(escalator.send(make_notice()), _DEADLINE)
        assert len(receiver.messages()) == 1

    async def test_cancelling_one_send_leaves_the_others(self, escalator: Escalator, receiver: Receiver) -> None:
        first = asyncio.create_task(escalator.send(make_notice(1)))
        second = asyncio.create_task(escalator.send(make_notice(2, agent="translate")))
        await asyncio.sleep(0)
        first.cancel()
        await asyncio.wait_for(second, _DEADLINE)
        await asyncio.wait([first])
        assert "translate" in "".join(receiver.messages())

    async def test_a_flood_is_accepted_in_time(self, escalator: Escalator, receiver: Receiver) -> None:
        notices = [make_notice(number, agent=f"agent{number % 2}") for number in range(1000)]
        await asyncio.wait_for(asyncio.gather(*map(escalator.send, notices)), _DEADLINE)
        text = "".join(receiver.messages())
        assert "agent0" in text
        assert "agent1" in text
