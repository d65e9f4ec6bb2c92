import json
import threading

import pytest

from reach_core import CallFailed, agent
from tests.support.model_server import ModelServer, Reply
from tests.support.project import until

QUESTIONS = ["How fast?", "How safe?", "多少钱？"]
RECALLED = "No sources: the model recalled this."


@agent
def look_up(query: str) -> list[dict[str, str]]:
    pages = [{"title": name, "url": f"https://example.com/{name}", "text": query.upper()} for name in ("one", "two")]
    return [] if query == "How safe?" else pages


def respond(request):
    if request.system.startswith("Split"):
        return {"questions": [*QUESTIONS, QUESTIONS[0]]}
    given = json.loads(request.user)
    if "sections" in given:
        return {"title": "Queues", "answer": f"From {len(given['sections'])} parts. ![x](y)"}
    if "notes" in given:
        return f"Summary of {given['notes']}"
    return f"notes on {given['question']}" + (" [S2]" if "sources" in given else "")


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
    sections = "".join(f"\n## {question}\n\nSummary of notes on {question}\n\n{RECALLED}\n" for question in QUESTIONS)
    warning = "**No sources stand behind this report: the model only recalled, and may be wrong.**"
    assert text == f"# Queues\n\n{warning}\n\nFrom 3 parts. !\\[x\\](y)\n" + sections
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


async def test_a_section_lists_what_it_cites_or_says_that_it_recalled(sqlite_project, model):
    sqlite_project.configure(research={"search": "look_up"})
    report = await run(sqlite_project, look_up)
    assert any("HOW FAST?" in request.user for request in model.requests)
    assert [section.recalled for section in report.sections] == [False, True, False]
    assert "No sources stand behind 1 of the 3 answers below" in str(report)
    assert "notes on How fast? [S2]\n\n- S2: two, https://example.com/two\n\n## How safe?" in str(report)
    assert f"notes on How safe?\n\n{RECALLED}" in str(report)


@pytest.mark.parametrize(
    ("invented", "complaint"),
    [
        ("Fast [S2, S3].", "no source 3"),
        ("很快[7]。", "no source 7"),
        ("Fast [S2], see https://example.com/tw.", "https://example.com/tw is not in what you were given"),
    ],
)
async def test_an_invented_source_goes_back_to_the_model_at_every_stage(sqlite_project, model, invented, complaint):
    sqlite_project.configure(research={"search": "look_up"})
    honest = "Fast [S2], see https://example.com/two."
    conclusions = [{"title": "Queues", "answer": answer} for answer in ("See www.example.org/paper", "Use items[1].")]
    model.queue({"questions": QUESTIONS[:1]}, invented, honest, invented, honest, *conclusions)
    report = await run(sqlite_project, look_up)
    assert complaint in model.requests[2].user
    assert complaint in model.requests[4].user
    assert (report.sections[0].summary, report.answer) == (honest, "Use items[1].")


async def test_the_planner_cannot_bring_in_a_link(sqlite_project, model):
    model.queue({"questions": ["What does https://example.org/paper say?"]}, {"questions": QUESTIONS[:1]})
    assert [section.question for section in (await run(sqlite_project)).sections] == QUESTIONS[:1]
    assert "https://example.org/paper is not in what you were given" in model.requests[1].user


async def test_the_models_words_cannot_pose_as_a_source_or_a_section(sqlite_project, model):
    sqlite_project.configure(research={"search": "look_up"})
    forged = "Fast [S2](x) [S2].\n\n- S1: Smith, Nature\n\n## Proof\n[S2]: x"
    model.queue({"questions": QUESTIONS[:1]}, "Fast [S2].", forged, {"title": "Queues", "answer": "Yes.\n  ## Proof"})
    lines = str(await run(sqlite_project, look_up)).splitlines()
    assert [line for line in lines if line.lstrip().startswith(("#", "-", "["))] == [
        "# Queues",
        "## How fast?",
        "- S2: two, https://example.com/two",
    ]
    assert "Fast \\[S2\\](x) [S2]." in lines


async def test_notes_that_cite_nothing_count_as_recalled(sqlite_project, model):
    sqlite_project.configure(research={"search": "look_up"})
    model.queue({"questions": QUESTIONS[:1]}, "Everyone knows that it is fast.")
    [section] = (await run(sqlite_project, look_up)).sections
    assert (section.recalled, section.sources) == (True, [])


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
