from contextlib import AsyncExitStack
from types import SimpleNamespace

import pytest
import trustme
from reach_redis.store import RedisStore

from reach_core import Config
from reach_core.testing.store_contract import Owner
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


@pytest.fixture
def certificates(tmp_path):
    """A certificate for 127.0.0.1 and its authority, as a server's arguments and as `[redis]` settings."""
    authority = trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    ca, cert, key = (tmp_path / name for name in ("ca.pem", "cert.pem", "key.pem"))
    authority.cert_pem.write_to_path(ca)
    issued.cert_chain_pems[0].write_to_path(cert)
    issued.private_key_pem.write_to_path(key)
    return SimpleNamespace(
        server_args=["--tls-ca-cert-file", ca, "--tls-cert-file", cert, "--tls-key-file", key],
        settings={"ca_file": ca, "cert_file": cert, "key_file": key},
    )
