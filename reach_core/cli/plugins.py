"""`reach plugins`."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager

import click

from reach_core.agents.loading import installed_agents
from reach_core.calls.observers import Observers
from reach_core.cli import exits
from reach_core.cli.commands import json_option, read_config
from reach_core.cli.group import load_command, plugin_commands
from reach_core.cli.output import print_json, reserve_stdout, say
from reach_core.cli.table import Column, print_table
from reach_core.config import Config
from reach_core.errors import ConfigError
from reach_core.plugins import Plugins, PluginStatus

_COLUMNS = (Column("plugin"), Column("distribution", spare=1), Column("state"), Column("supplies", elastic=True))


@click.command()
@json_option
def plugins(as_json: bool) -> None:
    """List the installed plugins. It runs all their hooks, and exits with 1 if a plugin has a problem."""
    reserve_stdout()
    config = read_config()
    logging.getLogger("reach").setLevel(logging.ERROR)  # or each problem would be a warning too
    found = Plugins(disabled=config.plugins.disabled)
    mistakes = list(dict.fromkeys(_run_hooks(found, config)))
    statuses = list(found.statuses.values())
    problems = [f"plugin {status.name}: {problem}" for status in statuses for problem in status.problems]
    if as_json:
        print_json(statuses)
    else:
        print_table(_COLUMNS, [_row(status) for status in statuses])
    for line in [*problems, *mistakes]:
        say(f"Error: {line}")
    raise click.exceptions.Exit(exits.USAGE if mistakes else exits.FAILED if problems else exits.DONE)


def _run_hooks(plugins: Plugins, config: Config) -> list[str]:
    """Return the mistakes in the configuration, none of which keeps the other hooks from running."""
    mistakes = []

    @contextmanager
    def noted() -> Iterator[None]:
        try:
            yield
        except ConfigError as error:
            mistakes.append(str(error))

    with noted():
        plugins.check(config)
    with noted():
        installed_agents(config, plugins)
    for hook, attribute in (("agents", "name"), ("adapters", "name"), ("escalators", "name"), ("storage", "scheme")):
        with noted():
            plugins.by_name(f"reach_{hook}", attribute, config=config)
    with noted():
        asyncio.run(Observers(plugins.collect("reach_metrics", config=config)).close())
    with noted():
        plugins.collect("reach_services", config=config)
    for plugin, command in plugin_commands(plugins).values():
        try:
            load_command(command)
        except ConfigError as error:
            plugins.report(plugin, str(error))
    return mistakes


def _row(status: PluginStatus) -> list[str]:
    state = "disabled" if status.disabled else "broken" if status.problems else "ok"
    return [status.name, status.distribution, state, ", ".join(hook.removeprefix("reach_") for hook in status.hooks)]
