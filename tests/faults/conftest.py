import pytest

from tests.support.project import Project
from tests.support.redis_server import RedisServer


@pytest.fixture
def own_redis(tmp_path):
    """A server that the test may break."""
    with RedisServer(tmp_path / "redis", appendfsync="always") as server:
        yield server


@pytest.fixture
def redis_project(tmp_path, own_redis):
    with Project(tmp_path, storage=own_redis.url) as project:
        yield project
