"""The top of the command: finds a subcommand, imports it, and turns its errors into messages and exit codes."""

from __future__ import annotations

import gc
import os
import sys
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import click

from reach_core.cli import exits, logs
from reach_core.cli.output import say, stdout
from reach_core.config_file import read_config_file
from reach_core.errors import ConfigError, ReachError
from reach_core.hookspecs import Command
from reach_core.plugins import Plugins

_SECTIONS = {
    "Work": [
        ("run", "Run an agent here, and print its result.", "run:run"),
        ("chat", "Talk with an agent here.", "chat:chat"),
        ("submit", "Queue a task, and print its id.", "submit:submit"),
        ("send", "Send a signal to a task.", "task:send"),
        ("worker", "Serve agents until stopped.", "worker:worker"),
    ],
    "Look": [
        ("status", "Show a task's state, and what it waits for.", "task:status"),
        ("result", "Print a task's result.", "result:result"),
        ("watch", "Follow a task's stream of events.", "watch:watch"),
        ("trace", "Draw a task's tree of calls.", "trace:trace"),
        ("show", "Open one call: messages, prompts and errors.", "show:show"),
        ("tasks", "List tasks, newest first.", "listings:tasks"),
        ("messages", "List calls in the order of their dispatch.", "listings:messages"),
        ("agents", "List agents, or describe one.", "agents:agents"),
        ("plugins", "List plugins and their problems.", "plugins:plugins"),
    ],
    "Take over": [
        ("review", "List, approve, retry, complete or discard calls that wait for a person.", "review:review"),
        ("rollback", "Run a finished call and its ancestors again.", "review:rollback"),
        ("cancel", "Cancel a task and all its calls.", "task:cancel"),
    ],
}
_OWN = {name: Command(name, help, f"reach_core.cli.{at}") for rows in _SECTIONS.values() for name, help, at in rows}


def plugin_commands(plugins: Plugins) -> dict[str, tuple[str, Command]]:
    """The subcommands that plugins supply, each with its plugin's name."""
    found = {}
    for name, (plugin, command) in plugins.by_name("reach_commands").items():
        if not isinstance(command, Command):
            plugins.report(plugin, f"reach_commands returned {command!r}, which is not a Command")
        elif name in _OWN:
            plugins.report(plugin, f"reach_commands claims {name!r}, which the core already supplies")
        else:
            found[name] = plugin, command
    return found


def load_command(command: Command) -> click.Command:
    """Import a subcommand, or raise `ConfigError`."""
    gc.disable()  # an import makes no garbage, and looking for some would take a tenth of a short command's time
    try:
        loaded = resolve_name(command.target)
    except Exception as error:
        raise ConfigError(f"command {command.name!r} failed to load: {type(error).__name__}: {error}") from error
    finally:
        gc.freeze()
        gc.enable()
    if not isinstance(loaded, click.Command):
        raise ConfigError(f"command {command.name!r} failed to load: {command.target} is not a click command")
    return loaded


def _open_missing_streams() -> None:
    """A daemon may be started with them closed. The next files to be opened would then get their numbers."""
    for name, mode in ("stdin", "r"), ("stdout", "w"), ("stderr", "w"):
        if getattr(sys, name) is None:
            number = os.open(os.devnull, os.O_RDWR)  # the lowest that is free, which is this stream's
            os.set_inheritable(number, True)
            setattr(sys, name, os.fdopen(number, mode, encoding="utf-8", closefd=False))


class _Group(click.Group):
    def main(self, *arguments: Any, **options: Any) -> Any:
        _open_missing_streams()
        logs.configure_logging("warning")
        return super().main(*arguments, **options)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*_OWN, *self._supplied(ctx)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _OWN:
            return load_command(_OWN[cmd_name])
        if cmd_name in (supplied := self._supplied(ctx)):
            plugin, command = supplied[cmd_name]
            try:
                return load_command(command)
            except ConfigError as error:
                raise ConfigError(f"plugin {plugin}: {error}") from error
        if ctx.resilient_parsing:
            return None
        raise click.NoSuchCommand(cmd_name, possibilities=[*_OWN, *supplied], ctx=ctx)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections = {title: [(name, help) for name, help, _ in rows] for title, rows in _SECTIONS.items()}
        sections["From plugins"] = sorted((name, command.help) for name, (_, command) in self._supplied(ctx).items())
        width = max(len(name) for rows in sections.values() for name, _ in rows)
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl([(name.ljust(width), help) for name, help in rows])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ReachError as error:
            say(exits.explain(error))
            ctx.exit(exits.code_of(error))
        except UnicodeEncodeError as error:
            if error.encoding != "utf-8":
                raise
            say("Error: an argument is not UTF-8 text: check the terminal's encoding")
            ctx.exit(exits.USAGE)
        except KeyboardInterrupt:
            ctx.exit(exits.INTERRUPTED)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stdout().fileno())  # or Python complains as it flushes on exit
            ctx.exit(exits.BROKEN_PIPE)
        except OSError as error:
            say(f"Error: {error}")
            ctx.exit(exits.FAILED)

    def _supplied(self, ctx: click.Context) -> dict[str, tuple[str, Command]]:
        """The plugins' subcommands. This reads only `[plugins] disabled`: a whole `Config` would slow `--help`."""
        try:
            disabled = [str(name) for name in read_config_file(ctx.params.get("config"))[1]["plugins"]["disabled"]]
        except (ConfigError, KeyError, TypeError):  # the command that reads it in full will say what is wrong
            disabled = []
        return plugin_commands(Plugins(disabled=disabled))


@click.group(
    cls=_Group,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Exit codes: 0 done, 1 failed, 2 usage or configuration, 3 waiting for a person.",
)
@click.option(
    "--config",
    type=click.Path(dir_okay=False, path_type=Path),
    is_eager=True,
    help="Read this file, not the nearest reach.toml.",
)
@click.option("--storage", metavar="URL", help="Use this store, not the configured one.")
@click.version_option(package_name="reach-core", message="reach %(version)s")
def main(config: Path | None, storage: str | None) -> None:
    """Run small agents that reach each other durably."""
