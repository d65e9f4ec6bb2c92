import asyncio
from collections import defaultdict
from types import SimpleNamespace

import pytest

from reach_core import Settings, hookimpl


class Inbox:
    """What one `[escalation.X]` with `use = "inbox"` was sent. Its `trouble` is raised, or awaited, first."""

    def __init__(self):
        self.tried, self.accepted, self.trouble, self.closed = [], [], None, 0

    async def receive(self, notice):
        self.tried.append(notice)
        if isinstance(self.trouble, asyncio.Event):
            await self.trouble.wait()
        elif self.trouble:
            raise self.trouble
        self.accepted.append(notice)


@pytest.fixture
def inboxes():
    return defaultdict(Inbox)


@pytest.fixture
def serve(project, inboxes):
    """Opens a `Reach` that serves the agents, and has an escalator for each of the inboxes `to`."""

    class InboxSettings(Settings):
        label: str

    class InboxEscalator:
        name, Settings = "inbox", InboxSettings

        def __init__(self, settings):
            self.inbox = inboxes[settings.label]
            if self.inbox.trouble is ConnectionError:
                raise ConnectionError("cannot connect")

        async def send(self, notice):
            await self.inbox.receive(notice)

        async def close(self):
            self.inbox.closed += 1

    plugin = SimpleNamespace(reach_escalators=hookimpl(lambda: [InboxEscalator]))

    def open_with(*agents, to=("main",), table=None, **overrides):
        escalation = {label: {"use": "inbox", "label": label, **(table or {})} for label in to}
        return project.open(*agents, plugins=[plugin], escalation=escalation, **overrides)

    return open_with
