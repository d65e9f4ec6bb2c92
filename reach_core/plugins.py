"""Finds plugins and collects what their hooks supply. One broken plugin never takes the others down."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any

import pluggy

from reach_core import hookspecs
from reach_core.errors import ConfigError

if TYPE_CHECKING:
    from reach_core.config import Config

HOOKS = tuple(name for name in vars(hookspecs) if name.startswith("reach_"))
CORE = "core"
_MEMBERS = {
    "reach_adapters": ("Settings", "complete"),
    "reach_escalators": ("Settings", "send"),
    "reach_metrics": ("observe",),
}


@dataclass
class PluginStatus:
    name: str
    distribution: str
    hooks: list[str] = field(default_factory=list)
    disabled: bool = False
    problems: list[str] = field(default_factory=list)


class Plugins:
    """The installed plugins, less the `disabled` ones, plus `extra` modules or objects with hooks."""

    def __init__(self, *, disabled: Iterable[str] = (), extra: Iterable[object] = ()) -> None:
        self.statuses: dict[str, PluginStatus] = {}
        self._manager = pluggy.PluginManager("reach")
        self._manager.add_hookspecs(hookspecs)
        self._add(CORE, "reach-core", lambda: _BuiltIn)
        for plugin in extra:
            name = getattr(plugin, "__name__", type(plugin).__name__)
            self._add(name, name, lambda plugin=plugin: plugin)
        self._unknown = set(disabled)
        for point in sorted(entry_points(group="reach"), key=lambda point: point.name):
            distribution = point.module.partition(".")[0].replace("_", "-")
            if names := {point.name, distribution}.intersection(disabled):
                self._unknown -= names
                self.statuses[point.name] = PluginStatus(point.name, distribution, disabled=True)
            else:
                self._add(point.name, distribution, point.load)

    def check(self, config: Config) -> None:
        """Refuse a table or a disabled name that belongs to no plugin: it is most likely misspelt."""
        from reach_core.config import suggest

        for name in config.sections.keys() - self.statuses.keys():
            hint = suggest(name, [*type(config).model_fields, *self.statuses]) or " (is its plugin installed?)"
            raise ConfigError(f"configuration: unknown key {name}{hint}")
        for name in self._unknown:
            raise ConfigError(f"configuration: plugins.disabled: no plugin {name!r}{suggest(name, self.statuses)}")

    def collect(self, hook: str, config: Config | None = None) -> list[tuple[str, Any]]:
        """Return what the hook supplies, each with its plugin's name. Only a `ConfigError` passes through."""
        found = []
        for implementation in getattr(self._manager.hook, hook).get_hookimpls():
            name = implementation.plugin_name
            try:
                supplied = implementation.function(*(config for _ in implementation.argnames))
                if not isinstance(supplied, list):
                    raise TypeError(f"it must return a list, not {type(supplied).__name__}")
                for item in supplied:
                    if lacks := [member for member in _MEMBERS.get(hook, ()) if not hasattr(item, member)]:
                        raise TypeError(f"{item!r} has no {lacks[0]}")
            except ConfigError:
                raise
            except (Exception, SystemExit) as error:
                self.report(name, f"{hook} failed: {type(error).__name__}: {error}")
            else:
                found += [(name, item) for item in supplied]
        return found

    def by_name(self, hook: str, config: Config | None = None, attribute: str = "name") -> dict[str, tuple[str, Any]]:
        """As `collect`, by the name each item claims. The first claim stands, and a later one is reported."""
        found: dict[str, tuple[str, Any]] = {}
        for plugin, item in self.collect(hook, config):
            name = getattr(item, attribute, None)
            if not isinstance(name, str):
                self.report(plugin, f"{hook} returned {item!r}, which has no {attribute}")
            elif name in found:
                self.report(plugin, f"{hook} claims {name!r}, which plugin {found[name][0]} already supplies")
            else:
                found[name] = plugin, item
        return found

    def report(self, plugin: str, problem: str) -> None:
        if problem not in (problems := self.statuses[plugin].problems):
            problems.append(problem)
            logging.getLogger("reach").warning("plugin %s: %s", plugin, problem)

    def _add(self, name: str, distribution: str, load: Any) -> None:
        if name in self.statuses:
            self.report(name, f"{distribution} claims this name too, and is left out")
            return
        status = self.statuses[name] = PluginStatus(name, distribution)
        try:
            plugin = load()
            self._manager.register(plugin, name)
        except (Exception, SystemExit) as error:
            self._manager.unregister(name=name)
            self.report(name, f"failed to load: {type(error).__name__}: {error}")
            return
        for caller in self._manager.get_hookcallers(plugin) or ():
            if caller.has_spec():
                status.hooks.append(caller.name)
            else:
                self.report(name, f"there is no hook {caller.name}; the hooks are {', '.join(HOOKS)}")
        for hook in HOOKS:
            if hasattr(plugin, hook) and hook not in status.hooks:
                self.report(name, f"{hook} lacks the decorator @reach_core.hookimpl")
        if not status.hooks and not status.problems:
            self.report(name, f"it has no hook; the hooks are {', '.join(HOOKS)}, under @reach_core.hookimpl")


class _BuiltIn:
    @staticmethod
    @hookspecs.hookimpl
    def reach_storage() -> list[hookspecs.Storage]:
        from reach_core.sqlite.store import from_url

        return [hookspecs.Storage("sqlite", from_url)]

    @staticmethod
    @hookspecs.hookimpl
    def reach_escalators() -> list[type[Any]]:
        from reach_core.escalation.log import LogEscalator

        return [LogEscalator]
