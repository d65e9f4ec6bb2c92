"""Every hook is documented and works, and no plugin can take another down."""

import asyncio
import inspect
import re
import sys
import time
from pathlib import Path

import pytest

from reach_core import ConfigError, UnknownAgent, hookspecs
from reach_core.extend import Host
from reach_core.plugins import HOOKS
from tests.support.project import until

PAGE = Path(__file__).parents[1] / "docs" / "plugins.md"
APP = """
from reach_core import Context, Failure, agent

@agent
async def ask(ctx: Context, text: str) -> str:
    return await ctx.complete("Answer.", text)

@agent
async def picky(text: str) -> str:
    if text == "bad":
        raise Failure("cannot take it")
    return text
"""
HEAD = "from reach_core import Storage, agent, hookimpl\n"


@pytest.fixture
def project(sqlite_project):
    sqlite_project.app(APP)
    return sqlite_project


@pytest.fixture
def install(project, monkeypatch):
    """Leaves what pip would, where this process and the commands it starts will find it."""
    modules = []
    monkeypatch.setenv("PYTHONPATH", str(project.folder / "site"))

    def install(name, source, module=None):
        modules.append(module := module or name)
        project.write(f"site/{module}.py", source)
        project.write(f"site/{module}-1.dist-info/METADATA", f"Name: {module}\nVersion: 1\n")
        project.write(f"site/{module}-1.dist-info/entry_points.txt", f"[reach]\n{name} = {module}\n")
        monkeypatch.syspath_prepend(project.folder / "site")

    yield install
    for module in [*modules, "app"]:
        sys.modules.pop(module, None)


def supplying(name, answer):
    return f"{HEAD}@hookimpl\ndef reach_agents():\n    return [agent(name={name!r})(lambda text: {answer!r})]"


def problems_of(reach):
    return {status.name: " ".join(status.problems) for status in reach.overview.plugins() if status.problems}


