"""Collects the agents of a project: its `apps`, its `[pipelines]` and the installed plugins."""

import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from traceback import extract_tb
from types import ModuleType
from typing import Any

from reach_core.agents.agent import Agent, pipeline
from reach_core.config import Config
from reach_core.errors import ConfigError
from reach_core.plugins import Plugins


def installed_agents(config: Config, plugins: Plugins) -> dict[str, tuple[str, Agent[Any, Any]]]:
    """Return each agent with where it comes from, by name. A project's own names come before a plugin's."""
    own = [
        (app, value)
        for app in config.apps
        for value in vars(import_source(app, config.root)).values()
        if isinstance(value, Agent)
    ]
    own += [("reach.toml", pipeline(name, *stages)) for name, stages in config.pipelines.items()]
    found: dict[str, tuple[str, Agent[Any, Any]]] = {}
    for place, agent in own:
        first, holder = found.setdefault(agent.name, (place, agent))
        if holder is not agent:
            raise ConfigError(f"two agents are named {agent.name!r}, in {first} and in {place}: rename one")
    for name, (plugin, agent) in plugins.by_name("reach_agents", config=config).items():
        if not isinstance(agent, Agent):
            plugins.report(plugin, f"reach_agents returned {agent!r}, which is not an agent")
        elif found.setdefault(name, (f"plugin {plugin}", agent))[1] is not agent:
            plugins.report(plugin, f"its agent {name!r} is left out, since {found[name][0]} has one of that name")
    return found


def import_source(source: str, root: Path) -> ModuleType:
    """Import a module by name, or a `.py` file by its path from `root`, once. Raises `ConfigError` if that fails."""
    path = (root / source).resolve() if source.endswith(".py") else None
    if path and not path.is_file():
        raise ConfigError(f"cannot load {source}: there is no file {path}")
    if (folder := str(path.parent if path else root)) not in sys.path:
        sys.path.append(folder)  # last, so that a script called `email.py` cannot hide a library
    try:
        return _import_file(path) if path else import_module(source)
    except (Exception, SystemExit) as error:
        frames = [frame for frame in extract_tb(error.__traceback__) if frame.filename.startswith(folder)]
        where = f" at {Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else ""
        raise ConfigError(f"cannot load {source}: {type(error).__name__}{where}: {error}") from error


def _import_file(path: Path) -> ModuleType:
    name = path.stem.replace(".", "_")
    for candidate in ("__main__", name, f"{name}@{path.parent}"):
        file = getattr(sys.modules.get(candidate), "__file__", None)
        if file and Path(file).resolve() == path:
            return sys.modules[candidate]
    # Its own name, if that is free, so that the project's other files import this same module.
    other = None if name in sys.modules else find_spec(name)
    if name in sys.modules or (other and Path(other.origin or "").resolve() != path):
        name = f"{name}@{path.parent}"
    spec = spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
