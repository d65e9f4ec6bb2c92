"""Lends a model to a wrapped command: an endpoint for the length of its call, and the variables that lead there."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from reach_capture.endpoint import Endpoint
from reach_capture.keys import Keys
from reach_capture.provider import Provider
from reach_capture.service import Capture
from reach_core import Context, HTTPAdapter, Meter, ModelAccessDenied
from reach_core.extend import Completer, service


@asynccontextmanager
async def lend_model(ctx: Context, environment: dict[str, str]) -> AsyncIterator[dict[str, str]]:
    """Yield the command's environment, with a token in place of the key."""
    options, capture = Meter.options(ctx), service(ctx, Capture)
    adapter = service(ctx, Completer).adapter(options)  # type: ignore[type-abstract]
    if not isinstance(adapter, HTTPAdapter) or adapter.name not in ("openai", "anthropic"):
        raise ModelAccessDenied(f'a command can use [models.{options.model}] only with adapter "openai" or "anthropic"')
    key = adapter.read_key()
    provider = Provider(ctx, capture, await capture.client(adapter.proxy), adapter, key)
    async with Endpoint(provider) as endpoint:
        keys = Keys(key)  # it may stand in any variable
        environment = {name: keys.out_of_text(value, endpoint.token) for name, value in environment.items()}
        environment |= _variables(endpoint, environment)
        if variable := adapter.settings.api_key_env:
            environment[variable] = endpoint.token
        environment.pop("ANTHROPIC_AUTH_TOKEN", None)
        yield environment


def _variables(endpoint: Endpoint, environment: dict[str, str]) -> dict[str, str]:
    """Both SDKs are led to the endpoint. The one that the table is not for gets an error, and so passes no cap."""
    no_proxy = ",".join(filter(None, [environment.get("no_proxy") or environment.get("NO_PROXY"), "127.0.0.1"]))
    return {
        **dict.fromkeys(["OPENAI_BASE_URL", "OPENAI_API_BASE"], f"{endpoint.url}/v1"),  # LangChain reads the second
        **dict.fromkeys(["ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL"], endpoint.url),
        **dict.fromkeys(["OPENAI_API_KEY", "ANTHROPIC_API_KEY"], endpoint.token),
        **dict.fromkeys(["NO_PROXY", "no_proxy"], "*" if no_proxy.startswith("*,") else no_proxy),
    }
