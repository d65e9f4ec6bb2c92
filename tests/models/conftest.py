import os

import pytest

from tests.support.model_server import ModelServer


@pytest.fixture
def server(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_")):
            monkeypatch.delenv(name)
    with ModelServer() as server:
        yield server


@pytest.fixture
def project(project, server):
    """The root fixture, with the scripted server as its default model."""
    project.configure(models={"default": server.settings()})
    return project
