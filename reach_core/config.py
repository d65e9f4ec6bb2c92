"""`reach.toml` and the environment, checked at start-up. Durations are seconds."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, ValidationError

from reach_core.config_file import read_config_file
from reach_core.errors import ConfigError, UsageError

Lane = Literal["high", "normal", "low"]
LANES: tuple[Lane, ...] = get_args(Lane)

Positive = Annotated[float, Field(gt=0)]
Count = Annotated[int, Field(ge=1)]
_Model = TypeVar("_Model", bound=BaseModel)
_TOP_LEVEL_KEYS = ("storage", "namespace", "apps", "retention", "max_finished_tasks", "log_level", "served_elsewhere")


class Settings(BaseModel):
    """The base of a table in `reach.toml`: frozen, and a misspelt key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, hide_input_in_errors=True)


class AgentOptions(Settings):
    """What `@agent(...)`, `[defaults]`, `[lanes.X]`, `[tags.X]` and `[agents.X]` can set."""

    priority: Lane | None = None
    tags: tuple[str, ...] = ()
    version: str | None = None
    concurrency: Count = 100
    timeout: Positive = 300
    retries: Annotated[int, Field(ge=0)] = 4
    backoff: Annotated[float, Field(ge=0)] = 2
    on_exhausted: Literal["review", "fail"] = "review"
    repeatable: bool = True
    approval: bool = False
    ttl_seconds: Positive | None = None
    on_expiry: Literal["review", "drop"] = "review"
    stalled_after: Positive = 300
    model: str = "default"
    temperature: Annotated[float, Field(ge=0, le=2)] = 0.2
    model_timeout: Positive = 90
    max_output_tokens: Count = 8192
    max_turns: Count = 25
    max_tool_result: Count = 50_000
    max_history: Count = 200_000
    max_tokens_per_task: Count | None = None
    max_cost_per_task: Positive | None = None


class Prices(Settings):
    """Per million tokens, in any one currency. Cached input costs as much as other input unless `cached` is set."""

    input: Annotated[float, Field(ge=0)]
    output: Annotated[float, Field(ge=0)]
    cached: Annotated[float, Field(ge=0)] | None = None


class ModelSettings(Settings):
    """`[models.X]`. An adapter subclasses this to add keys of its own."""

    adapter: str
    model: str
    base_url: str | None = None
    api_key_env: str | None = None
    max_output_tokens: Count = 8192
    """The engine replaces this with the agent's option of the same name, where that is set."""
    requests_per_minute: Positive | None = None
    max_concurrent: Count | None = None
    prices: Prices | None = None


class WorkerSettings(Settings):
    lease: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 10
    drain: Annotated[float, Field(ge=0)] = 20
    max_waiting: Annotated[int, Field(ge=0)] = 1000
    unload_after: Annotated[float, Field(ge=0)] | None = None
    processes: dict[Lane, Annotated[int, Field(ge=0)]] = {}


class Limits(Settings):
    payload_bytes: Count = 16 * 1024 * 1024
    payload_depth: Annotated[int, Field(ge=1, le=190)] = 100
    tree_depth: Count = 100
    tree_calls: Count = 100_000
    unread_signals: Count = 10_000
    stream_events: Count = 1_000_000
    labels: Count = 16


class PluginSettings(Settings):
    disabled: tuple[str, ...] = ()


class SQLiteSettings(Settings):
    fsync: Literal["everysec", "always"] = "everysec"


class Config(Settings):
    """The whole configuration. A table that the core does not know belongs to the plugin of that name."""

    model_config = ConfigDict(extra="allow")

    storage: str = Field("sqlite:///.reach/", repr=False)
    namespace: str = Field("reach", pattern=r"^[A-Za-z0-9][\w.-]*$")
    apps: tuple[str, ...] = ()
    retention: Positive = 30 * 86_400
    max_finished_tasks: Count | None = None
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    defaults: AgentOptions = Field(default_factory=AgentOptions)
    lanes: dict[Lane, AgentOptions] = {}
    tags: dict[str, AgentOptions] = {}
    agents: dict[str, AgentOptions] = {}
    served_elsewhere: tuple[str, ...] = ()
    models: dict[str, dict[str, Any]] = Field({}, repr=False)
    pipelines: dict[str, Annotated[list[str], Field(min_length=1)]] = {}
    escalation: dict[str, dict[str, Any]] = Field({}, repr=False)
    worker: WorkerSettings = Field(default_factory=WorkerSettings)
    limits: Limits = Field(default_factory=Limits)
    plugins: PluginSettings = Field(default_factory=PluginSettings)
    sqlite: SQLiteSettings = Field(default_factory=SQLiteSettings)

    _root: Path = PrivateAttr(default_factory=Path.cwd)
    _unread_variables: list[str] = PrivateAttr(default_factory=list)

    @classmethod
    def load(cls, path: str | Path | None = None, **overrides: Any) -> Config:
        """Read `path`, else `$REACH_CONFIG`, else the nearest `reach.toml` at or above the working directory.

        `REACH_*` variables override the file, and `overrides` override both.
        """
        file, values = read_config_file(path)
        values = _merge(_merge(values, _environment()), overrides)
        config = check(cls, values, "")
        config._root = file.parent if file else Path.cwd()
        config._unread_variables = _unread_variables(values)
        config._check_variables()
        return config

    @property
    def root(self) -> Path:
        """The folder that relative paths start from: that of `reach.toml`, else the working directory."""
        return self._root

    @property
    def sections(self) -> Mapping[str, Any]:
        """The tables that belong to plugins, unchecked."""
        return self.model_extra or {}

    def section(self, name: str, model: type[_Model]) -> _Model:
        """Return a plugin's table, checked by the plugin's model. An absent table is an empty one."""
        self._refuse_variables_like(model.model_fields, table=name)
        return check(model, self.sections.get(name, {}), name)

    def options(self, name: str, own: AgentOptions | None, lane: Lane | None) -> AgentOptions:
        """Resolve the options of an agent's calls in a lane. `own` holds those from its decorator."""
        named = self.agents.get(name)
        tags = _overlay([self.defaults, own, named]).tags
        return _overlay([self.defaults, self.lanes.get(lane) if lane else None, own, *map(self.tags.get, tags), named])

    def _check_variables(self) -> None:
        self._refuse_variables_like([*_TOP_LEVEL_KEYS, "config"])
        for table, value in self:
            if isinstance(value, Settings):
                self._refuse_variables_like(type(value).model_fields, table=table)
        for table, names in (("lanes", LANES), ("tags", self.tags), ("agents", self.agents)):
            for name in names:
                self._refuse_variables_like(AgentOptions.model_fields, table=f"{table}__{name}")
        for name in self.models:
            self._refuse_variables_like(ModelSettings.model_fields, table=f"models__{name}")

    def _refuse_variables_like(self, keys: Collection[str], *, table: str = "") -> None:
        """Other programs use `REACH_*` too, so an unread variable is a mistake only if it nearly names a key."""
        prefix = f"REACH_{table.upper()}__" if table else "REACH_"
        mistyped_prefix = prefix.replace("__", "_")
        for name in self._unread_variables:
            if name.startswith(mistyped_prefix) and (key := near_miss(name.removeprefix(mistyped_prefix), keys)):
                raise ConfigError(
                    f"configuration: nothing reads the variable {name} (did you mean {prefix}{key.upper()}?): "
                    "rename or unset it"
                )


