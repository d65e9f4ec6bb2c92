"""The tool scenarios of the official conformance suite, against `reach mcp --http`: `python dev.py test -e mcp`.

The suite needs Node 22 or later. Without one on the path, micromamba installs it under `.tools/`.
"""

import asyncio
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.project import Project, until
from tests.support.redis_server import TOOLS

HERE = Path(__file__).parent
SUITE = "@modelcontextprotocol/conformance@0.2.0-alpha.12"
TOKEN = {"REACH_MCP_TOKEN": "a-token-for-the-suite"}
CALLS = ["simple-text", "image", "audio", "embedded-resource", "mixed-content", "error", "with-progress"]
IN_EVERY_VERSION = ["tools-list", *(f"tools-call-{name}" for name in CALLS)]
# The older versions also have scenarios for logging and sampling, which are deprecated and which we do not offer.
SCENARIOS = {
    "2026-07-28": IN_EVERY_VERSION,
    "2025-11-25": [*IN_EVERY_VERSION, "tools-call-elicitation"],
    "2025-06-18": [*IN_EVERY_VERSION, "tools-call-elicitation"],
}


def has_recent_node():
    return shutil.which("node") and int(re.search(rb"\d+", subprocess.check_output(["node", "--version"]))[0]) >= 22


@pytest.fixture(scope="module")
def suite():
    """Installs the suite, and gives its command and its environment."""
    home, environment = TOOLS / "mcp-conformance", os.environ | TOKEN
    if not has_recent_node():
        if not (home / "node" / "bin" / "node").exists():
            create = ["micromamba", "create", "-qy", "-p", home / "node", "-c", "conda-forge", "nodejs>=22.19"]
            subprocess.run(create, check=True)
        environment["PATH"] = f"{home / 'node' / 'bin'}{os.pathsep}{environment['PATH']}"
    subprocess.run(
        ["npm", "install", "--silent", "--ignore-scripts", "--prefix", home, SUITE], env=environment, check=True
    )
    return ["node", "--import", HERE / "with_token.mjs", home / "node_modules" / ".bin" / "conformance"], environment


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    fixtures = HERE / "fixtures.py"
    with Project(tmp_path_factory.mktemp("server"), apps=[str(fixtures)]) as project:
        names = re.findall(r'name="(test_\w+)"', fixtures.read_text())
        server = project.start("mcp", "--http", "--port=0", "--ask-caller", "--agent", *names, env=os.environ | TOKEN)
        yield asyncio.run(until(lambda: re.search(r"http://\S+", server.log.read_text())))[0]


@pytest.mark.timeout(600)  # the first one installs the suite
@pytest.mark.parametrize(("version", "scenario"), [(v, name) for v, names in SCENARIOS.items() for name in names])
def test_scenario(suite, url, version, scenario):
    command, environment = suite
    options = ["--url", url, "--spec-version", version, "--scenario", scenario]
    done = subprocess.run([*command, "server", *options], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"Passed: ([1-9]\d*)/\1, 0 failed", done.stdout), done.stdout  # and so was not skipped
