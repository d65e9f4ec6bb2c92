"""Fixtures for the tests of the core and of every plugin."""

import gc
import os
import uuid

import hypothesis
import pytest

from tests.support.project import Project
from tests.support.redis_server import RedisServer

ABOUT_THE_STORE = ("tests/engine", "tests/faults", "tests/formats", "tests/long_work", "plugins/reach-redis")
ABOUT_INSTALLED_PLUGINS = (
    "plugins/reach-agent-",
    "plugins/reach-insights/tests/test_doctor.py",
    "tests/cli/test_plugins.py",
    "tests/test_plugins.py",
)

# The same examples in every run, and no verdict on how long one takes.
hypothesis.settings.register_profile(
    "repeatable", derandomize=True, database=None, deadline=None, suppress_health_check=["too_slow"]
)
hypothesis.settings.load_profile("repeatable")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep what the tests import out of the garbage collector's sight.

    Looking through it all stops the process for over half a second, which is longer than some tests' leases.
    """
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_itemcollected(item):
    """Elsewhere, the same test again on Redis is left to the long run."""
    is_on_redis = hasattr(item, "callspec") and item.callspec.params.get("project") == "redis"
    if is_on_redis and not item.nodeid.startswith(ABOUT_THE_STORE):
        item.add_marker("long")


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    """No test sees the developer's `reach.toml` or `REACH_*` variables."""
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("REACH_") and "LIVE" not in name]:
        monkeypatch.delenv(name)


@pytest.fixture
def only_hints(monkeypatch):
    """Turn off the periodic check that makes up for lost hints, so that a test hangs if a hint is not sent."""
    monkeypatch.setattr("reach_core.calls.hints._RECHECK_EVERY", 3600)


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    """Shared, so a test must keep to its own namespace, and start a `RedisServer` of its own to break one."""
    with RedisServer(tmp_path_factory.mktemp("redis"), appendfsync="no") as server:
        yield server


@pytest.fixture
def _with_examples(request):
    return request.node.nodeid.startswith(ABOUT_INSTALLED_PLUGINS)


@pytest.fixture(params=["sqlite", "redis"])
def project(request, tmp_path, _with_examples):
    """An empty project in the working directory, once on each store."""
    storage = request.getfixturevalue("redis_server").url if request.param == "redis" else "sqlite:///.reach/"
    namespace = f"test-{uuid.uuid4().hex[:12]}"
    with Project(tmp_path, examples=_with_examples, storage=storage, namespace=namespace) as project:
        yield project


@pytest.fixture
def sqlite_project(tmp_path, _with_examples):
    """For behaviour that has nothing to do with the store."""
    with Project(tmp_path, examples=_with_examples) as project:
        yield project
