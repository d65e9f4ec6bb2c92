import os

import pytest

GREETER = """
import click
from reach_core import Command, NotFound, hookimpl
from reach_core.cli import asynchronous, json_option, open_reach, print_json

@hookimpl
def reach_commands():
    return [Command("namespace", "Print the namespace.", "greeter:namespace")]

@click.command()
@click.option("--fail", is_flag=True)
@json_option
@asynchronous
async def namespace(fail, as_json):
    async with open_reach() as reach:
        if fail:
            raise NotFound("no such \\x1b[31mthing")
        print_json(reach.config.namespace)
"""
HOOK = "from reach_core import Command, hookimpl\n@hookimpl\ndef {}():\n    {}\n"
BROKEN = {
    "unloadable": ("import no_such_module", "failed to load"),
    "misspelt": (HOOK.format("reach_agent", "return []"), "there is no hook reach_agent"),
    "raising": (HOOK.format("reach_metrics", "1 / 0"), "ZeroDivisionError"),
    "usurper": (HOOK.format("reach_commands", "return [Command('run', '', 'a:b')]"), "claims 'run'"),
    "hollow": (HOOK.format("reach_commands", "return [Command('hollow', '', 'hollow:nothing')]"), "AttributeError"),
}


@pytest.fixture
def install(app, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(app.folder / "site"))

    def install(name, source):
        app.write(f"site/{name}.py", source)
        app.write(f"site/{name}-1.dist-info/METADATA", f"Name: {name}\nVersion: 1\n")
        app.write(f"site/{name}-1.dist-info/entry_points.txt", f"[reach]\n{name} = {name}\n")

    return install


def imported(project, *arguments):
    log = project.run(*arguments, env=os.environ | {"PYTHONVERBOSE": "1"}).stderr
    return {line.split("'")[1].partition(".")[0] for line in log.splitlines() if line.startswith("import '")}


def test_help_and_status_import_only_what_they_need(app):
    heavy = {"rich", "structlog", "openai", "anthropic", "redis", "httpx2", "fastapi", "numpy", "jsonschema"}
    assert "click" in (modules := imported(app, "--help"))
    assert not modules & {*heavy, "pydantic", "asyncio"}
    assert not imported(app, "status", app.json("submit", "echo", "x")["task_id"]) & heavy


def test_a_plugins_command_is_listed_run_and_has_its_errors_shortened(app, install):
    install("greeter", GREETER)
    app.configure(namespace="mine")
    assert "Print the namespace." in app.run("--help").stdout
    assert app.json("namespace") == "mine"
    assert app.run("namespace", "--fail", check=2).stderr == "Error: no such [31mthing\n"
    assert "Did you mean 'namespace'" in app.run("namespase", check=2).stderr


def test_a_disabled_plugin_has_no_command(app, install):
    install("greeter", GREETER)
    app.configure(plugins={"disabled": ["greeter"]})
    assert "namespace" not in app.run("--help").stdout
    app.run("namespace", check=2)
    assert [plugin["name"] for plugin in app.json("plugins") if plugin["disabled"]] == ["greeter"]


def test_broken_plugins_are_reported_by_name_and_the_rest_works(app, install):
    for name, (source, _) in BROKEN.items():
        install(name, source)
    problems = {plugin["name"]: plugin["problems"] for plugin in app.json("plugins", check=1)}
    for name, (_, problem) in BROKEN.items():
        assert problem in problems[name][0]
    assert "plugin raising: reach_metrics failed" in app.run("plugins", check=1).stderr
    assert "plugin hollow" in app.run("hollow", check=2).stderr
    assert app.run("run", "echo", "x").stdout == "x\n"
