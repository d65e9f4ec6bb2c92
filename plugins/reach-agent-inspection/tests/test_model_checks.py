import json

import pytest
from reach_agent_inspection.plugin import reach_agents
from reach_agent_inspection.prompts import PROMPTS

from reach_core import Config, ConfigError
from tests.support.model_server import ModelServer, Reply

BODY = "It has been so for all users of the app since Monday."


async def inspect(project, respond, tickets, **settings):
    with ModelServer(respond) as server:
        project.configure(models={"default": server.settings()}, inspection=settings)
        async with project.open("inspect") as reach:
            return await reach.run(reach.installed["inspect"], tickets), server.requests


async def test_each_check_asks_with_its_own_prompt(sqlite_project):
    def respond(request):
        return {"passed": not request.system.startswith("Be kind."), "reason": "It blames a colleague."}

    settings = {"model_checks": ["title", "body", "tone"], "prompts": {"tone": "Be kind."}}
    report, requests = await inspect(sqlite_project, respond, [{"title": "Login fails", "body": BODY}], **settings)
    assert {request.system.split("\n")[0] for request in requests} == {PROMPTS["title"], PROMPTS["body"], "Be kind."}
    [ticket] = report.tickets
    assert ticket.checks["model.title"] == ticket.checks["model.body"] == "passed"
    assert [finding.message for finding in ticket.findings["model.tone"]] == ["It blames a colleague."]


async def test_what_a_model_finds_sensitive_stays_out_of_the_report(sqlite_project):
    def respond(request):
        if request.system.startswith(PROMPTS["sensitive"]):
            return {"disclosed": ["personal data"] if "Dana" in request.user else []}
        return {"passed": False, "reason": f"Unclear: {request.user}"}

    tickets = [{"title": "Dana earns 90,000", "body": BODY}, {"title": "Login fails", "body": "password: Xy7-secret"}]
    report, requests = await inspect(sqlite_project, respond, tickets, model_checks=["sensitive", "title"])
    first, second = report.tickets
    assert (first.checks["sensitive"], first.checks["model.sensitive"]) == ("passed", "flagged")
    assert first.findings["model.sensitive"][0].message == "discloses: personal data"
    assert "Dana" not in report.model_dump_json()
    assert second.title == "Login fails"
    assert not any("Xy7" in request.user for request in requests)


async def test_a_ticket_that_the_model_cannot_judge_is_unchecked_and_the_others_stand(sqlite_project):
    def respond(request):
        return Reply("no", finish="refusal") if "Login" in request.user else {"disclosed": []}

    tickets = [
        {"title": "Login fails", "body": BODY},
        {"title": "打印机无法连接", "body": "从周一开始，三楼所有电脑都找不到打印机。"},
    ]
    report, _ = await inspect(sqlite_project, respond, tickets, model_checks=["sensitive"])
    assert [(each.status, each.title) for each in report.tickets] == [
        ("unchecked", "[hidden]"),
        ("passed", "打印机无法连接"),
    ]


async def test_a_model_judges_the_nearest_tickets_also_those_in_the_history(sqlite_project):
    def respond(request):
        earlier = json.loads(request.user)["earlier"]
        return {"duplicates": [int(number) for number, each in earlier.items() if "Login" in each["title"]]}

    settings = {"model_checks": ["similar"], "history": "history.db"}
    monday = [{"id": "A", "title": "Login fails", "body": "The app rejects password: Xy7-secret"}]
    report, requests = await inspect(sqlite_project, respond, monday, **settings)
    assert (report.tickets[0].checks["model.similar"], requests) == ("passed", [])

    tuesday = [
        {"id": "B", "title": "Printer jams", "body": "The printer tray jams with password: Zq9-secret"},
        {"id": "C", "title": "Cannot sign in", "body": "The app on the printer shows an error."},
    ]
    report, requests = await inspect(sqlite_project, respond, tuesday, **settings)
    last = report.tickets[1]
    assert {each.id for each in last.nearest} == {"A", "B"}
    assert (last.checks["similar"], last.findings["model.similar"][0].message) == ("passed", "duplicates A")
    assert not any("-secret" in request.user for request in requests)


async def test_a_model_cannot_name_a_ticket_outside_the_shortlist(sqlite_project):
    answers = iter([[2], [1]])
    tickets = [{"title": "Login fails", "body": BODY}] * 2
    report, requests = await inspect(
        sqlite_project, lambda request: {"duplicates": next(answers)}, tickets, model_checks=["similar"]
    )
    assert "there is no earlier ticket 2" in requests[1].user
    assert [each.similar_to for each in report.tickets[1].findings["model.similar"]] == ["#1"]


def test_a_model_check_without_a_prompt_is_a_configuration_error():
    with pytest.raises(ConfigError, match=r"'tone' has no prompt.*\[inspection\.prompts\]"):
        reach_agents(Config(inspection={"model_checks": ["tone"]}))
