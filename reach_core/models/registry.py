"""The configured models of one worker: their settings, adapters, gates and prices."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec import structs

from reach_core.config import AgentOptions, ModelSettings, suggest
from reach_core.config import check as check_table
from reach_core.errors import ConfigError, ModelAccessDenied
from reach_core.models.adapter import ModelAdapter
from reach_core.models.gate import Gate
from reach_core.protocol.usage import Usage

if TYPE_CHECKING:
    from reach_core.engine.runtime import Runtime


class Models:
    def __init__(self, runtime: Runtime, *, check: bool = True) -> None:
        self._session = runtime.session
        self._configured: dict[str, tuple[type[ModelAdapter], ModelSettings]] = {}
        self._adapters: dict[tuple[str, int], ModelAdapter] = {}
        self._gates: dict[str, Gate] = {}
        tables = runtime.config.models if check else {}
        kinds = runtime.plugins.by_name("reach_adapters", runtime.config) if tables else {}
        for name, table in tables.items():
            if (adapter := str(table.get("adapter"))) not in kinds:
                hint = suggest(adapter, kinds) or f"; installed adapters: {', '.join(kinds) or 'none'}"
                raise ConfigError(f"configuration: models.{name}.adapter: there is no adapter {adapter!r}{hint}")
            kind = kinds[adapter][1]
            self._configured[name] = kind, check_table(kind.Settings, table, f"models.{name}")

    def adapter(self, options: AgentOptions) -> ModelAdapter:
        """The adapter for an agent's calls. Raises `ModelAccessDenied`, with the lines to add, if it has no model."""
        if options.model not in self._configured:
            raise ModelAccessDenied(
                f"no model {options.model!r} is configured{suggest(options.model, self._configured)}. "
                "Add to reach.toml:"
                f'\n[models.{options.model}]\nadapter = "openai"\nmodel = "THE MODEL\'S NAME"'
                '\nbase_url = "THE PROVIDER\'S URL"\napi_key_env = "THE VARIABLE THAT HOLDS YOUR KEY"'
            )
        kind, settings = self._configured[options.model]
        cap = (options if "max_output_tokens" in options.model_fields_set else settings).max_output_tokens
        if (options.model, cap) not in self._adapters:
            self._adapters[options.model, cap] = kind(settings.model_copy(update={"max_output_tokens": cap}))
        return self._adapters[options.model, cap]

    def gate(self, name: str) -> Gate:
        if name not in self._gates:
            self._gates[name] = Gate(self._session, name, self._configured[name][1])
        return self._gates[name]

    def price(self, name: str, usage: Usage) -> Usage:
        """Fill in the cost, if the model has prices and the tokens were measured."""
        prices = self._configured[name][1].prices if name in self._configured else None
        if not prices or usage.cost is not None or usage.input_tokens is None or usage.output_tokens is None:
            return usage
        cached = usage.cached_tokens or 0
        cost = (usage.input_tokens - cached) * prices.input + usage.output_tokens * prices.output
        cost += cached * (prices.input if prices.cached is None else prices.cached)
        return structs.replace(usage, cost=cost / 1e6)

    async def close(self) -> None:
        for adapter in self._adapters.values():
            with suppress(Exception):
                await adapter.close()
