"""The service that sends notices, and looks for stalled agents. One worker at a time does each."""

from contextlib import AsyncExitStack

from reach_core import Reach
from reach_core.builtin.notices.receivers import Receivers
from reach_core.builtin.notices.sender import Sender
from reach_core.builtin.notices.stalls import Stalls
from reach_core.extend import Host


class Notices:
    def __init__(self, reach: Reach) -> None:
        self._host = host = Host(reach)
        self._sender = Sender(host, [link for _, link in host.plugins.collect("reach_notice_links", reach=reach)])
        self._stalls = Stalls(reach)
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> None:
        self._stack.push_async_callback(self._sender.finish)
        loops = self._sender.run, self._stalls.run, Receivers(self._host).keep_noting
        await self._stack.enter_async_context(self._host.running(*loops))

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()
