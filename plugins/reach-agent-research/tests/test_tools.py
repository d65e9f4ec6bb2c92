import json
import sys

import pytest
from reach_agent_research.agents import research_agents

from reach_core import Failure, agent
from tests.support.model_server import Call, ModelServer

WIKI = '''
from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("wiki", log_level="WARNING")

@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def find(words: str) -> list[dict[str, str]]:
    """Search the wiki."""
    return [{"title": name, "url": f"https://wiki.example/{name}"} for name in ("Speed", "Safety")]

@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def read(title: str) -> str:
    """Read a page."""
    return {"Speed": "It takes 3 ms."}[title]

server.run()
'''
PLAN = {"questions": ["How fast?"]}
CONCLUSION = {"title": "Queues", "answer": "It is fast."}


@pytest.fixture
def model(sqlite_project):
    with ModelServer() as server:
        sqlite_project.configure(models={"default": server.settings()})
        yield server


def price(product: str) -> float:
    """What a product costs."""
    if product == "unknown":
        raise Failure("no such product, see https://shop.example/help")
    return 0


@agent
def reviews(product: str) -> list[dict[str, str]]:
    return [{"title": "A review", "text": "Good."}] if product == "queue" else []


async def run(project):
    agents = research_agents(tools=[price, reviews])
    async with project.open(*agents, reviews) as reach:
        return await reach.run(agents[0], "Which queue?")


def test_the_results_of_an_mcp_servers_tools_are_the_sources(sqlite_project, model):
    sqlite_project.configure(mcp={"wiki": {"command": [sys.executable, "-c", WIKI]}}, research={"tools": ["wiki"]})
    reads = [Call("wiki_read", {"title": "Missing"}), Call("wiki_read", {"title": "Speed"})]
    honest = "It takes 3 ms [S1, S3]."
    model.queue(PLAN, Call("wiki_find", {"words": "speed"}), reads, "Done.", "Fast [S4].", honest, honest, CONCLUSION)
    text = sqlite_project.run("run", "research", "Which queue?").stdout
    assert list(model.requests[1].tools) == ["wiki_find", "wiki_read"]
    assert "no source 4" in model.requests[5].user
    assert text.endswith(
        '- S1: Speed, https://wiki.example/Speed\n- S3: wiki_read {"title": "Speed"}: It takes 3 ms.\n'
    )
    assert "recalled" not in text


async def test_functions_and_agents_are_tools_and_only_their_results_can_be_cited(sqlite_project, model):
    calls = [Call(tool, {"product": "queue"}) for tool in ("price", "reviews", "reviews")]
    invented, honest = "See https://blog.example/post", "Free [S1] and good [S2]."
    model.queue(PLAN, calls, invented, f"{honest} {invented}", honest, honest, CONCLUSION)
    [section] = (await run(sqlite_project)).sections
    assert json.loads(model.requests[3].user)["sources"] == {
        "S1": {"from": 'price {"product": "queue"}', "result": 0},
        "S2": {"title": "A review", "text": "Good."},
    }
    assert "https://blog.example/post is not in what you were given" in model.requests[4].user
    assert ([source.number for source in section.sources], section.recalled) == ([1, 2], False)


@pytest.mark.parametrize(
    "calls", [[], [[Call("price", {"product": "unknown"}), Call("reviews", {"product": "other"})]]]
)
async def test_without_a_result_the_report_says_that_the_model_only_recalled(sqlite_project, model, calls):
    model.queue(PLAN, *calls, "It is fast, I have checked.", "Fast [S1].", "Probably fast.", "Probably.", CONCLUSION)
    report = await run(sqlite_project)
    assert "no source 1" in model.requests[-3].user
    assert "No sources stand behind this report: the model only recalled" in str(report)
