import json
import re

import pytest

from tests.support.model_server import ModelServer


class Lab:
    """A project with a scripted model, in which calls are recorded, the code is edited, and `reach eval` is run."""

    def __init__(self, project):
        self.project = project

    def app(self, source, server, **model):
        self.project.app(source)
        self.project.configure(models={"default": server.settings(**model)})

    def record(self, agent, payloads, **options):
        self.project.write("inputs.jsonl", "\n".join(map(json.dumps, payloads)))
        self.project.run("run", agent, "--each", "inputs.jsonl", **options)

    def edit(self, old, new, file="app.py"):
        path = self.project.folder / file
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def evaluate(self, *arguments, **options):
        return self.project.json("eval", *arguments, **options)

    def side_effects(self):
        """The lines that the agents have written since this was last asked."""
        path = self.project.folder / "done.txt"
        lines = path.read_text().splitlines() if path.exists() else []
        path.unlink(missing_ok=True)
        return sorted(lines)


def _echo(request):
    """A prompt of "Judge." scores an output. "Rubbish." spoils the answer. Any other repeats the user's text."""
    if request.system.startswith("Judge."):
        return "0" if "rubbish" in request.user else "1"
    answer = "rubbish" if request.system.startswith("Rubbish.") else f"about {request.user}"
    return re.sub("^about", "ABOUT", answer) if request.system.startswith("Loud.") else answer


@pytest.fixture
def echo():
    with ModelServer(_echo) as server:
        yield server


@pytest.fixture
def lab(sqlite_project):
    sqlite_project.write(
        "world.py", "def do(what):\n    with open('done.txt', 'a') as file:\n        print(what, file=file)"
    )
    return Lab(sqlite_project)
