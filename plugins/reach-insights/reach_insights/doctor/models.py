"""Does each model take its key? Only a request can tell."""

import asyncio

from reach_core import ConfigError, ModelAccessDenied, ModelAdapter, ModelError, ModelRejected, ModelThrottled, Reach
from reach_insights.doctor.finding import Finding
from reach_insights.doctor.services import make_adapters

_ANSWER_WITHIN = 30
_OUTPUT_TOKENS = 16


async def check_models(reach: Reach, *, ask: bool) -> list[Finding]:
    if not reach.config.models:
        return [Finding("models", "skipped", "none is configured")]
    if not ask:
        return [Finding("models", "skipped", "no request was sent, so the keys are unchecked")]
    try:
        adapters = make_adapters(reach)
    except ConfigError:
        return [Finding("models", "skipped", "their configuration has a problem")]
    return await asyncio.gather(*(_ask(name, adapter) for name, adapter in adapters.items()))


async def _ask(name: str, configured: ModelAdapter) -> Finding:
    settings = configured.settings
    table = f"[models.{name}]"
    key = f"the key in {settings.api_key_env}" if settings.api_key_env else "api_key_env"
    try:
        try:
            await _request(configured, min(_OUTPUT_TOKENS, settings.max_output_tokens))
        except ModelRejected:  # the small cap may have left a reasoning model no room to think
            await _request(configured, settings.max_output_tokens)
    except ModelAccessDenied as error:
        remedy = f"Check {key}, the account's balance and `model` under {table}. Then restart the workers."
        return Finding("models", "problem", f"{name}: {error}", remedy)
    except ModelThrottled as error:
        return Finding("models", "warning", f"{name}: {error}", f"Set or lower requests_per_minute under {table}.")
    except (ModelError, TimeoutError) as error:
        problem = str(error) or f"no answer within {_ANSWER_WITHIN} s"
        message = f"{name}: {problem}"
        return Finding("models", "problem", message, f"Check {table}, base_url above all, and the provider's status.")
    except Exception as error:
        message = f"{name}: its adapter raised {type(error).__name__}"  # the text of a stray error may hold the key
        remedy = f"Upgrade or repair the plugin of the adapter {configured.name!r}."
        return Finding("models", "problem", message, remedy)
    return Finding("models", "ok", f"{name}: {settings.model} answered a short request")


async def _request(configured: ModelAdapter, max_output_tokens: int) -> None:
    adapter = type(configured)(configured.settings.model_copy(update={"max_output_tokens": max_output_tokens}))
    try:
        await adapter.open()
        reply = await asyncio.wait_for(adapter.complete("Reply with one word.", "Say OK."), _ANSWER_WITHIN)
    finally:
        await adapter.close()
    if reply.finish_reason == "length" and not reply.text:
        raise ModelRejected(f"it used up max_output_tokens = {max_output_tokens} before it wrote a word")
