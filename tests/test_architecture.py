"""Imports point one way and change nothing, and the core needs nothing that only POSIX has."""

import ast
import json
import signal
import subprocess
import sys
import tomllib
from functools import cache
from importlib import import_module
from importlib.metadata import packages_distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.distributions import ALL, CORE, LIBRARIES, PLUGINS, ROOT

OURS = {distribution.package for distribution in ALL}
PUBLIC = {
    "reach_core",
    "reach_core.extend",
    "reach_core.storage",
    "reach_core.cli",
    "reach_core.testing",
    "reach_insights",
    "reach_tables",
}


@cache
def imports(distribution, within=None):
    """Each import in the source, those inside functions too, as a module and the name taken from it."""
    found = set()
    for path in distribution.files("*.py"):
        if within and within not in path.relative_to(distribution.folder).parts:
            continue
        nodes = list(ast.walk(ast.parse(path.read_bytes())))
        for node in nodes:
            if isinstance(node, ast.Import):
                found |= {(alias.name, name) for alias in node.names for name in taken_from(alias, nodes) or [""]}
            elif isinstance(node, ast.ImportFrom):
                found |= {(node.module, alias.name) for alias in node.names}
    return frozenset(found)


def taken_from(alias, nodes):
    """The names that follow a module of ours in a file that imports it whole, as in `reach_core.Settings`."""
    if top(alias.name) not in OURS:
        return []
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    return [node.attr for node in attributes if ast.unparse(node.value) == (alias.asname or alias.name)]


def top(module):
    return module.partition(".")[0]


def modules(distribution):
    paths = [path.relative_to(distribution.folder).with_suffix("") for path in distribution.files("*.py")]
    return [".".join(path.parts).removesuffix(".__init__") for path in paths if path.name != "__main__"]


@pytest.fixture(scope="module")
def providers():
    return packages_distributions() | {package: [package] for package in OURS}


def test_the_core_imports_no_plugin_and_no_client():
    used = {top(module) for module, _ in imports(CORE)}
    assert used & {*OURS, "redis", "openai", "anthropic"} == {"reach_core"}


@pytest.mark.parametrize("plugin", PLUGINS, ids=str)
def test_a_plugin_imports_only_public_names(plugin):
    borrowed = [(module, name) for module, name in imports(plugin) if top(module) in OURS - {plugin.package}]
    assert borrowed
    assert [pair for pair in borrowed if pair[0] not in PUBLIC or pair[1] not in import_module(pair[0]).__all__] == []


@pytest.mark.parametrize("library", LIBRARIES, ids=str)
def test_a_library_imports_nothing_else_of_ours(library):
    assert {top(module) for module, _ in imports(library)} & OURS == {library.package}


def test_the_built_in_plugins_import_only_public_names():
    borrowed = [pair for pair in imports(CORE, within="builtin") if top(pair[0]) == "reach_core"]
    borrowed = [pair for pair in borrowed if not pair[0].startswith("reach_core.builtin")]
    assert borrowed
    assert [pair for pair in borrowed if pair[0] not in PUBLIC or pair[1] not in import_module(pair[0]).__all__] == []


@pytest.mark.parametrize("module", sorted(PUBLIC))
def test_every_public_name_exists(module):
    assert [name for name in import_module(module).__all__ if not hasattr(import_module(module), name)] == []


@pytest.mark.parametrize("distribution", ALL, ids=str)
def test_a_distribution_declares_what_it_imports_with_a_lower_bound(distribution, providers):
    project = distribution.project
    lists = [project["dependencies"], *project.get("optional-dependencies", {}).values()]
    required = [Requirement(line) for lines in lists for line in lines]
    declared = {canonicalize_name(each.name) for each in required if ">=" in str(each.specifier)}
    used = {top(module) for module, _ in imports(distribution)} - sys.stdlib_module_names - {distribution.package}
    assert [module for module in used if declared.isdisjoint(map(canonicalize_name, providers[module]))] == []


def test_every_plugin_is_taken_from_the_checkout_and_type_checked():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    assert set(settings["dependency-groups"]["plugins"]) == set(map(str, PLUGINS + LIBRARIES))
    assert settings["tool"]["uv"]["sources"] == {str(each): {"workspace": True} for each in ALL}
    assert set(settings["tool"]["mypy"]["packages"]) == OURS


