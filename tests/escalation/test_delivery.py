"""A notice is sent until it is accepted, whatever happens to escalators and workers."""

import asyncio
import json
import signal
from pathlib import Path

import pytest
from reach_console.links import Links

from reach_core import agent
from tests.support.project import until, until_state


@agent(retries=0)
async def fragile() -> None:
    raise RuntimeError("the service is down")


@agent
async def sound() -> str:
    return "done"


async def all_delivered(reach):
    return not await reach.overview.undelivered_notices()


async def test_each_kind_of_broken_escalator_holds_up_nothing_and_loses_nothing(serve, inboxes, caplog):
    troubles = {
        "raises": RuntimeError("refused"),
        "exits": SystemExit(1),
        "cancels": asyncio.CancelledError(),
        "hangs": asyncio.Event(),
        "cannot_start": ConnectionError,
    }
    for label, trouble in troubles.items():
        inboxes[label].trouble = trouble
    async with serve(fragile, sound, to=[*troubles, "main"]) as reach:
        for count in (1, 2):
            await reach.submit(fragile)
            await until(lambda count=count: len(inboxes["main"].accepted) == count)
            assert await reach.run(sound) == "done"
        assert await reach.overview.undelivered_notices() == 2
        for inbox in inboxes.values():
            inbox.trouble = None
        troubles["hangs"].set()
        await until(lambda: all_delivered(reach))
    assert len(inboxes["main"].tried) == 2
    assert all(
        set(inbox.tried) == set(inboxes["main"].tried) and len(inbox.accepted) == 2 for inbox in inboxes.values()
    )
    assert caplog.text.count("escalator='raises' problem='RuntimeError: refused'") == 1


async def test_after_a_restart_it_goes_only_to_those_who_lack_it(serve, inboxes):
    inboxes["down"].trouble = RuntimeError
    async with serve(fragile, to=["main", "down"]) as reach:
        await until_state(await reach.submit(fragile), "manual_review")
    inboxes["down"].trouble = None
    async with serve(sound, to=["main", "down", "added"]) as reach:
        await until(lambda: all_delivered(reach))
    assert len(inboxes["main"].tried) == 1
    assert inboxes["down"].accepted == inboxes["added"].accepted == inboxes["main"].accepted


async def test_removing_a_broken_escalator_releases_its_notices_in_time(serve, inboxes, monkeypatch):
    monkeypatch.setattr("reach_core.builtin.notices.receivers._OWED_FOR", -60)
    inboxes["down"].trouble = RuntimeError
    async with serve(fragile, to=["main", "down"]) as reach:
        await until_state(await reach.submit(fragile), "manual_review")
    async with serve(sound) as reach:
        await until(lambda: all_delivered(reach))
    assert len(inboxes["main"].tried) == 1


async def test_one_worker_delivers_and_another_follows_when_it_leaves(serve, inboxes):
    async with serve(sound, worker={"lease": 1}) as first, serve(fragile, worker={"lease": 1}) as second:
        await second.submit(fragile)
        await until(lambda: inboxes["main"].accepted)
        await first.stop_serving()
        await second.submit(fragile)
        await until(lambda: inboxes["main"].accepted[1:])
    assert len(inboxes["main"].tried) == len(set(inboxes["main"].tried)) == 2


async def test_a_worker_with_escalators_goes_before_one_that_would_only_log(serve, inboxes, caplog):
    async with serve(fragile, to=[]) as older, serve(sound):
        await older.submit(fragile)
        await until(lambda: inboxes["main"].accepted)
    assert "needs a person" not in caplog.text


async def test_workers_with_different_escalators_tell_each_of_them_once(serve, inboxes):
    async with serve(fragile, to=["chat", "both"]) as older, serve(sound, to=["pager", "both"]):
        await until_state(await older.submit(fragile), "manual_review")
        await until(lambda: all_delivered(older))
    assert {label: len(inbox.tried) for label, inbox in inboxes.items()} == {"chat": 1, "both": 1, "pager": 1}


async def test_a_notice_waits_for_a_receiver_whose_worker_is_restarting(serve, inboxes):
    async with serve(fragile, to=["chat"]) as reach:
        async with serve(sound, to=["pager"]):
            await reach.submit(fragile)
            await until(lambda: inboxes["pager"].accepted)
            await until(lambda: all_delivered(reach))
        await reach.submit(fragile)
        await until(lambda: inboxes["chat"].accepted[1:])
    async with serve(sound, to=["pager"]):
        await until(lambda: inboxes["pager"].accepted[1:])
    assert inboxes["pager"].accepted == inboxes["chat"].accepted


async def test_a_flood_past_the_courier_s_window_arrives_once_each(serve, inboxes):
    inboxes["main"].trouble = gate = asyncio.Event()
    async with serve(fragile, console={"public_url": "https://reach.example"}) as reach:
        tasks = await asyncio.gather(*(reach.submit(fragile) for _ in range(1100)))
        await until(lambda: len(inboxes["main"].tried) == 1000)
        gate.set()
        await until(lambda: len(inboxes["main"].accepted) == 1100)
        last = inboxes["main"].accepted[-1]
        assert await Links(reach).verify(last.message_id, last.url.partition("grant=")[2])
    assert sorted(notice.task_id for notice in inboxes["main"].tried) == sorted(task.id for task in tasks)


PLUGIN = """
    import json, pathlib
    from reach_core import Settings, hookimpl

    class ToFile:
        name, Settings = "file", Settings
        def __init__(self, settings): ...
        async def send(self, notice):
            down = pathlib.Path("down").exists()
            with open("refused" if down else "accepted", "a") as file:
                print(json.dumps(notice.id), file=file)
            if down:
                raise OSError("down")

    @hookimpl
    def reach_escalators():
        return [ToFile]
"""


@pytest.fixture
def with_a_file_escalator(project, monkeypatch):
    """As a separate package, which only `reach.toml` names."""
    project.write("site/to_file.py", PLUGIN)
    project.write("site/to_file-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: to-file\nVersion: 1\n")
    project.write("site/to_file-1.dist-info/entry_points.txt", "[reach]\nfile = to_file\n")
    monkeypatch.setenv("PYTHONPATH", str(project.folder / "site"), prepend=":")
    project.app("from reach_core import agent\n@agent(retries=0)\ndef fragile():\n    raise OSError('no')")
    project.configure(escalation={"file": {}}, worker={"lease": 1})
    return project


def ids_in(name):
    return [json.loads(line) for line in Path(name).read_text().splitlines()] if Path(name).exists() else []


async def test_a_killed_worker_s_notice_is_sent_by_the_next_under_the_same_id(with_a_file_escalator):
    project = with_a_file_escalator
    Path("down").touch()
    worker = project.start("worker")
    project.run("submit", "fragile")
    [id, *_] = await until(lambda: ids_in("refused"))
    worker.send_signal(signal.SIGKILL)
    worker.wait()
    Path("down").unlink()
    project.start("worker")
    assert await until(lambda: ids_in("accepted")) == [id]


def test_reach_run_tries_its_notices_before_it_exits(with_a_file_escalator):
    Path("down").touch()
    assert "it is kept" in with_a_file_escalator.run("run", "fragile", check=3).stderr
    [refused] = set(ids_in("refused"))
    Path("down").unlink()
    with_a_file_escalator.run("run", "fragile", check=3)
    assert refused in ids_in("accepted")
    assert len(ids_in("accepted")) == 2
