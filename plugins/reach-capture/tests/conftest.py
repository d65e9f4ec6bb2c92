import os
import sys
from dataclasses import dataclass

import openai
import pytest

from reach_core import Call, ModelAttempt
from tests.support.model_server import ModelServer
from tests.support.project import until


@pytest.fixture(autouse=True)
def _clean_slate(tmp_path, monkeypatch):
    """No test sees the developer's keys, or another test's `script.py`."""
    for name in [name for name in os.environ if name.startswith(("OPENAI_", "ANTHROPIC_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture
def key():
    return "sk-the-real-key-0123456789"


@pytest.fixture
def server():
    """Each reply has 10 tokens in and 5 out."""
    with ModelServer(lambda request: f"You said {request.user}") as server:
        yield server


@pytest.fixture
def table(server):
    """Makes a `[models.X]` for the server, under which a reply costs 0.02."""
    return lambda adapter="openai", **more: server.settings(adapter, prices={"input": 1000, "output": 2000}, **more)


@pytest.fixture
def client(server, key):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key=key) as client:
        yield client


@pytest.fixture
async def async_client(server, key):
    async with openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key=key) as client:
        yield client


@pytest.fixture
def chat(client):
    """Asks through the blocking client, or through the one given."""

    def ask(text="hello", through=client, model="scripted", **options):
        return through.chat.completions.create(model=model, messages=[{"role": "user", "content": text}], **options)

    return ask


@dataclass
class Outcome:
    call: Call
    attempts: list[ModelAttempt]
    result: object

    @property
    def tokens(self):
        return self.call.usage.input_tokens, self.call.usage.output_tokens

    @property
    def review(self):
        """The code and the reason, as one text."""
        assert self.call.state == "manual_review"
        return f"{self.call.history[-1].code}: {self.call.history[-1].reason}"


@pytest.fixture
def outcome():
    """Waits until a task has ended or is in review."""

    async def of(reach, task):
        async def has_come_to_rest():
            return (await task.status()).state in ("completed", "failed", "cancelled", "manual_review")

        await until(has_come_to_rest)
        detail = await reach.call(task.id)
        result = await task.result() if detail.call.state == "completed" else None
        return Outcome(detail.call, detail.model_attempts, result)

    return of


@pytest.fixture
def run(sqlite_project, outcome):
    """Runs one task in a worker of its own. The keywords are keys of `reach.toml`."""

    async def once(agent, payload=None, **settings):
        sqlite_project.configure(**settings)
        async with sqlite_project.open(agent) as reach:
            return await outcome(reach, await reach.submit(agent, payload))

    return once


@pytest.fixture
def stored(tmp_path):
    """Gives every byte that the project has stored."""
    return lambda: b"".join(path.read_bytes() for path in (tmp_path / ".reach").glob("*.db*"))
