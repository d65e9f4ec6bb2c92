"""The configured models of one worker: their settings, adapters, rate limiters and prices."""

from collections.abc import Hashable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from typing import Any, Self
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

from msgspec import structs
from pydantic import StrictStr

from reach_core import (
    AgentOptions,
    ConfigError,
    Context,
    History,
    ModelAccessDenied,
    ModelAdapter,
    ModelSettings,
    Reach,
    Usage,
    UsageError,
)
from reach_core.builtin.models.asking.completion import complete
from reach_core.builtin.models.asking.request import url_of
from reach_core.builtin.models.conversation.session_history import SessionHistory, Speaker, close_exchanges_of
from reach_core.builtin.models.conversation.tool_loop import ToolLoop
from reach_core.builtin.models.limits.budget import Budgets
from reach_core.builtin.models.limits.limiter import Limiter
from reach_core.builtin.models.limits.step_costs import StepCosts
from reach_core.extend import Completer, Host, ModelCall, check_size, check_table, log_of, suggest

_DEFAULT_PORTS = {"http": 80, "https": 443}


class Models(Completer):
    def __init__(self, reach: Reach) -> None:
        self.host = host = Host(reach)
        self.budgets = Budgets(host)
        self._step_costs = StepCosts(self.budgets)
        self.configured: dict[str, tuple[type[ModelAdapter], ModelSettings]] = {}
        self._adapters: dict[tuple[str, int], ModelAdapter] = {}
        self._limiters: dict[str, Limiter] = {}
        self._appending: set[int] = set()
        self._speakers: WeakKeyDictionary[Context, dict[str, Speaker]] = WeakKeyDictionary()
        tables = host.config.models
        kinds = host.plugins.by_name("reach_adapters", config=host.config) if tables else {}
        for name, table in tables.items():
            if (adapter := str(table.get("adapter"))) not in kinds:
                hint = suggest(adapter, kinds) or f"; installed adapters: {', '.join(kinds) or 'none'}"
                raise ConfigError(f"configuration: models.{name}.adapter: there is no adapter {adapter!r}{hint}")
            kind = kinds[adapter][1]
            self.configured[name] = kind, check_table(kind.Settings, table, f"models.{name}")

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for adapter in self._adapters.values():
            with suppress(Exception):
                await adapter.close()

    async def complete(self, ctx: Context, asked: ModelCall) -> Any:
        for prompt in (asked.system_prompt, asked.user_prompt):
            check_size(ctx, prompt, StrictStr, "a prompt")
        if not asked.tools and not asked.files and asked.history is None:
            return await complete(self, ctx, asked)
        with self._appending_to(asked.history):
            return await ToolLoop(self, ctx, asked).run()

    async def history(self, ctx: Context, name: str) -> History:
        if ctx.session is None:
            return History()
        speakers = self._speakers.setdefault(ctx, {})
        if name not in speakers:
            speakers[name] = Speaker(log_of(ctx, ctx.session, name), name)
        return await speakers[name].read(ctx)

    async def before_deletion(self, session: str, task_id: str, *, may_write: bool) -> bool:
        return await close_exchanges_of(self.host, session, task_id, may_write=may_write)

    @contextmanager
    def _appending_to(self, history: History | None) -> Iterator[None]:
        appender = id(history.speaker if isinstance(history, SessionHistory) else history)
        if history is not None and appender in self._appending:
            raise UsageError("two model calls append to one history at once: await one first, or give each its own")
        self._appending.add(appender)
        try:
            yield
        finally:
            self._appending.discard(appender)

    def adapter(self, options: AgentOptions) -> ModelAdapter:
        if options.model not in self.configured:
            raise ModelAccessDenied(
                f"no model {options.model!r} is configured{suggest(options.model, self.configured)}. "
                "Add to reach.toml:"
                f'\n[models.{options.model}]\nadapter = "openai"\nmodel = "THE MODEL\'S NAME"'
                '\nbase_url = "THE PROVIDER\'S URL"\napi_key_env = "THE VARIABLE THAT HOLDS YOUR KEY"'
            )
        kind, settings = self.configured[options.model]
        cap = (options if "max_output_tokens" in options.model_fields_set else settings).max_output_tokens
        if (options.model, cap) not in self._adapters:
            self._adapters[options.model, cap] = kind(settings.model_copy(update={"max_output_tokens": cap}))
        return self._adapters[options.model, cap]

    def limiter(self, name: str) -> Limiter:
        """A provider counts requests by key and model, so the tables that agree in those share one limiter."""
        if name not in self._limiters:
            quota = self._quota_of(name)
            model = self.configured[name][1].model
            same_model = [table for table, (_, settings) in self.configured.items() if settings.model == model]
            sharers = [table for table in same_model if self._quota_of(table) == quota]
            limiter = Limiter(self.host, quota, [self.configured[table][1] for table in sharers])
            self._limiters |= dict.fromkeys(sharers, limiter)
        return self._limiters[name]

    def tables_for(self, url: str, model: str) -> list[str]:
        """The names of the tables with this URL's host and port, and with this provider's name for the model."""
        return [
            name
            for name, (_, settings) in self.configured.items()
            if settings.model == model and address(url_of(self._adapter_of(name))) == address(url)
        ]

    def _quota_of(self, table: str) -> str:
        """Names what the provider counts the table's requests against. One whose server is unknown stands alone."""
        adapter = self._adapter_of(table)
        if not (url := url_of(adapter)):
            return table
        return f"{address(url)} {adapter.key_variable or ''} {adapter.settings.model}"

    def _adapter_of(self, table: str) -> ModelAdapter:
        return self.adapter(AgentOptions(model=table))

    def admit_step(self, step: Any, function: Hashable, recorded: list[Usage]) -> AbstractAsyncContextManager[None]:
        return self._step_costs.admit(step, function, recorded)

    def price(self, name: str, usage: Usage) -> Usage:
        if usage.cost is not None or usage.input_tokens is None or usage.output_tokens is None:
            return usage
        if name in self.configured:
            tables = [self.configured[name][1]]
        else:
            tables = [settings for _, settings in self.configured.values() if settings.model == name]
        # Where several tables name the model, a cap holds only at the highest of their prices.
        costs = [cost for table in tables if (cost := _cost(table, usage)) is not None]
        return structs.replace(usage, cost=max(costs)) if costs else usage


def address(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.hostname}:{parts.port or _DEFAULT_PORTS.get(parts.scheme)}"


def _cost(table: ModelSettings, usage: Usage) -> float | None:
    if not (prices := table.prices):
        return None
    read, cached = usage.input_tokens or 0, max(0, usage.cached_tokens or 0)
    fresh = read - cached if cached <= read else read  # some servers count the cached tokens apart from the input
    cost = fresh * prices.input + (usage.output_tokens or 0) * prices.output
    cost += cached * (prices.input if prices.cached is None else prices.cached)
    return cost / 1e6
