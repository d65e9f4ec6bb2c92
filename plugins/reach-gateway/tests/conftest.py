import sys

import pytest


@pytest.fixture(autouse=True)
def _forget_old_code(tmp_path, monkeypatch):
    """Each test has its own `legacy.py`."""
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture
def old(sqlite_project):
    """Writes `legacy.py`, wraps the named functions in `reach.toml`, and gives a `Reach` that serves them."""

    def serve(source, *names, **options):
        sqlite_project.write("legacy.py", source)
        sqlite_project.configure(gateway={name: {"function": f"legacy.py:{name}", **options} for name in names})
        return sqlite_project.open(*names)

    return serve
