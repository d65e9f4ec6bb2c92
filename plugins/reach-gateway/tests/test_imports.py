"""Scripts in different folders get their own modules, as when each runs alone."""

import asyncio
import importlib
import json
import subprocess
import sys

import pytest

from reach_core import NeedsReview

TEAMS = ["billing", "shipping"]
MODELS = """
    from __future__ import annotations
    from dataclasses import dataclass

    @dataclass
    class Line:
        TEAM_number: int

    @dataclass
    class Order:
        line: Line | None = None
        def team(self):
            return "TEAM"

    def team_of(order):
        return order.team()
"""


@pytest.fixture
def teams(sqlite_project):
    """Writes the same files into each team's folder, with its name for TEAM, and wraps `run` of each `job.py`."""

    def write(job, files=(), **options):
        for team in TEAMS:
            for name, text in {"job.py": job, "config.py": "NAME = 'TEAM'", **dict(files)}.items():
                sqlite_project.write(f"{team}/{name}", text.replace("TEAM", team))
        sqlite_project.configure(gateway={team: {"function": f"{team}/job.py:run", **options} for team in TEAMS})
        return sqlite_project

    return write


async def results(project):
    async with project.open(*TEAMS) as reach:
        return [await reach.run(team) for team in TEAMS]


@pytest.mark.parametrize(
    "job",
    [
        "import config\ndef run(): return config.NAME",
        "def run():\n from config import NAME\n return NAME",
        "async def run():\n import config\n return config.NAME",
        "import lib.deep.names\ndef run(): return lib.deep.names.NAME",
        "from lib import *\ndef run(): return relative.NAME",
        "from plain import names\ndef run(): return names.NAME",
        "from circle_a import name as run",
        "from importlib import import_module\ndef run(): return import_module('lib.deep.names').NAME",
        "def run(): return __import__('config').NAME",
        "import pkgutil\ndef run(): return pkgutil.resolve_name('config:NAME')",
        "import sys, config\ndef run(): return sys.modules['config'].NAME",
        "import importlib, config\ndef run():\n config.NAME = None\n return importlib.reload(config).NAME",
        "import sys, config\ndef run():\n config.NAME = None\n del sys.modules['config']\n"
        " return __import__('config').NAME",
        "import replaced\ndef run(): return replaced.NAME",
        "import sys\nsys.path.insert(0, sys.path[0] + '/plain')\nimport names\ndef run(): return names.NAME",
        "import sys\nsys.path = [sys.path[0] + '/plain'] + sys.path\nimport names\ndef run(): return names.NAME",
        "from concurrent.futures import ThreadPoolExecutor\ndef run():\n with ThreadPoolExecutor() as pool:\n"
        "  return pool.submit(__import__, 'config').result().NAME",
    ],
)
async def test_each_script_gets_its_own_helper_however_it_imports_it(teams, job):
    files = {
        "lib/__init__.py": "__all__ = ['relative']",
        "lib/relative.py": "from .deep.names import NAME",
        "lib/deep/__init__.py": "",
        "lib/deep/names.py": "from config import NAME",
        "plain/names.py": "NAME = 'TEAM'",
        "circle_a.py": "import circle_b\nNAME = 'TEAM'\ndef name(): return circle_b.circle_a.NAME",
        "circle_b.py": "import circle_a",
        "replaced.py": "import sys, types\nsys.modules[__name__] = types.SimpleNamespace(NAME='TEAM')",
    }
    path = list(sys.path)
    assert await results(teams(job, files)) == TEAMS
    assert sys.path == path


async def test_concurrent_calls_import_a_helper_once_and_see_it_whole(teams):
    job = """
        import threading
        together, imports = threading.Barrier(4), []
        def run():
            together.wait()
            import slow
            return [slow.NAME, len(imports)]
    """
    slow = "import job, time\njob.imports.append(1)\ntime.sleep(0.05)\nNAME = 'TEAM'"
    async with teams(job, {"slow.py": slow}, concurrency=4).open(*TEAMS) as reach:
        assert await asyncio.gather(*map(reach.run, TEAMS * 4)) == [[team, 1] for team in TEAMS * 4]


async def test_two_threads_that_enter_a_circular_import_from_both_ends_finish(teams):
    job = """
        import threading
        from concurrent.futures import ThreadPoolExecutor
        together = threading.Barrier(2)
        def run():
            with ThreadPoolExecutor(2) as pool:
                return {module.NAME for module in pool.map(__import__, ["left", "right"])}
    """
    half = "import job\njob.together.wait()\nimport {}\nNAME = 'TEAM'"
    files = {"left.py": half.format("right"), "right.py": half.format("left")}
    assert await results(teams(job, files)) == [[team] for team in TEAMS]


async def test_a_helper_that_only_another_folder_has_is_not_found(teams):
    job = """
        def run():
            try:
                import local_settings
            except ImportError:
                return "defaults"
            return "local"
    """
    project = teams(job)
    project.write("billing/local_settings.py", "")
    assert await results(project) == ["local", "defaults"]
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("local_settings")


