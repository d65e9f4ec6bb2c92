"""Each script has its own environment variables. The worker is a real one, since this changes its whole process."""

import pytest

from tests.support.project import Project, until

READERS = """
import ctypes, multiprocessing, os, subprocess
from concurrent.futures import ThreadPoolExecutor
from os import environ

def read(name):
    return os.getenv(name, "")

def read_in_c(name):
    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_char_p
    return (getenv(name.encode()) or b"").decode()

def in_new_interpreters(name):
    found = []
    for method in ("spawn", "forkserver"):
        os.putenv(name, "as another script has left it")
        with multiprocessing.get_context(method).Pool(1) as pool:
            found.append(pool.apply(os.getenv, [name]))
    return found

def look(name):
    assert os.system(f'printf %s "${name}" > seen; exit 3') == 3 << 8
    with ThreadPoolExecutor() as threads, multiprocessing.get_context("fork").Pool(1) as pool:
        return sorted({
            environ.get(name, ""),
            dict(os.environ).get(name, ""),
            os.environb.get(name.encode(), b"").decode(),
            threads.submit(read, name).result(),
            pool.apply(read_in_c, [name]),
            subprocess.getoutput(f'printf %s "${name}"'),
            open("seen").read(),
        })
"""
LATE_IMPORTER = """
import os, sys
from reach_core import agent

@agent
def late() -> list:
    before = os.getenv("SHARED")
    sys.path.append("old")
    import shared
    return [before, os.getenv("SHARED")]
"""
SCRIPTS = {
    "first": "os.environ['ACCOUNT'] = 'first'; os.environ['SECRET'] = 'kept'; del os.environ['PATH_TO_DROP']",
    "second": "os.environ.setdefault('ACCOUNT', 'second')",
    "third": "import settings",
    "fourth": "import outer",
    "fifth": "import outer",
    "sixth": "import library, shared",
}


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    with Project(tmp_path_factory.mktemp("environment")) as project, pytest.MonkeyPatch.context() as patch:
        project.write("old/readers.py", READERS)
        project.write("old/settings.py", "import os\nos.environ['REGION'] = 'north'")
        project.write("old/outer.py", "import settings")
        project.write("old/shared.py", "import os\nos.environ['SHARED'] = 'yes'")
        project.write("site/library.py", "import os\nos.environ['LIBRARY_HOME'] = 'here'")
        gateway = {"command": {"command": ["sh", "-c", 'printf %s "$SECRET"']}}
        for name, line in SCRIPTS.items():
            source = f"import os\nfrom readers import *\n{line}\ndef put(value): os.environ['LATER'] = value"
            project.write(f"old/{name}.py", source)
            for each in ("look", "put", "read_in_c", "in_new_interpreters"):
                gateway[f"{name}_{each}"] = {"function": f"old/{name}.py:{each}"}
        project.app("import os\nfrom reach_core import agent\n@agent\ndef native(name: str): return os.getenv(name)")
        project.app(LATE_IMPORTER, "late.py")
        project.configure(gateway=gateway)
        patch.setenv("PATH_TO_DROP", "there")
        patch.setenv("PYTHONPATH", str(project.folder / "site"), prepend=":")
        process = project.start("worker")
        patch.undo()
        yield project
        assert process.poll() is None


@pytest.fixture
async def run(worker):
    async with worker.open() as reach:
        await until(reach.overview.workers)
        yield reach.run


async def test_what_a_script_sets_or_deletes_on_import_is_its_own(run):
    assert await run("first_look", "ACCOUNT") == ["first"]
    assert await run("second_look", "ACCOUNT") == ["second"]
    assert await run("second_look", "SECRET") == await run("first_look", "PATH_TO_DROP") == [""]
    assert await run("second_look", "PATH_TO_DROP") == ["there"]
    assert (await run("native", "SECRET"), await run("command")) == (None, "")


async def test_what_a_function_sets_stays_for_its_script_alone(run):
    await run("first_put", "now")
    assert await run("first_look", "LATER") == ["now"]
    assert await run("second_look", "LATER") == [""]


async def test_what_a_helper_sets_goes_to_each_script_that_imports_it(run):
    for script in ("third", "fourth", "fifth"):
        assert await run(f"{script}_look", "REGION") == ["north"]
    assert await run("first_look", "REGION") == [""]


async def test_what_a_helper_sets_goes_to_an_app_that_imports_it_later(run):
    assert await run("late") == [None, "yes"]


async def test_what_a_library_sets_on_import_is_for_everyone(run):
    assert await run("first_look", "LIBRARY_HOME") == ["here"]


async def test_c_code_finds_the_values_of_the_script_that_calls_it(run):
    for script in ("first", "second", "first"):
        assert await run(f"{script}_read_in_c", "ACCOUNT") == script


async def test_a_multiprocessing_child_that_is_not_forked_gets_its_own_script_s_values(run):
    assert await run("first_in_new_interpreters", "SECRET") == ["kept", "kept"]
    assert await run("second_in_new_interpreters", "SECRET") == [None, None]
