import json
import os
import signal
import subprocess

import pytest

from tests.support.project import until

READERS = """
import datetime
from reach_core import agent

def numbers(path):
    if not (words := path.read_text().split()):
        raise ValueError("the file has no numbers")
    return [int(word) for word in words]

@agent(reader=numbers)
def total(values: list[int]) -> int:
    return sum(values)

@agent
def weekday(day: datetime.date) -> int:
    return day.weekday()

@agent
def untyped(value):
    return [value]

@agent
def in_hex(data: bytes) -> str:
    return data.hex()

@agent
def greet(name: str = "world") -> str:
    return f"hello {name}"
"""


@pytest.mark.parametrize(
    ("arguments", "result"),
    [
        (["echo", '{"a": 1}'], '{"a": 1}'),
        (["twice", "3"], 12),
        (["weekday", "2027-01-02"], 5),
        (["untyped", "some text"], ["some text"]),
        (["untyped", "[1]"], [[1]]),
        (["greet"], "hello world"),
        (["in_hex", "name"], "6e616d65"),
    ],
)
def test_input_is_text_or_json_by_the_agents_type(app, arguments, result):
    app.app(READERS, "readers.py")
    assert app.json("run", *arguments) == result


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["eccho", "x"], "did you mean 'echo'"),
        (["same", '{"item": '], "Invalid JSON"),
        (["same", '{"item": "tea", "amount": "many"}'], "amount: Input should be a valid integer"),
        (["double"], "is missing"),
        (["echo", os.fsdecode("你好".encode("gbk"))], "not UTF-8"),
        (["echo", "x", "--file", "app.py"], "only one of"),
    ],
)
def test_a_mistake_gets_a_short_message_and_submits_nothing(app, arguments, cause):
    done = app.run("run", *arguments, check=2)
    assert cause in done.stderr
    assert "Traceback" not in done.stderr
    assert done.stdout == ""
    assert app.json("tasks") == []


def test_a_file_is_decoded_as_utf8_with_or_without_a_mark(app):
    (app.folder / "marked.txt").write_text("你好\n", encoding="utf-8-sig")
    (app.folder / "gbk.txt").write_text("你好", encoding="gbk")
    assert app.json("run", "echo", "--file", "marked.txt") == "你好\n"
    assert app.json("run", "echo", "-", input="piped") == "piped"
    assert "gbk.txt is not UTF-8" in app.run("run", "echo", "--file", "gbk.txt", check=2).stderr


def test_an_agent_that_takes_bytes_gets_a_file_as_it_is(app):
    app.app(READERS, "readers.py")
    (app.folder / "scan.pdf").write_bytes(b"%PDF\xe2\r\n")
    assert app.json("run", "in_hex", "--file", "scan.pdf") == "25504446e20d0a"


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_with_a_mark_is_read_like_utf8_and_measured_like_it(app, encoding):
    app.configure(limits={"payload_bytes": 100})
    text = "上\u2028" + "x" * 80  # in UTF-16, one byte of 上 is that of a newline
    (app.folder / "in.txt").write_bytes(f'\ufeff"{text}"\r\n"b"\r\n'.encode(encoding))
    (app.folder / "one.txt").write_bytes(f"\ufeff{text}\r\n".encode(encoding))
    assert app.json("run", "echo", "--file", "one.txt") == f"{text}\r\n"
    assert app.run("run", "echo", "--each", "in.txt").stdout == f"{text}\nb\n"


def test_a_nul_is_not_taken_for_a_sign_of_utf16(app):
    assert app.json("run", "echo", "-", input=".\0./a\0") == ".\0./a\0"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ('"a"\n"你好"\n'.encode("gbk"), "line 2: it is not UTF-8"),
        ('"a"'.encode("utf-16")[:-1], "in.txt is not"),
    ],
)
def test_each_refuses_a_file_that_is_not_text(app, data, cause):
    (app.folder / "in.txt").write_bytes(data)
    assert cause in app.run("submit", "echo", "--each", "in.txt", check=2).stderr
    assert app.json("tasks") == []


