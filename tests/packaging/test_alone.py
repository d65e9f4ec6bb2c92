"""The core does a job alone, and each plugin does its own with only the core."""

import asyncio
import re
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx2
import pytest

from tests.support.distributions import PLUGINS, SAMPLE
from tests.support.model_server import ModelServer
from tests.support.project import until
from tests.support.redis_server import free_port


def test_the_core_runs_two_agents_on_sqlite(clean):
    clean.install("reach-core")
    assert clean.plugins() == {"reach-core"}
    assert clean.run("run", "count", "one two three").stdout == "3\n"
    [task] = clean.json("tasks")
    assert [call["agent"] for call in clean.json("trace", task["task_id"])["calls"]] == ["count", "split"]
    assert (clean.folder / ".reach" / "reach.db").exists()


TABLES_SCRIPT = """
from pathlib import Path
from reach_tables import read_date, read_tables, write_table

Path("in.xls").write_text("<table><tr><th>due<tr><td>03/févr./27</table>", encoding="cp1252")
[page] = read_tables(Path("in.xls"), is_header=any)
write_table(Path("out.xlsx"), page.header, [row.cells for row in page.rows])
[sheet] = read_tables(Path("out.xlsx"), is_header=any)
print(read_date(sheet.rows[0].cell(0), day_first=True))
"""


def test_the_library_of_tables_needs_not_even_the_core(clean):
    clean.install("reach-tables")
    assert not (clean.bin / "reach").exists()
    command = [clean.bin / "python", clean.write("script.py", TABLES_SCRIPT)]
    assert subprocess.check_output(command, cwd=clean.folder, text=True) == "2027-02-03 00:00:00\n"


@pytest.mark.long
@pytest.mark.parametrize("plugin", PLUGINS, ids=str)
def test_a_plugin_does_its_job(plugin, clean, request):
    clean.install(str(plugin))
    assert clean.plugins() - {"reach-core", str(plugin)} == ({"reach-insights"} if "console" in str(plugin) else set())
    globals()[plugin.package.replace("reach_", "use_")](clean, request)


def use_redis(clean, request):
    clean.configure(storage=request.getfixturevalue("redis_server").url)
    assert clean.run("run", "count", "one two").stdout == "2\n"
    assert not (clean.folder / ".reach").exists()


def use_schedule(clean, request):
    nightly = {"agent": "count", "payload": "one", "cron": "0 2 * * *", "timezone": "Asia/Shanghai"}
    clean.configure(schedules={"nightly": nightly})
    clean.run("run", "count", "one")
    [status] = clean.json("schedules")
    assert status["next_at"].endswith("T02:00:00+08:00")


def use_mcp(clean, request):
    clean.configure(mcp={"own": {"command": [str(clean.bin / "reach"), "mcp", "--agent", "count"]}})
    assert clean.json("run", "own.count", '{"text": "one two"}') == {"result": 2}


SDK_STAND_IN = """
import httpx2
from reach_core import agent

@agent(max_tokens_per_task=20)
def ask_thrice(url: str) -> None:
    body = {"model": "scripted", "messages": [{"role": "user", "content": "Hello"}]}
    for _ in range(3):
        httpx2.post(f"{url}/v1/chat/completions", json=body, headers={"x-stainless-lang": "python"})
"""


def use_capture(clean, request):
    """No SDK is installed, so the agent sends what one would."""
    clean.app(SDK_STAND_IN, "script.py")
    with ModelServer() as server:
        clean.run("run", "ask_thrice", server.url, check=3)
    assert len(server.requests) == 2
    assert "used 30 tokens" in clean.json("review", "list")[0]["reason"]


def use_batch(clean, request):
    clean.write("in.csv", "text\none two\nthree\n")
    assert clean.json("batch", "run", "count", "in.csv", "--name", "words")["completed"] == 2
    clean.run("batch", "export", "words", "--output", "out.xlsx")
    assert (clean.folder / "out.xlsx").read_bytes().startswith(b"PK")


def use_eval(clean, request):
    clean.run("run", "count", "one two")
    report = clean.json("eval", "count", "--html", "page.html")
    assert [(case["before"], case["after"]) for case in report["cases"]] == [(2, 2)]
    assert "one two" in (clean.folder / "page.html").read_text(encoding="utf-8")


PYDANTIC_AI_APP = """
from pydantic_ai import Agent
from pydantic_ai.models.test import TestModel
from reach_pydantic_ai import durable

support = durable(Agent(TestModel(custom_output_text="Hello")), name="support")
"""


