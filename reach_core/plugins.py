"""Finds plugins and collects what their hooks supply. One broken plugin never takes the others down."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any

import pluggy

from reach_core import hookspecs
from reach_core.errors import ConfigError

if TYPE_CHECKING:
    from reach_core.config import Config

HOOKS = tuple(name for name in vars(hookspecs) if name.startswith("reach_"))
CORE = "core"
_BUILT_IN = "reach_core.builtin.plugin"
_MEMBERS = {
    "reach_adapters": ("Settings", "complete"),
    "reach_escalators": ("Settings", "send"),
    "reach_metrics": ("observe",),
    "reach_services": ("__call__",),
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
        self._loaded: dict[str, object] = {}
        self._load(CORE, "reach-core", partial(import_module, _BUILT_IN))
        for plugin in extra:
            name = getattr(plugin, "__name__", type(plugin).__name__)
            self._load(name, name, lambda plugin=plugin: plugin)
        self._unknown = set(disabled)
        for point in sorted(entry_points(group="reach"), key=lambda point: point.name):
            distribution = point.module.partition(".")[0].replace("_", "-")
            if names := {point.name, distribution}.intersection(disabled):
                self._unknown -= names
                self.statuses[point.name] = PluginStatus(point.name, distribution, disabled=True)
            else:
                self._load(point.name, distribution, point.load)
        # All hooks are declared before any is implemented, so that the order of the plugins does not matter.
        for name, plugin in self._loaded.items():
            self._declare_hooks(name, plugin)
        for name, plugin in self._loaded.items():
            self._register(name, plugin)

    def check(self, config: Config) -> None:
        """Refuse a table or a disabled name that belongs to no plugin: it is most likely misspelt."""
        from reach_core.config import suggest

        for name in config.sections.keys() - self.statuses.keys():
            hint = suggest(name, [*type(config).model_fields, *self.statuses]) or " (is its plugin installed?)"
            raise ConfigError(f"configuration: unknown key {name}{hint}")
        for name in self._unknown:
            raise ConfigError(f"configuration: plugins.disabled: no plugin {name!r}{suggest(name, self.statuses)}")

    def collect(self, hook: str, **arguments: object) -> list[tuple[str, Any]]:
        """Return what the hook supplies, each with its plugin's name. Only a `ConfigError` passes through.

        pluggy would stop at the first exception, so the implementations are called from here, one at a time.
        """
        found = []
        for implementation in self._implementations(hook):
            name = implementation.plugin_name
            try:
                supplied = implementation.function(*(arguments[wanted] for wanted in implementation.argnames))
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

    def by_name(self, hook: str, attribute: str = "name", **arguments: object) -> dict[str, tuple[str, Any]]:
        """As `collect`, by the name of each item. The first with a name keeps it, and a later one is reported."""
        found: dict[str, tuple[str, Any]] = {}
        for plugin, item in self.collect(hook, **arguments):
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

    def _implementations(self, hook: str) -> list[pluggy.HookImpl]:
        """Those marked `tryfirst`, the unmarked, then `trylast`; within each, in the order of the plugins."""
        plugins = list(self._loaded)
        usable = [each for each in getattr(self._manager.hook, hook).get_hookimpls() if not _is_wrapper(each)]
        return sorted(usable, key=lambda each: (not each.tryfirst, each.trylast, plugins.index(each.plugin_name)))

    def _load(self, name: str, distribution: str, load: Callable[..., object]) -> None:
        if name in self.statuses:
            self.report(name, f"{distribution} claims this name too, and is left out")
            return
        self.statuses[name] = PluginStatus(name, distribution)
        try:
            self._loaded[name] = load()
        except (Exception, SystemExit) as error:
            self.report(name, f"failed to load: {type(error).__name__}: {error}")

    def _declare_hooks(self, name: str, plugin: object) -> None:
        declare = getattr(plugin, "reach_hookspecs", None)
        try:
            for namespace in declare() if declare else ():
                self._manager.add_hookspecs(namespace)
        except (Exception, SystemExit) as error:
            self.report(name, f"reach_hookspecs failed: {type(error).__name__}: {error}")

    def _register(self, name: str, plugin: object) -> None:
        try:
            self._manager.register(plugin, name)
        except Exception as error:
            self._manager.unregister(name=name)
            self.report(name, f"failed to load: {type(error).__name__}: {error}")
            return
        status = self.statuses[name]
        hooks = [hook for hook, caller in vars(self._manager.hook).items() if caller.has_spec()]
        for caller in self._manager.get_hookcallers(plugin) or ():
            own = [each for each in caller.get_hookimpls() if each.plugin is plugin]
            if caller.has_spec():
                status.hooks.append(caller.name)
            elif not all(each.optionalhook for each in own):
                self.report(name, f"there is no hook {caller.name}; the hooks are {', '.join(hooks)}")
            if any(map(_is_wrapper, own)):
                self.report(name, f"{caller.name} is a hook wrapper, which is not supported, so it is left out")
        for hook in hooks:
            if hasattr(plugin, hook) and hook not in status.hooks:
                self.report(name, f"{hook} lacks the decorator @reach_core.hookimpl")
        if not self._manager.get_hookcallers(plugin) and not status.problems:
            self.report(name, f"it has no hook; the hooks are {', '.join(hooks)}, under @reach_core.hookimpl")


def _is_wrapper(implementation: pluggy.HookImpl) -> bool:
    return implementation.wrapper or implementation.hookwrapper
