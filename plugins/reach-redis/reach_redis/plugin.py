"""The hooks this package implements."""

from __future__ import annotations

from typing import TYPE_CHECKING

from reach_core import Storage, hookimpl

if TYPE_CHECKING:
    from reach_core import Config
    from reach_core.storage import Store


@hookimpl
def reach_storage() -> list[Storage]:
    return [Storage(scheme, _create) for scheme in ("redis", "rediss", "unix")]


def _create(url: str, config: Config) -> Store:
    from reach_redis.store import RedisStore

    return RedisStore(url, config)