def use_pydantic_ai(clean, request):
    request.getfixturevalue("monkeypatch").setenv("DO_NOT_TRACK", "1")  # or Pydantic AI asks PyPI for updates
    clean.app(PYDANTIC_AI_APP, "desk.py")
    assert clean.run("run", "support", "Hi").stdout == "Hello\n"


def use_gateway(clean, request):
    clean.write("old.py", "def shout(text):\n    return text.upper()")
    tables = {"shout": {"function": "old.py:shout"}, "swap": {"command": ["tr", "A", "O"]}}
    clean.configure(gateway=tables, pipelines={"both": ["shout", "swap"]})
    assert clean.run("run", "both", "cat").stdout == "COT\n"


def use_openai(clean, request, adapter="openai"):
    with ModelServer(lambda request: f"{request.user} in {request.protocol}") as server:
        clean.configure(models={"default": server.settings(adapter)})
        assert clean.run("run", "ask", "Hello").stdout == f"Hello in {adapter}\n"


def use_anthropic(clean, request):
    use_openai(clean, request, "anthropic")


def use_webhook(clean, request):
    with receiving() as (url, received):
        clean.configure(escalation={"webhook": {"url": url}})
        clean.run("run", "count", " ", check=1)
    assert b"no words" in received


def use_otel(clean, request):
    with receiving() as (url, received):
        clean.configure(otel={"endpoint": url})
        clean.run("run", "count", "one")
    assert b"invoke_agent split" in received


def use_prometheus(clean, request):
    clean.configure(prometheus={"port": (port := free_port())})
    clean.start("worker")
    clean.run("result", clean.json("submit", "count", "one")["task_id"], "--wait", 60)
    asyncio.run(until(lambda: 'agent="split"' in httpx2.get(f"http://127.0.0.1:{port}/metrics", trust_env=False).text))


def use_insights(clean, request):
    clean.run("run", "count", "one")
    assert "split" in clean.run("stats").stdout
    clean.run("doctor")


def use_console(clean, request):
    clean.configure(console={"token": (token := "the-token-of-this-test")})
    clean.run("run", "count", "one")
    console = clean.start("console", "--port", 0)
    url = asyncio.run(until(lambda: re.search(r"http://[\d.:]+", console.log.read_text()), within=120))[0]
    with httpx2.Client(base_url=url, headers={"Authorization": f"Bearer {token}"}, trust_env=False, timeout=60) as web:
        page = web.get("/tasks").raise_for_status().text
        assert "count" in page
        web.get(re.search(r'href="([^"]+\.css[^"]*)"', page)[1]).raise_for_status()


def use_scaffold(clean, request):
    clean.run("new", "agent", "words")
    clean.install("./reach-agent-words")
    clean.configure(pipelines={"both": ["words", "count"]})
    assert clean.run("run", "both", "small agents").stdout == "4\n"


def use_agent_inspection(clean, request):
    assert clean.json("run", "inspect", "--file", SAMPLE)["summary"]["flagged"] > 0


def use_agent_research(clean, request):
    replies = [{"questions": ["Why?"]}, "Notes.", "A summary.", {"title": "Queues", "answer": "Because."}]
    assert "A summary." in run_scripted(clean, "research", f"ScriptedModel(*{replies})")


def use_agent_minutes(clean, request):
    clean.write("docs/backups.md", "A restore takes an hour.")
    topic = {"title": "Restore", "discussion": "A restore takes long.", "quote": "Some text", "decisions": []}
    meeting = {"title": "Ops", "date": None, "attendees": [], "topics": [topic]}
    report = {"summary": "We move.", "background": [{"text": "An hour.", "passage": 1}]}
    model = f"ScriptedModel({report}).when('structure', {meeting}).when('action items', {{'actions': []}})"
    assert "backups.md" in run_scripted(clean, "minutes", model, minutes={"documents": "docs"})


def run_scripted(clean, agent, model, **settings):
    """With no adapter installed, the only model is the core's scripted one."""
    script = f"""
        import asyncio
        from reach_core.testing import Sandbox, ScriptedModel

        async def main():
            async with Sandbox({agent!r}, model={model}, **{settings}) as reach:
                print(await reach.run({agent!r}, "Some text."))

        asyncio.run(main())
    """
    return subprocess.check_output([clean.bin / "python", clean.write("script.py", script)], text=True)


@contextmanager
def receiving():
    """Gives a URL, and the bytes that have been posted to it."""
    received = bytearray()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.extend(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", received
        server.shutdown()