def test_a_helper_named_like_a_library_hides_it_from_its_own_folder_only(teams):
    job = """
        import email, json, wave
        import smtplib, uses_wave
        def run():
            return [email.NAME, json.NAME, wave.NAME, smtplib.quoteaddr("A <a@b>"), uses_wave.FORMAT]
    """
    project = teams(job, dict.fromkeys(["email.py", "json.py", "wave.py"], "NAME = 'TEAM'"))
    project.write("uses_wave.py", "from wave import WAVE_FORMAT_PCM as FORMAT")
    project.app("""
        from reach_core import agent
        @agent
        async def both(ctx):
            found = [await ctx.call("billing"), await ctx.call("shipping")]
            import json, email.mime.text
            return json.loads(json.dumps([*found, email.mime.text.MIMEText("a").get_content_type()]))
    """)
    expected = [[team, team, team, "<a@b>", 1] for team in TEAMS]
    assert json.loads(project.run("run", "both").stdout) == [*expected, "text/plain"]


async def test_pickles_are_exchanged_with_the_script_run_alone(teams):
    job = """
        import pathlib, pickle
        FILE = pathlib.Path(__file__).with_name("order.pickle")
        def run():
            order = pickle.loads(FILE.read_bytes())
            FILE.write_bytes(pickle.dumps(order))
            return order.team()
    """
    project = teams(job, {"models.py": MODELS})

    def alone(team, code):
        command = [sys.executable, "-c", f"import job, pickle; {code}"]
        return subprocess.check_output(command, cwd=project.folder / team, text=True).strip()

    for team in TEAMS:
        alone(team, "import models; job.FILE.write_bytes(pickle.dumps(models.Order()))")
    async with project.open(*TEAMS) as reach:
        assert [await reach.run(team) for team in TEAMS * 2] == TEAMS * 2
    assert [alone(team, "print(job.run())") for team in TEAMS] == TEAMS


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_process_pool_runs_the_folder_s_own_helper(teams, method):
    job = f"""
        import multiprocessing, models
        from concurrent.futures import ProcessPoolExecutor
        def run(_=None):
            with ProcessPoolExecutor(1, multiprocessing.get_context("{method}")) as pool:
                return pool.submit(models.team_of, models.Order()).result()
    """
    project = teams(job, {"models.py": MODELS})
    project.write("models.py", MODELS.replace("TEAM", "app"))
    project.app("""
        import models, pickle
        from reach_core import agent
        @agent
        async def both(ctx):
            found = [await ctx.call("billing"), await ctx.call("shipping")]
            return [*found, pickle.loads(pickle.dumps(models.Order())).team()]
    """)
    assert json.loads(project.run("run", "both").stdout) == [*TEAMS, "app"]


async def test_a_payload_is_checked_against_the_folder_s_own_types(teams):
    job = "from models import Order\ndef run(order: Order): return [order.team(), order.line]"
    async with teams(job, {"models.py": MODELS}).open(*TEAMS) as reach:
        for team in TEAMS:
            assert await reach.run(team, {"line": {f"{team}_number": "7"}}) == [team, {f"{team}_number": 7}]


async def test_two_scripts_of_one_folder_share_their_helper(sqlite_project):
    sqlite_project.write("old/state.py", "items = []")
    sqlite_project.write("old/writer.py", "import state\ndef add(item): state.items.append(item)")
    sqlite_project.write("old/reader.py", "def read():\n import state\n return state.items")
    sqlite_project.configure(
        gateway={"add": {"function": "old/writer.py:add"}, "read": {"function": "old/reader.py:read"}}
    )
    async with sqlite_project.open("add", "read") as reach:
        await reach.run("add", "a")
        assert await reach.run("read") == ["a"]


@pytest.mark.parametrize("first_import", ["import state", ""])
def test_an_app_and_a_script_that_import_the_same_file_share_it(sqlite_project, first_import):
    sqlite_project.write("state.py", "items = []")
    sqlite_project.write("legacy.py", "import state\ndef add(item): state.items.append(item)")
    sqlite_project.configure(gateway={"add": {"function": "legacy:add"}})
    sqlite_project.app(f"""
        {first_import}
        from reach_core import agent
        @agent
        async def read(ctx):
            await ctx.call("add", "a")
            import state
            return state.items
    """)
    assert json.loads(sqlite_project.run("run", "read").stdout) == ["a"]


def test_an_agent_that_a_script_calls_through_a_proxy_gets_the_program_s_modules(teams):
    project = teams("import config, reach_gateway\ndef run(): return [reach_gateway.proxy('name')(), config.NAME]")
    project.write("config.py", "NAME = 'app'")
    project.app("""
        import importlib
        from reach_core import agent
        @agent
        async def name() -> str:
            return importlib.import_module("config").NAME
    """)
    assert json.loads(project.run("run", "billing").stdout) == ["app", "billing"]


async def test_a_helper_that_fails_to_import_is_not_left_half_loaded(teams):
    project = teams("def run():\n import broken\n return 1", {"broken.py": "raise ValueError('TEAM is broken')"})
    async with project.open(*TEAMS) as reach:
        for team in TEAMS * 2:
            with pytest.raises(NeedsReview, match=f"{team} is broken"):
                await reach.run(team)


async def test_resources_are_read_from_a_package_without_an_init_file(teams):
    job = "from importlib.resources import files\ndef run(): return (files('prompts') / 'intro.txt').read_text()"
    assert await results(teams(job, {"prompts/intro.txt": "TEAM"})) == TEAMS
