"""Finds the `[models.X]` tables that describe a request which was made without one."""

from urllib.parse import urlsplit

from reach_core import AgentOptions
from reach_core.builtin.models.service import Models

_DEFAULT_PORTS = {"http": 80, "https": 443}


def matching_tables(models: Models, url: str, model: str) -> list[str]:
    """The names of those with this host and port, and with this provider's name for the model."""
    return [
        name
        for name, (_, settings) in models.configured.items()
        if settings.model == model and address(_url_of(models, name)) == address(url)
    ]


def address(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.hostname}:{parts.port or _DEFAULT_PORTS.get(parts.scheme)}"


def _url_of(models: Models, table: str) -> str:
    """Only its adapter knows where a table without a `base_url` leads."""
    adapter = models.adapter(AgentOptions(model=table))
    return adapter.base_url or adapter.settings.base_url or ""
