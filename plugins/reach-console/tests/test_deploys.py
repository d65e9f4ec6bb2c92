"""The console through a deploy: it is restarted before the workers, after them, or not at all."""

import asyncio

import pytest
from reach_console import site

from tests.support.project import until, until_state

SOURCE = """
from pydantic import BaseModel, Field, field_validator

from reach_core import agent, pipeline


class Mail(BaseModel):
    to: str
    {new_field}

    @field_validator("to")
    @classmethod
    def _has_host(cls, to):
        assert "@" in to, "that is no address"
        return to


@agent(retries=0)
def send(mail: Mail) -> dict:
    assert mail.to != "full@example.com"
    return mail.model_dump()


in_code = pipeline("in_code", send)
"""
OLD, NEW = SOURCE.format(new_field=""), SOURCE.format(new_field="dry_run: bool = False")


@pytest.fixture(autouse=True)
def _read_schemas_for_each_request(monkeypatch):
    monkeypatch.setattr(site, "_SCHEMAS_LAST", -1)


async def start_worker(project, source):
    project.app(source, "mail.py")
    worker = project.start("worker")
    await until(lambda: "worker started" in worker.log.read_text())
    return worker


async def start_console_with(source, start_console, project):
    project.app(source, "mail.py")
    console = await start_console(pipelines={"in_toml": ["send"]})
    assert "send" in console.reach.installed  # imported at its start, as by `reach console`
    return console


async def test_a_field_that_is_newer_than_the_console_reaches_the_worker(start_console, sqlite_project):
    console = await start_console_with(OLD, start_console, sqlite_project)
    await start_worker(sqlite_project, NEW)
    mail = {"to": "ann@example.com", "dry_run": True}

    stuck = await console.worker.submit("send", {"to": "full@example.com"})
    await until_state(stuck, "manual_review")
    assert (await console.http.post(f"/api/review/{stuck.id}/retry", json={"payload": mail})).status_code == 204
    assert await stuck.result() == mail

    for agent in ("send", "in_code", "in_toml"):
        submitted = await console.http.post("/api/tasks", json={"agent": agent, "payload": mail})
        assert await console.reach.task(submitted.json()["task_id"]).result() == mail
    assert 'name="value/dry_run"' in (await console.http.get("/start?agent=send")).text


async def test_the_console_uses_its_own_code_whenever_that_has_the_workers_types(start_console, sqlite_project):
    newer_worker = await start_worker(sqlite_project, NEW)
    console = await start_console_with(OLD, start_console, sqlite_project)
    assert 'name="value/dry_run"' in (await console.http.get("/start?agent=send")).text

    newer_worker.terminate()
    await start_worker(sqlite_project, OLD)
    assert 'name="value/dry_run"' not in (await console.http.get("/start?agent=send")).text
    refusal = await console.http.post("/api/tasks", json={"agent": "send", "payload": {"to": "ann"}})
    assert "that is no address" in refusal.json()["error"]


def test_a_key_finds_its_task_after_a_deploy_has_added_a_field(sqlite_project):
    def submit(address, check=0):
        return sqlite_project.run("submit", "send", f'{{"to": "{address}"}}', "--key", "welcome", check=check)

    sqlite_project.app(OLD, "mail.py")
    first = submit("ann@example.com")
    sqlite_project.app(NEW, "mail.py")
    assert submit("ann@example.com").stdout == first.stdout
    assert "another payload" in submit("bo@example.com", check=2).stderr


@pytest.mark.parametrize("key", ["copy_to", "copyTo"])
async def test_an_edit_may_name_a_field_as_it_is_shown_or_by_its_alias(start_console, sqlite_project, key):
    console = await start_console_with(OLD, start_console, sqlite_project)
    await start_worker(sqlite_project, SOURCE.format(new_field='copy_to: str = Field("", alias="copyTo")'))
    stuck = await console.worker.submit("send", {"to": "full@example.com"})
    await until_state(stuck, "manual_review")

    retry, mail = f"/api/review/{stuck.id}/retry", {"to": "ann@example.com"}
    assert (await console.http.post(retry, json={"payload": mail | {"copy": "bo"}})).status_code == 422
    assert (await console.http.post(retry, json={"payload": mail | {key: "bo"}})).status_code == 204
    assert await stuck.result() == mail | {"copy_to": "bo"}


async def test_a_console_that_stops_answers_those_who_wait_for_a_result(console):
    await console.worker.stop_serving()
    task = await console.reach.submit("proofread", "text")
    waiting = asyncio.create_task(console.http.get(f"/api/tasks/{task.id}/result?wait=300"))
    await until(lambda: console.reach._runtime.watcher.oldest_task)
    await console.restart(console.token)
    response = await waiting
    assert response.status_code == 202
    assert response.json()["state"] == "dispatched"
