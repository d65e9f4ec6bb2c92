"""A function that keeps state in its module runs one call at a time."""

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
"""
HELPER = "seen = {}\ndef note(key): seen[key] = 1"


async def test_calls_do_not_mix_up_a_script_s_state(old, caplog):
    async with old(SCRATCH, "work") as reach:
        assert await asyncio.gather(*(reach.run("work", row) for row in range(6))) == list(range(6))
    assert caplog.text.count("work runs one call at a time, since it changes rows at legacy.py:") == 1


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
