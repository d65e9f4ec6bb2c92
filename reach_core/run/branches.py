"""The asyncio tasks of one call. The task that runs the agent's function, and each task made from it, is a *branch*.

asyncio does not say which task made which, so the worker gives its loop a task factory that notes this for the tasks
made within a call. Other tasks on the loop are left as they are. The tree serves three purposes:

- A branch's path is the same on every replay, which tells equal effects apart.
- A call with one branch cannot race, so its results need not wait for their turn.
- `SystemExit` in a task would stop the whole loop. Here it becomes an ordinary exception of that task.
"""

from __future__ import annotations

import asyncio
import sys
import zlib
from collections.abc import Callable, Coroutine, Generator, Iterable, Iterator
from contextvars import Context, ContextVar, copy_context
from itertools import takewhile
from typing import Any, Protocol, TypeVar

from msgspec import Struct

from reach_core.run.kinds import EffectKind

_T = TypeVar("_T")
_CANCELS = 3
_TIME_TO_CLEAN_UP = 5


class HasTree(Protocol):
    @property
    def _tree(self) -> Tree: ...


running_context: ContextVar[HasTree | None] = ContextVar("reach_context", default=None)
"""The `ctx` of the call that this code runs in. Its tree is made on first use, since most calls never need one."""
current_branch: ContextVar[Branch | None] = ContextVar("reach_branch", default=None)
"""`None` in a call's main branch, as outside any call."""
current_effect: ContextVar[EffectKind | None] = ContextVar("reach_effect", default=None)
"""Set inside an effect. Tasks made there belong to that effect and are no branches, since a replay skips them."""


class BranchExit(Exception):
    """`SystemExit` or `KeyboardInterrupt` ended one of a call's asyncio tasks."""


class Join(Struct, gc=False):
    """The branches of a `ctx.gather` that are one effect and nothing more.

    The agent sees none of their results until all have ended, so the order among them does not matter.
    """

    path: str
    unfinished: int
    open: int = 0
    """Those whose effect has started, and has not been delivered."""


class Branch(Struct, eq=False):
    tree: Tree
    parent: Branch | None
    path: str
    born_at: int
    """This and the other fields that end in `_at` are values of `Tree.ticks`."""
    handling: BaseException | None = None
    """The exception that was being handled, in an `except` or a `finally`, where this task was made."""
    join: Join | None = None
    on_end: Callable[[], None] | None = None
    task: asyncio.Task[Any] | None = None
    work: Coroutine[Any, Any, Any] | None = None
    uses_context: bool = False
    """Whether it or a task made from it has used `ctx`. Only such tasks are cancelled when the run stops."""
    blocked: int = 0
    """Above 0 while it is inside an effect, or in `ctx.gather`."""
    acted_at: int = 0
    """The latest tick at which it began work that has had consequences, or made a task that did."""
    is_unread: bool = False
    """Whether it is known that nobody has awaited its task, or asked it for its result or exception."""
    read_at: int = 0
    raised: bool = False
    live_children: int = 0
    tasks_made: int = 0
    gathers_made: int = 0

    def note_use_of_context(self) -> None:
        """This task is the agent's own and no library's. So are the tasks that it was made from."""
        if self.uses_context:
            return
        found = list(takewhile(lambda branch: not branch.uses_context, self.lineage()))
        for branch in found:
            branch.uses_context = True
        if self.tree.is_closed:  # `close` left them alone, and they may wait for this task for ever
            _cancel_until_done(filter(None, (branch.task for branch in found)), _CANCELS)

    def lineage(self) -> Iterator[Branch]:
        """This branch, then its ancestors."""
        branch: Branch | None = self
        while branch:
            yield branch
            branch = branch.parent


class Tree:
    __slots__ = ("_no_variables", "blocked", "call_id", "is_closed", "main", "on_branch_end", "others", "ticks")

    def __init__(self, call_id: str, main_task: asyncio.Task[Any] | None) -> None:
        self.call_id = call_id
        self._no_variables: Context | None = None
        self.ticks = 0
        """Counts what happens in the call: branches that begin and end, and effects that start and end."""
        self.main = Branch(self, None, "", 0, task=main_task, uses_context=True)
        self.others: dict[asyncio.Task[Any], Branch] = {}
        self.blocked = 0
        self.is_closed = False
        self.on_branch_end: Callable[[], None] | None = None

    @property
    def branches(self) -> list[Branch]:
        return [self.main, *self.others.values()]

    @property
    def all_blocked(self) -> bool:
        """Whether it is certain that none of the agent's code can run until an effect ends."""
        return self.blocked > len(self.others)

    @property
    def only_parents_run(self) -> bool:
        """Whether each branch that is not blocked has tasks of its own, and so most likely waits for them."""
        return all(branch.blocked or branch.live_children for branch in self.branches)

    def tick(self) -> int:
        self.ticks += 1
        return self.ticks

    def block(self, branch: Branch) -> None:
        branch.blocked += 1
        self.blocked += branch.blocked == 1

    def unblock(self, branch: Branch) -> None:
        branch.blocked -= 1
        self.blocked -= branch.blocked == 0

    def fork(self, branch: Branch, work: Coroutine[Any, Any, _T]) -> asyncio.Task[_T]:
        """Start a branch of `ctx.gather`."""
        task = asyncio.Task(_contain(branch, work))
        self.attach(branch, task, work)
        return task

    def attach(self, branch: Branch, task: asyncio.Task[Any], work: Coroutine[Any, Any, Any]) -> None:
        if branch.parent:
            branch.parent.live_children += 1
        branch.task, branch.work, self.others[task] = task, work, branch
        # With a context given, asyncio does not copy the current one for each of a fan-out's branches.
        if self._no_variables is None:
            self._no_variables = Context()
        task.add_done_callback(self._detach, context=self._no_variables)

    def _detach(self, task: asyncio.Task[Any]) -> None:
        branch = self.others.pop(task)
        if branch.work:
            branch.work.close()  # a task that is cancelled before it starts has never awaited it
        if branch.parent:
            branch.parent.live_children -= 1
        if branch.on_end:
            branch.on_end()
        branch.task = branch.work = branch.on_end = None
        self.ticks += 1
        if self.on_branch_end:
            self.on_branch_end()

    def close(self) -> None:
        """Cancel the branches, except the running one.

        A task that has never used `ctx` is left alone: it may be a library's, such as a connection pool's.
        """
        self.is_closed, self.on_branch_end = True, None
        running = asyncio.current_task()
        tasks = [each.task for each in self.branches if each.task and each.task is not running and each.uses_context]
        if tasks:
            _cancel_until_done(tasks, _CANCELS)
        if running and (branch := self.others.get(running) or self.main).task is running and branch.blocked:
            _cancel_later({running}, _CANCELS - 1)  # its effect raises the first cancel
        # These references are cycles, which would leave every call to the garbage collector.
        self.main.task = None
        self.main.tree = CLOSED


