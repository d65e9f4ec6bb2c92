"""A function that keeps state in its module runs one call at a time, also beside those that share it."""

import asyncio

import pytest
from reach_gateway import wrap

SCRATCH = """
    import time
    rows = []
    def work(row):
        rows.clear()
        rows.append(row)
        time.sleep(0.02)
        return rows[0]
    def again(row):
        return work(row)
    def look(row):
        seen = rows[:]
        time.sleep(0.02)
        return row if rows == seen else None
"""
HELPER = "seen = {}\ndef note(key): seen[key] = 1"
COUNTER = "def counter(*_):\n    n = 0\n    def count():\n        nonlocal n\n        n += 1\n    return count"


async def test_calls_do_not_mix_up_a_script_s_state(old, caplog):
    async with old(SCRATCH, "work") as reach:
        assert await asyncio.gather(*(reach.run("work", row) for row in range(6))) == list(range(6))
    assert caplog.text.count("work runs one call at a time, since it changes rows at legacy.py:") == 1


async def test_functions_that_change_or_read_the_same_state_take_turns(old):
    async with old(SCRATCH, "work", "again", "look") as reach:
        names = ["look", "work", "again"] * 3
        assert await asyncio.gather(*map(reach.run, names, range(9))) == list(range(9))


async def test_functions_that_take_turns_can_call_each_other(old):
    source = """
        from reach_gateway import proxy
        seen = []
        def even(n):
            seen.append(n)
            return proxy("odd")(n - 1) if n else True
        def odd(n):
            seen.append(n)
            return proxy("even")(n - 1) if n else False
    """
    async with old(source, "even", "odd") as reach:
        assert await asyncio.gather(reach.run("even", 4), reach.run("odd", 4)) == [True, False]


@pytest.mark.parametrize(
    ("first", "second", "settings", "share"),
    [
        ("a.py:put", "a.py:get", {}, True),
        ("a.py:put", "a.py:put_other", {}, False),
        ("a.py:get", "a.py:get", {}, False),
        ("a.py:put", "a.py:get", {"second": {"concurrency": 5}}, False),
        ("a.py:put", "a.py:get", {"first": {"concurrency": 5}}, False),
        ("a.py:put", "b.py:get", {}, True),
        ("b.py:put", "a.py:get", {}, True),
        ("a.py:put", "c.py:pure", {}, False),
        ("a.py:give_arguments", "c.py:pure", {}, True),
    ],
)
async def test_which_functions_share_a_slot(sqlite_project, first, second, settings, share):
    source = """
        import sys
        rows = []
        others = []
        def put(x): rows.append(x)
        def put_other(x): others.append(x)
        def get(): return rows[0]
        def give_arguments(x): sys.argv = ["a", x]
    """
    sqlite_project.write("a.py", source)
    sqlite_project.write("b.py", "from a import rows\ndef put(x): rows.append(x)\ndef get(): return rows[0]")
    sqlite_project.write("c.py", "def pure(): ...")
    sqlite_project.configure(gateway={"first": {"function": first}, "second": {"function": second}}, agents=settings)
    async with sqlite_project.open("first", "second") as reach:
        one, other = (reach.installed[name].shared_slot for name in ("first", "second"))
    assert (one is not None and one == other) == share


async def test_the_table_s_own_concurrency_holds(old, caplog):
    async with old(SCRATCH, "work", concurrency=5) as reach:
        await reach.run("work", 1)
        assert reach.installed["work"].options.concurrency == 5
    assert "one call at a time" not in caplog.text


@pytest.mark.parametrize(
    ("source", "concurrency"),
    [
        ("def work():\n    global count\n    count = 1", 1),
        ("cache = {}\ndef put(x): cache['a'][x] = 1\ndef work(x): put(x)", 1),
        ("class Now: pass\ndef work(x): Now.user = x", 1),
        ("class Tally:\n    def add_up(self, x): self.sum = x\ntally = Tally()\ndef work(x): tally.add_up(x)", 1),
        ("from helper import note\ndef work(x): note(x)", 1),
        ("def work(x):\n    import helper\n    helper.note(x)", 1),
        ("import settings\ndef work(x): settings.user = x", 1),
        ("def work(x):\n    import settings\n    settings.user = x", 1),
        ("def work(x, seen=[]): seen.append(x)", 1),
        ("import io\ntext = io.StringIO()\ndef work(x): text.write(x)", 1),
        ("rows = []\ndef fill(into): into.append(1)\ndef work(): fill(rows)", 1),
        ("rows = dict()\ndef work(x):\n    mine = rows\n    mine[x] = 1", 1),
        ("class Now:\n    @classmethod\n    def be(cls, x): cls.user = x\ndef work(x): Now.be(x)", 1),
        (f"{COUNTER}\nwork = counter()", 1),
        (f"{COUNTER}\n@counter\ndef work(): ...", 1),
        ("import os\ndef work(x): os.environ['WHO'] = x", 1),
        ("import os\ndef work(x): os.environ.update(WHO=x)", 1),
        ("import openai\ndef work(x): openai.api_key = x", 1),
        ("from contextlib import redirect_stdout\ndef work(x):\n    with redirect_stdout(x): ...", 1),
        ("user = None\ndef work(x):\n    global user\n    if user is None: user = x\n    user = None", 1),
        ("client = None\ndef work():\n    global client\n    if client is None: client = object()", 100),
        (f"{COUNTER}\ndef work(): counter()()", 100),
        ("import sys\nUNITS = ['m']\ndef work(x, to=[]): sys.stderr.write(str(UNITS + to))", 100),
        ("import helper\nrows = []\ndef other(x): rows.append(x)\ndef work(x): return x", 100),
        ("import os, settings\nrows = []\ndef work(rows):\n    rows.append(settings.user)\n    os.remove('a')", 100),
        ("class Tally:\n    def add_up(self, x): self.sum = x\ndef work(x): Tally().add_up(x)", 100),
        ("def work(:", 100),
    ],
)
@pytest.mark.parametrize("reference", ["legacy.py:work", "legacy:work"])
def test_state_is_found_in_the_code_that_the_function_uses(sqlite_project, reference, source, concurrency):
    for name, text in {"legacy.py": source, "helper.py": HELPER, "settings.py": "user = None"}.items():
        sqlite_project.write(name, text)
    assert wrap(reference).options.concurrency == concurrency
