"""Passes context variables on to new threads and to jobs in a pool, which Python does not do."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import Context, copy_context
from functools import cache, partial
from typing import Any


@cache
def follow_threads(when: Callable[[], object]) -> None:
    """From now on, a thread or a job that is started while `when()` is true runs in its starter's context.

    This patches the standard library, so it is for those who host code that was written to own its process.
    """
    start, submit = threading.Thread.start, ThreadPoolExecutor.submit

    def start_within(thread: threading.Thread) -> None:
        if when():
            thread.run = partial(copy_context().run, thread.run)  # type: ignore[method-assign]
        start(thread)

    def submit_within(pool: ThreadPoolExecutor, job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        if not when():
            return submit(pool, job, *args, **kwargs)
        # The pool's own threads stay outside, since the next job may be someone else's.
        return Context().run(submit, pool, partial(copy_context().run, job, *args, **kwargs))

    threading.Thread.start = start_within  # type: ignore[method-assign, assignment]
    ThreadPoolExecutor.submit = submit_within  # type: ignore[method-assign, assignment]
