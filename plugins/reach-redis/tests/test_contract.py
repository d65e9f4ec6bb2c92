"""The contract, as a user who has only the ACL rules that the README gives."""

import re
from pathlib import Path

import pytest
from reach_redis.store import RedisStore

from reach_core import Config
from reach_core.testing.store_contract import StoreContract


class TestRedisStore(StoreContract):
    @pytest.fixture
    def make_store(self, server, admin):
        readme = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")
        admin.execute_command(*re.search(r"ACL SETUSER [^`]+", readme)[0].split())
        return lambda: RedisStore(server.url.replace("//", "//reach:PASSWORD@"), Config())
