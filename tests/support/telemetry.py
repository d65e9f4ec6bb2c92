import os

import pytest


@pytest.fixture(autouse=True)
def no_telemetry(monkeypatch):
    """No test sends spans to the developer's own collector."""
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)