def check(model: type[_Model], values: object, table: str) -> _Model:
    """Validate a table, or raise a `ConfigError` that names the key and never shows the value."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        known = {*model.model_fields, *_keys_below(Settings)}
        problems = []
        for detail in error.errors():
            key = ".".join(map(str, filter(None, (table, *detail["loc"]))))
            if detail["type"] == "extra_forbidden":
                problems.append(f"unknown key {key}{suggest(str(detail['loc'][-1]), known)}")
            else:
                problems.append(f"{key}: {detail['msg'].removeprefix('Value error, ')}")
            if "." in key and key.rpartition(".")[2] in _TOP_LEVEL_KEYS:
                problems[-1] += " (a top-level key goes above the first [table])"
        raise ConfigError("configuration: " + "; ".join(problems)) from None


def _keys_below(base: type[BaseModel]) -> Iterator[str]:
    """The keys of every kind of table that derives from this one."""
    for kind in base.__subclasses__():
        yield from kind.model_fields
        yield from _keys_below(kind)


def check_lane(priority: Lane | None) -> Lane | None:
    if priority is not None and priority not in LANES:
        raise UsageError(f"priority {priority!r} is not one of {', '.join(LANES)}")
    return priority


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of an error message that offers the closest known word, if one is close."""
    close = get_close_matches(word, sorted(set(known) - {word}), n=1)
    return f" (did you mean {close[0]!r}?)" if close else ""


def near_miss(name: str, known: Iterable[str]) -> str | None:
    """Stricter than `suggest`, which would take `translate` for `transcribe`: about one slip in four letters."""
    by_lower_case = {each.lower(): each for each in sorted(known)}
    close = get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0.75 if len(name) > 3 else 0.66)
    return by_lower_case[close[0]] if close else None


def _overlay(layers: Iterable[AgentOptions | None]) -> AgentOptions:
    """Each option comes from the last layer that sets it."""
    values = {key: getattr(layer, key) for layer in layers if layer for key in layer.model_fields_set}
    return AgentOptions(**values)


def _merge(base: dict[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    return base | {
        key: _merge(base[key], value) if isinstance(value, dict) and isinstance(base.get(key), dict) else value
        for key, value in over.items()
    }


def _unread_variables(values: dict[str, Any]) -> list[str]:
    """The `REACH_*` variables that set no key, and that no value names, as that of `api_key_env` does."""
    read = {"REACH_CONFIG", *(f"REACH_{key.upper()}" for key in Config.model_fields), *texts_in(values)}
    names = [name for name, value in os.environ.items() if value and name.startswith("REACH_") and "__" not in name]
    return [name for name in names if name not in read and name.upper() not in read]


def texts_in(value: object) -> Iterator[str]:
    """The strings in plain JSON or TOML, at any depth, without the keys."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts_in(item)


def _environment() -> dict[str, Any]:
    """`REACH_STORAGE`, `REACH_WORKER__LEASE`, `REACH_REDIS__ALLOW_DATA_LOSS` and their like."""
    names = [name.removeprefix("REACH_").lower() for name in os.environ if name.startswith("REACH_")]
    tables = {name.partition("__")[0] for name in names if "__" in name or name in Config.model_fields}
    if not tables:
        return {}  # spares most commands the slowest import of their start
    from pydantic import create_model
    from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsError

    fields: dict[str, Any] = {
        table: (Config.model_fields[table].annotation if table in Config.model_fields else dict[str, Any], None)
        for table in tables
    }
    wanted = create_model("Environment", __base__=BaseSettings, **fields)
    try:
        return EnvSettingsSource(wanted, env_prefix="REACH_", env_nested_delimiter="__", env_ignore_empty=True)()
    except SettingsError as error:
        raise ConfigError(f"a REACH_* variable should hold JSON: {error}") from None