IMPORT_ALL = """
import builtins, concurrent.futures, gc, importlib, json, logging, os, signal, sys, threading, warnings
import structlog

def state():
    return {
        "files": os.listdir(), "folder": os.getcwd(), "environment": dict(os.environ), "path": list(sys.path),
        "threads": threading.enumerate(), "signals": [*map(signal.getsignal, signal.valid_signals())],
        "logging": (logging.root.level, list(logging.root.handlers), structlog.is_configured()),
        "streams": (sys.stdin, sys.stdout, sys.stderr, builtins.print), "warnings": list(warnings.filters),
        "collector": (gc.isenabled(), gc.get_threshold()), "hooks": (sys.excepthook, sys.exit, list(sys.meta_path)),
        "patches": (threading.Thread.start, concurrent.futures.ThreadPoolExecutor.submit),
    }

theirs, ours = json.load(sys.stdin)
for name in theirs:  # what libraries do on import is not ours to answer for
    importlib.import_module(name)
before = state()
for name in ours:
    importlib.import_module(name)
print([key for key, value in state().items() if value != before[key]])
"""


@pytest.mark.timeout(300)
def test_importing_changes_nothing():
    theirs = {module for each in ALL for module, _ in imports(each) if top(module) not in OURS}
    names = json.dumps([sorted(theirs - sys.stdlib_module_names), [name for each in ALL for name in modules(each)]])
    done = subprocess.run([sys.executable, "-c", IMPORT_ALL], input=names, capture_output=True, text=True)
    assert (done.stdout, done.returncode) == ("[]\n", 0), done.stderr


WITHOUT_POSIX = """
import asyncio, builtins, os, signal, sys, time

sys.modules.update(dict.fromkeys("fcntl grp pty pwd resource syslog termios tty uvloop".split()))
for holder, names in {
    os: "fork forkpty register_at_fork killpg setsid getpgid setpgid getpgrp getuid geteuid getgid chown fchown "
    "fchmod fdatasync mkfifo uname nice getloadavg sched_getaffinity sysconf pread pwrite O_NONBLOCK O_DIRECTORY",
    signal: "SIGKILL SIGHUP SIGQUIT SIGPIPE SIGCHLD SIGALRM SIGUSR1 SIGUSR2 SIGSTOP SIGCONT SIGWINCH alarm setitimer "
    "pthread_kill pthread_sigmask",
    time: "tzset clock_gettime",
    asyncio.SelectorEventLoop: "add_signal_handler remove_signal_handler create_unix_server create_unix_connection",
}.items():
    for name in vars(holder).keys() & names.split():
        delattr(holder, name)
os.process_cpu_count = os.cpu_count  # as Python 3.13 defines it where there is no sched_getaffinity

class WindowsSys:
    platform = "win32"
    def __getattr__(self, name): return getattr(sys, name)
    def __setattr__(self, name, value): setattr(sys, name, value)

def importing(name, globals=None, *rest, real=builtins.__import__, **named):
    ours = (globals or {}).get("__name__", "").startswith("reach_core")
    return WindowsSys() if ours and name == "sys" else real(name, globals, *rest, **named)

builtins.__import__ = importing  # libraries still see the true platform, since they would load Windows' own modules
"""
APP = """
import os
from reach_core import Context, agent

@agent
def shout(word: str) -> str:
    assert not hasattr(os, "fork"), "the stand-in is not in effect"
    return word.upper()

@agent
async def both(ctx: Context, text: str) -> str:
    return " ".join(await ctx.gather(*(ctx.call(shout, word) for word in text.split())))
"""


@pytest.fixture
def without_posix(sqlite_project, monkeypatch):
    """A stand-in for Windows, and no more: it cannot show what Windows' paths, locks, pipes or consoles would do."""
    sqlite_project.write("site/sitecustomize.py", WITHOUT_POSIX)
    monkeypatch.setenv("PYTHONPATH", str(sqlite_project.folder / "site"))
    sqlite_project.app(APP)
    sqlite_project.configure(plugins={"disabled": [str(plugin) for plugin in PLUGINS]})
    return sqlite_project


def test_the_core_imports_and_runs_a_job_without_posix(without_posix):
    subprocess.run([sys.executable, "-c", f"import {', '.join(modules(CORE))}"], check=True)
    assert without_posix.run("run", "both", "größer text").stdout == "GRÖSSER TEXT\n"


def test_supervised_workers_serve_and_stop_without_posix(without_posix):
    without_posix.configure(worker={"processes": {"normal": 1}})
    worker = without_posix.start("worker")
    task = without_posix.run("submit", "both", "a b").stdout.strip()
    assert without_posix.run("result", task, "--wait", 60).stdout == "A B\n"
    worker.send_signal(signal.SIGINT)
    assert worker.wait() == 0
    assert "Traceback" not in worker.log.read_text()
