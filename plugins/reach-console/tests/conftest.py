"""A console over a small project, clients for it, and a real browser."""

import asyncio
import fcntl
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import AsyncExitStack
from pathlib import Path

import httpx2
import pytest
from playwright.async_api import async_playwright, expect
from pydantic import BaseModel
from reach_console.app import Server, create_app
from reach_console.links import Links
from reach_console.settings import ConsoleSettings

from reach_core import Context, Failure, agent
from tests.support.project import until, until_state
from tests.support.redis_server import from_conda_forge

expect.set_options(timeout=30_000)


def pytest_configure(config):
    config.addinivalue_line("markers", "browser: drives a real browser")


def pytest_itemcollected(item):
    if "launch" in item.fixturenames:
        item.add_marker("browser")
        item.add_marker(pytest.mark.timeout(600))  # the first may have to install the browser


class Order(BaseModel):
    id: int
    note: str


def shop(runs):
    """An order whose note begins with "bad" goes to review, and one whose note is "fatal" fails."""

    @agent(retries=0)
    async def check(order: Order) -> Order:
        runs[order.id] += 1
        if order.note == "fatal":
            raise Failure("this order can never ship")
        if order.note.startswith("bad"):
            raise RuntimeError(f"cannot read {order.note[:100]}")
        return order

    @agent
    async def batch(ctx: Context, orders: list[Order]) -> list[Order]:
        return await ctx.gather(*(ctx.call(check, order) for order in orders))

    @agent(retries=0)
    async def proofread(text: str) -> str:
        if "bad" in text:
            raise RuntimeError("cannot read it")
        return text

    @agent
    async def approve(ctx: Context, question: str) -> bool:
        return await ctx.ask(question, output=bool)

    @agent(max_tokens_per_task=10)
    async def chat(ctx: Context, prompts: list[str]) -> list[str]:
        return [await ctx.complete("Be brief.", prompt) for prompt in prompts]

    return [check, batch, proofread, approve, chat]


class Console:
    """Serves on a real socket from the test's loop, beside a worker for `shop`."""

    token = "the-token-of-these-tests"

    def __init__(self, project, stack):
        self.runs = Counter()
        self._project = project
        self._stack = stack

    async def start(self, *agents, **settings):
        self._project.configure(**settings)
        self.worker = await self._stack.enter_async_context(self._project.open(*shop(self.runs), *agents))
        self.reach = await self._stack.enter_async_context(self._project.open())
        self.port = 0
        self._stack.push_async_callback(self._stop)
        await self._serve()
        self.http = self.client(Authorization=f"Bearer {self.token}")
        return self

    def serving(self, *agents):
        """Another worker, for `async with`."""
        return self._project.open(*agents)

    async def restart(self, token):
        await self._stop()
        self.token = token
        await self._serve()

    async def _serve(self):
        listener = socket.create_server(("127.0.0.1", self.port))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        app = create_app(self.reach, self.reach.config.section("console", ConsoleSettings), self.token)
        self._server = Server(app)
        self._serving = asyncio.create_task(self._server.serve([listener]))
        await until(lambda: self._server.started)

    async def _stop(self):
        self._server.should_exit = True
        await self._serving

    async def visit(self, page, path):
        """Open a page in a browser, signed in."""
        await page.goto(f"{self.url}{path}{'&' if '?' in path else '?'}token={self.token}")

    def client(self, **headers):
        client = httpx2.AsyncClient(
            base_url=self.url, headers=headers, follow_redirects=True, trust_env=False, timeout=60, verify=False
        )
        self._stack.push_async_callback(client.aclose)
        return client

    async def stuck(self, note="bad", id=3):
        """Return a task whose third order waits in review, and that call's id."""
        orders = [{"id": 1, "note": "a"}, {"id": 2, "note": "b"}, {"id": id, "note": note}]
        task = await self.reach.submit("batch", orders)

        async def settled():
            calls = (await task.trace()).calls[1:]
            return [call.state for call in calls] == ["completed", "completed", "manual_review"] and calls[2].message_id

        return task, await until(settled)

    async def parked(self, name, payload):
        task = await self.reach.submit(name, payload)
        await until_state(task, "manual_review")
        return task

    async def link(self, message_id, **options):
        return f"/review/{message_id}?grant={await Links(self.reach).sign(message_id, **options)}"

    @staticmethod
    def form_key(page):
        return re.search(r'name="form_key" value="(\w+)"', page.text)[1]


@pytest.fixture
async def start_console(sqlite_project):
    async with AsyncExitStack() as stack:
        yield Console(sqlite_project, stack).start


@pytest.fixture
async def console(start_console):
    return await start_console()


@pytest.fixture
async def start_on_each_store(project):
    async with AsyncExitStack() as stack:
        yield Console(project, stack).start


@pytest.fixture
async def console_on_each_store(start_on_each_store):
    return await start_on_each_store()


@pytest.fixture(scope="session")
def chromium():
    """`$CHROMIUM`, else the one on the PATH, else a new one. `None` is the one that Playwright installs."""

    def find():
        names = ["chromium-headless-shell", "chromium", "chromium-browser"]  # the first takes half the CPU time
        return os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, names)), None)

    with Path(tempfile.gettempdir(), f"reach-chromium-{os.getuid()}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not find() and os.geteuid() == 0 and shutil.which("apt-get"):
            apt = ["apt-get", "-o", "DPkg::Lock::Timeout=300", "--quiet", "--yes"]
            for arguments in (["update"], ["install", "--no-install-recommends", "chromium-headless-shell"]):
                subprocess.run(apt + arguments, check=True, env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"})
        elif not find():
            subprocess.run([sys.executable, "-m", "playwright", "install", "chromium"], check=True)
    return find()


@pytest.fixture
def launch(request):
    """Starts Chromium, unless `$FIREFOX` names a Firefox: a binary, or `conda-forge:PACKAGE`."""
    if firefox := os.environ.get("FIREFOX"):
        env = dict(os.environ)
        if firefox.startswith("conda-forge:"):  # that package needs these libraries, and does not declare them
            firefox = from_conda_forge(firefox.removeprefix("conda-forge:"), "gtk3", "alsa-lib")
            env["LD_LIBRARY_PATH"] = str(Path(firefox).parents[1] / "lib")
        options = {"executable_path": firefox, "env": env, "firefox_user_prefs": {"network.dns.disabled": True}}
        return lambda playwright: playwright.firefox.launch(channel="moz-firefox", **options)
    chromium = request.getfixturevalue("chromium")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    return lambda playwright: playwright.chromium.launch(executable_path=chromium, args=[*quiet, "--disable-gpu"])


@pytest.fixture
async def page(launch):
    """A tab. An error in a script, or anything that the content security policy blocks, fails the test."""
    async with async_playwright() as playwright:
        browser = await launch(playwright)
        context = await browser.new_context(ignore_https_errors=True)  # a test's proxy has a certificate of its own
        page, problems = await context.new_page(), []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda line: "Content Security Policy" in line.text and problems.append(line.text))
        yield page
        await browser.close()
    assert not problems
