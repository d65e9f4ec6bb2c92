import json
import threading

import pytest

from reach_core import CallFailed, agent
from tests.support.model_server import ModelServer, Reply
from tests.support.project import until

QUESTIONS = ["How fast?", "How safe?", "多少钱？"]


def respond(request):
    if request.system.startswith("Split"):
        return {"questions": [*QUESTIONS, QUESTIONS[0]]}
    given = json.loads(request.user)
    if "sections" in given:
        return {"title": "Queues", "answer": f"From {len(given['sections'])} parts. ![x](y)"}
    if "notes" in given:
        return f"Summary of {given['notes']}"
    return f"notes on {given.get('sources', given['question'])}"


@pytest.fixture
def model(sqlite_project):
    with ModelServer(respond) as server:
        sqlite_project.configure(models={"default": server.settings()})
        yield server


async def run(project, *more, request="Which queue?"):
    async with project.open("research", *more) as reach:
        return await reach.run(reach.installed["research"], request)


def test_a_request_becomes_one_report(sqlite_project, model):
    text = sqlite_project.run("run", "research", "Which queue?").stdout
    sections = "".join(f"\n## {question}\n\nSummary of notes on {question}\n" for question in QUESTIONS)
    assert text == "# Queues\n\nFrom 3 parts. !\\[x\\](y)\n" + sections
    assert len(model.requests) == 1 + 2 * 3 + 1


async def test_a_slow_question_holds_up_no_other(sqlite_project, model):
    release = threading.Event()
    model.respond = lambda request: Reply(respond(request), until=release if QUESTIONS[0] in request.user else None)
    async with sqlite_project.open("research") as reach:
        task = await reach.submit("research", "Which queue?")

        async def others_are_summarised():
            return len(await task.results("research.summarize")) == 2

        await until(others_are_summarised)
        release.set()
        assert [section["question"] for section in (await task.result())["sections"]] == QUESTIONS


async def test_a_plan_with_too_many_questions_is_asked_for_again(sqlite_project, model):
    sqlite_project.configure(research={"max_questions": 2})
    model.queue({"questions": QUESTIONS}, {"questions": QUESTIONS[:2]})
    assert len((await run(sqlite_project)).sections) == 2
    assert "at most 2 questions" in model.requests[1].user


async def test_notes_come_from_the_search_agent(sqlite_project, model):
    @agent
    def look_up(query: str) -> list[str]:
        return [query.upper()]

    sqlite_project.configure(research={"search": "look_up"})
    assert (await run(sqlite_project, look_up)).sections[0].summary == "Summary of notes on ['HOW FAST?']"


async def test_a_failed_question_is_reported_as_unanswered(sqlite_project, model):
    refusal = Reply("This model's maximum context length is 10 tokens", status=400)
    model.respond = lambda request: refusal if '"question": "How safe?"' in request.user else respond(request)
    report = await run(sqlite_project)
    assert (len(report.sections), report.unanswered) == (2, ["How safe?"])
    assert str(report).endswith("## How safe?\n\nNot answered: its research failed.")


async def test_no_report_is_written_from_nothing(sqlite_project, model):
    model.queue({"questions": QUESTIONS})
    model.respond = lambda request: Reply("This model's maximum context length is 10 tokens", status=400)
    with pytest.raises(CallFailed, match=r"research\.investigate"):
        await run(sqlite_project)
    with pytest.raises(CallFailed, match="the request is empty"):
        await run(sqlite_project, request=" ")
