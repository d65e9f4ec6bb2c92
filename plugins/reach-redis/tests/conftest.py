from contextlib import AsyncExitStack

import pytest

from reach_core import Config
from reach_core.testing.store_contract import Owner
from reach_redis.store import RedisStore
from tests.support.redis_server import RedisServer


@pytest.fixture
def server(tmp_path):
    with RedisServer(tmp_path / "redis", appendfsync="no") as server:
        yield server


@pytest.fixture
def admin(server):
    with server.admin() as admin:
        yield admin


@pytest.fixture
async def connect():
    """Opens a store for an owner, with these `[redis]` settings."""

    async def connect(url, name="ann", namespace="reach", **settings):
        store = RedisStore(url, Config(namespace=namespace, redis=settings))
        await store.open()
        stack.push_async_callback(store.close)
        return Owner(store, name)

    async with AsyncExitStack() as stack:
        yield connect


@pytest.fixture
async def ann(server, connect):
    return await connect(server.url, "ann")


@pytest.fixture
async def bob(server, connect):
    return await connect(server.url, "bob")
