"""What must be true after a fault run, checked against the agents' own notes and behind the store's back."""

import json
from collections import Counter, defaultdict
from contextlib import contextmanager
from itertools import pairwise

import redis

from reach_core import State
from reach_core.protocol.states import ENDED, ENGINE, MOVES
from tests.faults import submitter, trees
from tests.support.sqlite import open_sqlite


def read_ledger(folder):
    return [json.loads(line) for path in folder.glob("ledger-*.jsonl") for line in path.read_text().splitlines()]


async def audit(client, folder, seed, count):
    """Return the broken promises, each with its cases, and every call."""
    ids, ledger = submitter.accepted(folder), read_ledger(folder)
    problems, calls, stamps = defaultdict(list), [], defaultdict(set)
    listed = [status.task_id for status in await client.tasks(limit=2 * count)]
    finished = await client.overview.finished_tasks()
    if len(ids) != count or sorted(listed) != sorted(ids) or sum(finished.values()) != count:
        problems["one outcome each"].append(f"{len(ids)} accepted, {len(listed)} stored, outcomes {finished}")
    for number, id in enumerate(ids):
        task, tree = client.task(id, trees.branch), submitter.tree(seed, number)
        trace = await task.trace()
        calls += trace.calls
        if trace.state is not State.COMPLETED:
            problems["completed"].append((id, (await task.status()).reason))
            continue
        result = await task.result()
        if (result.total, len(trace.calls)) != (trees.expected_total(tree), trees.expected_calls(tree)):
            problems["the right value, from the right calls"].append(id)
        stored = [result, *await task.results(trees.leaf), *await task.results(trees.blocking)]
        for path, stamp in (pair for each in stored for pair in each.stamps.items()):
            stamps[path].add(stamp)
    problems["moves in the table"] = [call.message_id for call in calls if not follows_the_table(call)]
    problems["nothing recorded ran again"] = [*_second_stamps(ledger, stamps), *_unclaimed_starts(ledger, calls)]
    return {promise: cases for promise, cases in problems.items() if cases}, calls


def follows_the_table(call):
    """Whether the call has ended, by moves of the table only, with an operator's name on those that need one."""
    for before, after in pairwise(call.history):
        rule = MOVES.get((before.state, after.state))
        if not rule or not (rule[0] == ENGINE or after.by):
            return False
    return call.history[0].state is State.CREATED and call.history[-1].state is call.state and call.state in ENDED


def _second_stamps(ledger, stamps):
    """Work that was stored or seen with two stamps, or was done again by an attempt after the one that recorded it."""
    made = defaultdict(dict)
    for line in ledger:
        for path, stamp in line.get("stamps", {}).items():
            stamps[path].add(stamp)
        if line["event"] == "made":
            made[line["path"]][line["stamp"]] = line["attempt"]
    for path, (stamp, *others) in stamps.items():
        if others or made[path][stamp] < max(made[path].values()):
            yield path


def _unclaimed_starts(ledger, calls):
    """Calls whose function started more often than their history says that they were claimed."""
    starts = Counter(line["call"] for line in ledger if line["event"] == "start")
    claims = {call.message_id: sum(move.state is State.PROCESSING for move in call.history) for call in calls}
    return [id for id, count in starts.items() if count > claims.get(id, 0)]


def queued(project):
    """Ready entries, pending entries and timers. On Redis also the streams, with which their consumers go."""
    if not project.settings["storage"].startswith("redis"):
        return _rows(project, "SELECT key FROM items")
    with _admin(project) as (admin, prefix):
        return admin.keys(f"{prefix}:queue:*") + admin.keys(f"{prefix}:places") + admin.keys(f"{prefix}:delayed")


def owners(project):
    """The holders of leases."""
    if not project.settings["storage"].startswith("redis"):
        return _rows(project, "SELECT owner FROM owners")
    with _admin(project) as (admin, prefix):
        return admin.zrange(f"{prefix}:leases", 0, -1)


def _rows(project, query):
    path = project.folder / ".reach" / f"{project.settings.get('namespace', 'reach')}.db"
    with open_sqlite(path) as database:
        return database.execute(query).fetchall()


@contextmanager
def _admin(project):
    with redis.Redis.from_url(project.settings["storage"], protocol=2) as admin:
        yield admin, "{" + project.settings.get("namespace", "reach") + "}:"
