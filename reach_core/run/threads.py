"""Runs plain functions off the event loop.

The pool has no size, since slots already bound the work: a function that hangs past its timeout keeps its thread, and
takes nothing from later calls. The threads are daemons, so it does not keep the process from exiting either. Both are
reasons not to use `ThreadPoolExecutor`.
"""

import asyncio
import os
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context, copy_context
from queue import SimpleQueue
from typing import Any

from reach_core.forked_child import end_forked_child

_Job = tuple[Callable[[], Any], "asyncio.Future[Any]"]


class Threads:
    def __init__(self) -> None:
        self.waiting = 0
        """The threads that are blocked in `ctx.block_on`."""
        self._idle: list[SimpleQueue[_Job | None]] = []
        self._finished: deque[tuple[asyncio.Future[Any], Any, BaseException | None]] = deque()
        self._delivery_due = False
        self._closed = False

    def run(self, function: Callable[[], Any]) -> asyncio.Future[Any]:
        """Call the function with the caller's context variables."""
        future = asyncio.get_running_loop().create_future()
        context = copy_context()
        if self._idle:
            inbox = self._idle.pop()
        else:
            inbox = SimpleQueue()
            thread = threading.Thread(target=self._serve, args=(inbox,), name="reach-agent", daemon=True)
            Context().run(thread.start)  # it outlives this call
        inbox.put((lambda: context.run(function), future))
        return future

    def close(self) -> None:
        self._closed = True
        while self._idle:
            self._idle.pop().put(None)

    def _serve(self, inbox: SimpleQueue[_Job | None]) -> None:
        while job := inbox.get():
            self._perform(*job, inbox)
            del job  # or an idle thread would keep its last payload alive
            if self._closed:
                return

    def _perform(self, function: Callable[[], Any], future: asyncio.Future[Any], inbox: SimpleQueue[Any]) -> None:
        value, process_id = None, os.getpid()
        failure: BaseException | None = None
        try:
            value = function()
        except StopIteration as error:  # a future cannot carry this one
            failure = RuntimeError(repr(error))
        except BaseException as error:
            failure = error
        if os.getpid() != process_id:  # the function has forked, and this is the child
            end_forked_child(failure)
        self._finished.append((future, value, failure))
        del failure  # its traceback holds this frame, which would make a cycle
        self._idle.append(inbox)
        if not self._delivery_due:  # one wake-up of the loop serves all that finish meanwhile
            self._delivery_due = True
            with suppress(RuntimeError):  # the loop has closed
                future.get_loop().call_soon_threadsafe(self._deliver)

    def _deliver(self) -> None:
        self._delivery_due = False
        while self._finished:
            future, value, error = self._finished.popleft()
            if future.done():
                continue
            if error is not None:
                future.set_exception(error)
            else:
                future.set_result(value)