def _cancel_until_done(tasks: Iterable[asyncio.Task[Any]], times: int) -> None:
    """A task's `finally` may wait for something that will never come, now that its effects fail. So cancel it again."""
    unfinished = {task for task in tasks if task.cancel()}
    if unfinished and times > 1:
        _cancel_later(unfinished, times - 1)


def _cancel_later(tasks: set[asyncio.Task[Any]], times: int) -> None:
    asyncio.get_running_loop().call_later(_TIME_TO_CLEAN_UP, _cancel_until_done, tasks, times, context=Context())
    for task in tasks:
        task.add_done_callback(tasks.discard)  # so that the timer keeps no finished task alive


class _BranchTask(asyncio.Task[Any]):
    """A task that the agent has made.

    Its hash is the same on every replay, so a set of tasks, such as `asyncio.wait` gives, keeps its order. And it notes
    when it is first read, since only then can its maker know of its exception.
    """

    def __init__(self, branch: Branch, work: Any, **options: Any) -> None:
        self._branch, self._hash = branch, zlib.crc32(f"{branch.tree.call_id}{branch.path}".encode())
        branch.is_unread = True
        super().__init__(work, **options)

    def __hash__(self) -> int:
        return self._hash

    def __await__(self) -> Generator[Any, None, Any]:
        self._note_read()
        return super().__await__()

    def result(self) -> Any:
        self._note_read()
        return super().result()

    def exception(self) -> BaseException | None:
        self._note_read()
        return super().exception()

    def _note_read(self) -> None:
        if self._branch.is_unread:
            self._branch.is_unread, self._branch.read_at = False, self._branch.tree.ticks


def _closed_tree() -> Tree:
    tree = Tree("", None)
    tree.is_closed = True
    return tree


CLOSED = _closed_tree()
"""Stands in for the tree of any run that has stopped."""


class TaskFactory:
    """Makes a loop's tasks through the factory that it had before, if any. The workers on a loop share one."""

    def __init__(self, previous: Callable[..., Any] | None) -> None:
        self._previous = previous
        self._users = 0

    @classmethod
    def install(cls, loop: asyncio.AbstractEventLoop) -> TaskFactory:
        current = loop.get_task_factory()
        factory = current if isinstance(current, cls) else cls(current)
        factory._users += 1
        loop.set_task_factory(factory)
        return factory

    def uninstall(self, loop: asyncio.AbstractEventLoop) -> None:
        self._users -= 1
        if not self._users and loop.get_task_factory() is self:
            loop.set_task_factory(self._previous)

    def __call__(self, loop: asyncio.AbstractEventLoop, work: Any, /, **options: Any) -> asyncio.Task[Any]:
        variables: Context | None = options.get("context")
        if variables is None:
            variables = copy_context()
        parent, ctx = variables.get(current_branch), variables.get(running_context)
        if parent is None and ctx is not None:
            parent = ctx._tree.main
        if parent is None or not asyncio.iscoroutine(work) or getattr(work, "cr_code", None) is _contain.__code__:
            return self._create(loop, work, options)
        if variables.get(current_effect):
            task = self._create(loop, _contain(parent, work), options)
            task.add_done_callback(lambda _: work.close())
            return task
        parent.tasks_made += 1
        tree, path = parent.tree, f"{parent.path}~{parent.tasks_made}"
        if tree.is_closed:  # it gets a tree of its own, only so that it is cancelled if it comes to use `ctx`
            tree = _closed_tree()
        branch = Branch(tree, parent, path, tree.tick(), sys.exception() or parent.handling)
        if self._previous or tree.is_closed:
            task = self._create(loop, _contain(branch, work), options)
        else:
            task = _BranchTask(branch, _contain(branch, work), loop=loop, **options)
        tree.attach(branch, task, work)
        return task

    def _create(self, loop: asyncio.AbstractEventLoop, work: Any, options: dict[str, Any]) -> asyncio.Task[Any]:
        if self._previous:
            task: asyncio.Task[Any] = self._previous(loop, work, **options)
            return task
        return asyncio.Task(work, loop=loop, **options)


async def _contain(branch: Branch, work: Coroutine[Any, Any, _T]) -> _T:
    """Run a task's work as part of the branch, and keep an exit in it from stopping the event loop."""
    current_branch.set(branch)
    try:
        return await work
    except (SystemExit, KeyboardInterrupt) as error:
        raise BranchExit(f"{type(error).__name__}: {error}") from error
    except Exception:
        if not current_effect.get():
            branch.raised = True
        raise
