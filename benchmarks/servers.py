"""Throwaway stores, in the probe's own folder."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from tests.support.redis_server import RedisServer


@contextmanager
def redis() -> Iterator[str]:
    """Yield the URL of a new Redis on a free loopback port."""
    with RedisServer(tempfile.mkdtemp(), appendfsync="everysec") as server:
        yield server.url


@contextmanager
def store(system: str) -> Iterator[str]:
    """Yield the URL of an empty store of the kind that the system uses."""
    if system == "sqlite":
        yield f"sqlite:///{tempfile.mkdtemp()}/reach.db"
    else:
        with redis() as url:
            yield url