def section_of(hook):
    found = re.search(rf"^### `{hook}\(.*?(?=^##)", PAGE.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    assert found, f"{PAGE.name} has no section for {hook}"
    return found[0]


def use_agents(project, request):
    project.configure(greeting={"word": "Hej"})
    assert project.run("run", "greet", "Ada").stdout == "Hej, Ada!\n"


def use_adapters(project, request):
    project.configure(models={"default": {"adapter": "parrot", "model": "grey"}})
    assert project.run("run", "ask", "Pieces of eight").stdout == "Pieces of eight\n"


def use_storage(project, request):
    url = request.getfixturevalue("redis_server").url
    project.configure(storage=f"secret://{project.write('url.txt', url)}", namespace="documented-store")
    task = project.json("submit", "picky", "x")["task_id"]
    assert project.json("--storage", url, "status", task)["task_id"] == task


def use_escalators(project, request):
    project.configure(escalation={"desktop": {"program": "echo"}})
    assert re.search("^picky: '.*cannot take it", project.run("run", "picky", "bad", check=1).stderr, re.MULTILINE)


def use_metrics(project, request):
    project.configure(tally={})
    assert "tasks completed: 1" in project.run("run", "picky", "x").stderr


def use_services(project, request):
    async def beats():
        async with project.open("picky") as reach:
            return await until(lambda: reach.run("last_beat"))

    assert asyncio.run(beats()) == pytest.approx(time.time(), abs=60)


def use_hookspecs(project, request):
    request.getfixturevalue("install")(
        "a_dictionary", f"{HEAD}@hookimpl(optionalhook=True)\ndef glossary_terms(language): return [language.upper()]"
    )

    async def terms():
        async with project.open("picky") as reach:
            return await reach.run("terms", "en")

    assert asyncio.run(terms()) == ["EN"]


def use_commands(project, request):
    project.run("submit", "picky", "x")
    assert project.run("backlog").stdout == "1\n"


@pytest.mark.parametrize("hook", HOOKS)
def test_a_hook_is_documented_with_its_signature_timing_and_errors(hook):
    signature = inspect.signature(getattr(hookspecs, hook))
    returns = signature.return_annotation.replace("[Any, Any]", "")
    assert section_of(hook).startswith(f"### `{hook}({', '.join(signature.parameters)}) -> {returns}`")
    assert "**Runs**" in section_of(hook)
    assert "**An exception**" in section_of(hook)


@pytest.mark.parametrize("hook", HOOKS)
def test_the_documented_example_of_a_hook_works_once_installed(hook, project, install, request):
    name, source = re.search(r'title="(\w+)\.py"\n(.*?)```', section_of(hook), re.DOTALL).groups()
    assert f"def {hook}(" in source
    install(name, source)
    globals()[hook.replace("reach_", "use_")](project, request)


BROKEN = {
    "a missing module": ("import no_such_module", "failed to load: ModuleNotFoundError"),
    "a syntax error": ("def (", "failed to load: SyntaxError"),
    "an exit on import": ("raise SystemExit(1)", "failed to load: SystemExit"),
    "a misspelt hook": ("@hookimpl\ndef reach_agent(): return []", "there is no hook reach_agent"),
    "a misspelt parameter": ("@hookimpl\ndef reach_agents(settings): return []", "settings"),
    "no decorator": ("def reach_agents(): return []", "reach_agents lacks the decorator"),
    "no hook": ("def agents(): return []", "it has no hook"),
    "an exit in a hook": ("@hookimpl\ndef reach_agents(): raise SystemExit(1)", "reach_agents failed: SystemExit"),
    "half an escalator": ("class E: name = 'e'\n@hookimpl\ndef reach_escalators(): return [E]", "has no Settings"),
    "a wrapper": ("@hookimpl(wrapper=True)\ndef reach_agents(): return (yield)", "reach_agents is a hook wrapper"),
    "a service that fails": (
        "@hookimpl\ndef reach_services(): return [lambda reach: 1 / 0]",
        "service failed to start",
    ),
    "no list": ("@hookimpl\ndef reach_agents(): pass", "must return a list"),
    "no agent": ("@hookimpl\ndef reach_agents(): return [len]", "reach_agents returned"),
    "the project's agent": (supplying("picky", "usurped"), "its agent 'picky' is left out"),
    "the core's store": ("@hookimpl\ndef reach_storage(): return [Storage('sqlite', None)]", "claims 'sqlite'"),
    **{
        f"an exception in {hook}": (f"@hookimpl\ndef {hook}(): 1 / 0", f"{hook} failed: ZeroDivisionError")
        for hook in HOOKS
        if hook != "reach_commands"  # which only the command runs: see tests/cli
    },
}


@pytest.mark.parametrize(("source", "problem"), BROKEN.values(), ids=BROKEN)
async def test_a_broken_plugin_is_named_and_the_others_work(source, problem, project, install, caplog):
    install("broken", HEAD + source)
    install("sound", supplying("sound", "works"))
    project.configure(models={"default": {"adapter": "openai", "model": "unused"}})
    async with project.open("sound", "picky") as reach:
        assert [await reach.run(name, "x") for name in ("sound", "picky")] == ["works", "x"]
        assert list(problems_of(reach)) == ["broken"]
        assert problem in problems_of(reach)["broken"]
    assert "plugin broken: " in caplog.text


async def test_of_two_claims_to_an_agent_s_name_the_first_stands(project, install):
    install("second", supplying("shared", "second"))
    install("first", supplying("shared", "first"))
    async with project.open("shared") as reach:
        assert await reach.run("shared", "x") == "first"
        assert problems_of(reach) == {"second": "reach_agents claims 'shared', which plugin first already supplies"}


@pytest.mark.parametrize(("marked", "mark"), [("second", "tryfirst"), ("first", "trylast")])
async def test_tryfirst_and_trylast_decide_who_gets_a_name(project, install, marked, mark):
    for name in ("first", "second"):
        source = supplying("shared", name)
        install(name, source.replace("@hookimpl", f"@hookimpl({mark}=True)") if name == marked else source)
    async with project.open("shared") as reach:
        assert await reach.run("shared", "x") == "second"


async def test_the_documented_effect_works_through_a_crash_from_a_package_of_its_own(project, install):
    page = PAGE.with_name("extending.md").read_text("utf-8")
    install("shared_cache", re.search(r'title="shared_cache.py"\n(.*?)```', page, re.DOTALL)[1])
    project.configure(worker={"lease": 1})
    project.app("""
        import os, uuid
        from reach_core import agent
        from shared_cache import cached

        @agent
        async def stamp(ctx) -> str:
            value = await cached(ctx, "stamp", lambda: ctx.step(lambda: uuid.uuid4().hex))
            if not os.path.exists("before"):
                with open("before", "w") as file:
                    file.write(value)
                os._exit(9)
            return value
    """)
    async with project.open() as reach:
        task, dying = await reach.submit("stamp"), project.start("worker")
        await until(lambda: dying.poll() == 9)
        records = Host(reach).records("shared_cache")
        assert await records.names("st") == ["stamp"]
        await records.put("stamp", b"changed meanwhile")
        project.start("worker")
        assert await task.result() == (project.folder / "before").read_text()
        assert [remark.text for remark in (await reach.call(task.id)).remarks] == ["a miss"]
        assert await reach.run("stamp") == "changed meanwhile"


async def test_two_packages_cannot_share_an_entry_point_unnoticed(project, install):
    install("twin", supplying("one", ""), module="twin_one")
    install("twin", supplying("two", ""), module="twin_two")
    async with project.open() as reach:
        [missing] = {"one", "two"} - reach.installed.keys()
        assert f"twin-{missing} claims this name too" in problems_of(reach)["twin"]


async def test_a_disabled_plugin_is_not_imported_and_its_table_may_stay(project, install):
    install("off", supplying("off", ""))
    project.configure(plugins={"disabled": ["off"]}, off={"key": 1})
    async with project.open() as reach:
        with pytest.raises(UnknownAgent):
            await reach.submit("off", "x")
    assert "off" not in sys.modules


@pytest.mark.parametrize("settings", [{"plugins": {"disabled": ["sond"]}}, {"sond": {}}])
async def test_a_misspelt_plugin_in_the_configuration_is_refused(settings, project, install):
    install("sound", supplying("sound", ""))
    project.configure(**settings)
    with pytest.raises(ConfigError, match="did you mean 'sound'"):
        await project.open().__aenter__()


def test_a_mistake_in_a_plugin_s_table_stops_the_command(project, install):
    install("greeting", re.search(r'\.py"\n(.*?)```', section_of("reach_agents"), re.DOTALL)[1])
    project.configure(greeting={"wrod": "Hej"})
    assert "unknown key greeting.wrod" in project.run("run", "greet", "Ada", check=2).stderr