def test_a_pipeline_reads_its_file_as_its_first_stage_does(app):
    app.app(READERS, "readers.py")
    app.configure(pipelines={"sum_up": ["total", "double"]})
    app.configure(limits={"payload_bytes": 100})
    app.write("numbers.txt", "1 2 3" + " " * 100)
    assert app.json("run", "sum_up", "--file", "numbers.txt") == 12
    assert app.json("run", "sum_up", "--file", "-", input="4 5") == 18
    assert "has no numbers" in app.run("run", "sum_up", "--file", "-", input="", check=2).stderr


@pytest.mark.parametrize("option", ["--file", "--each"])
def test_oversize_input_is_refused_before_its_end(app, option):
    app.configure(limits={"payload_bytes": 1000})
    process = app.start("submit", "echo", option, "-", stdin=subprocess.PIPE)
    process.stdin.write("x" * 20_000)
    process.stdin.flush()
    assert process.wait() == 2
    assert "limits.payload_bytes = 1,000" in process.log.read_text()


async def test_an_agent_served_elsewhere_is_checked_by_its_published_schema(stored_app):
    worker = stored_app.start("worker")
    await until(lambda: "worker started" in worker.log.read_text())
    stored_app.configure(apps=[])
    assert stored_app.json("run", "echo", "[1") == "[1"
    assert "$.amount" in stored_app.run("submit", "same", '{"item": "a", "amount": "b"}', check=2).stderr


def test_each_prints_results_in_the_order_of_the_input(stored_app):
    numbers = range(100, 1600)
    stored_app.write("in.jsonl", "\ufeff" + "\r\n\n".join(map(str, numbers)))
    assert stored_app.run("run", "double", "--each", "in.jsonl").stdout.split() == [str(2 * n) for n in numbers]


def test_each_checks_every_line_before_it_submits_any(app):
    app.write("in.jsonl", '1\n\n2\n"three"\n')
    assert "in.jsonl, line 4" in app.run("submit", "double", "--each", "in.jsonl", check=2).stderr
    assert app.json("tasks") == []


def test_a_failed_line_keeps_its_place(app):
    app.write("in.jsonl", "1\n13\n\n2\n")
    done = app.run("run", "double", "--each", "in.jsonl", check=1)
    assert done.stdout == "2\n\n4\n"
    assert "Line 2: double" in done.stderr
    lines = app.run("run", "double", "--each", "in.jsonl", "--json", check=1).stdout.splitlines()
    records = [(record["line"], record["state"], record["result"]) for record in map(json.loads, lines)]
    assert records == [(1, "completed", 2), (2, "failed", None), (4, "completed", 4)]


def test_each_with_a_key_submits_only_the_lines_that_are_new(app):
    first = app.run("submit", "double", "--each", "-", "--key", "k", input="1\n1\n2\n").stdout.split()
    second = app.run("submit", "double", "--each", "-", "--key", "k", input="5\n1\n1\n2\n").stdout.split()
    assert second[1:] == first
    assert len({*first, *second}) == len(app.json("tasks")) == 4


async def test_an_interrupted_each_goes_on_with_the_key_it_names(app, ran):
    app.write("in.jsonl", '"a"\n"b"\n')
    process = app.start("run", "held", "--each", "in.jsonl")
    await until(lambda: len(ran()) == 2)
    process.send_signal(signal.SIGINT)
    await until(lambda: "Ctrl-C again" in process.log.read_text())
    app.write("go", "")
    assert process.wait() == 130
    key = process.log.read_text().partition("--key ")[2].split()[0]
    assert app.run("run", "held", "--each", "in.jsonl", "--key", key).stdout == "a\nb\n"
    assert len(ran()) == 2


def test_each_shows_a_progress_bar_on_a_terminal(app, screen):
    app.write("in.jsonl", "1\n2\n3\n")
    assert "3/3" in screen("run", "double", "--each", "in.jsonl").finish()


def test_a_validator_that_raises_any_exception_names_the_line(sqlite_project):
    sqlite_project.app("""
from typing import Annotated
from pydantic import AfterValidator
from reach_core import agent

@agent
def greet(country: Annotated[str, AfterValidator(lambda code: {"se": "se"}[code])]) -> str:
    return country
""")
    refused = sqlite_project.run("submit", "greet", "--each", sqlite_project.write("in.jsonl", '"se"\n"xx"\n'), check=2)
    assert "line 2" in refused.stderr
    assert "KeyError: 'xx'" in refused.stderr
