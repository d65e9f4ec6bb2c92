"""The reference servers, called by a model through the tool loop."""

import json
import subprocess
import sys

from reach_core import Context, agent
from tests.support.model_server import Call, ModelServer


@agent
async def assistant(ctx: Context, text: str) -> str:
    return await ctx.complete("You help.", text, tools=["time", "git"])


async def test_a_model_uses_the_time_and_git_servers(sqlite_project):
    repository = {"repo_path": str(sqlite_project.folder)}
    git = ["git", "-c", "user.name=Ada", "-c", "user.email=ada@example.com"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "The first commit"], check=True)
    zones = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Shanghai"}
    requests = []

    def model(request):
        requests.append(request)
        tool = {name.rpartition("_")[2]: name for name in request.tools if name.endswith(("convert_time", "_log"))}
        turns = [
            [Call(tool["time"], zones), Call(tool["log"], repository)],
            [Call(tool["time"], {}), Call(tool["time"], zones | {"target_timezone": "Atlantis"})],
            "Done.",
        ]
        return turns[request.turn]

    with ModelServer(model) as server:
        servers = {name: {"command": [sys.executable, "-m", f"mcp_server_{name}"]} for name in ("time", "git")}
        sqlite_project.configure(mcp=servers, models={"default": server.settings()})
        async with sqlite_project.open(assistant, "time", "git") as reach:
            assert await reach.run(assistant, "What is new?") == "Done."
            profiles = [await reach.describe(name) for name in ("git.git_log", "git.git_commit")]

    converted, log = requests[1].results
    assert "T20:00:00+08:00" in json.loads(converted)["target"]["datetime"]
    assert "The first commit" in log
    missing, unknown = requests[2].results
    assert "is a required property" in missing
    assert "Atlantis" in unknown
    assert [profile.options["normal"]["repeatable"] for profile in profiles] == [True, False]
