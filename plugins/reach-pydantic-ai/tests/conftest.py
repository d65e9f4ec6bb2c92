import pytest


@pytest.fixture(autouse=True)
def _no_update_check(monkeypatch):
    monkeypatch.setenv("DO_NOT_TRACK", "1")
