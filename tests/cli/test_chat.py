"""`reach chat`, and what `reach run` and `reach watch` show of a streamed model, on a real pseudo-terminal."""

import fcntl
import io
import os
import pty
import re
import select
import signal
import subprocess
import termios
import threading
from contextlib import suppress

import pytest

from reach_core import StreamEvent
from reach_core.cli.narrator import Narrator
from tests.support.model_server import Call, ModelServer, Reply
from tests.support.project import until

APP = '''
from typing import Literal
from reach_core import Context, Failure, agent

def look_up(number: int) -> str:
    """Find an order."""
    return "sent on\\x1b[2J\\nMonday"

@agent(approval=True)
def refund(note: str) -> str:
    """Pay an order back."""
    with open("refunds.txt", "a") as file:
        print(ascii(note), file=file)
    return "refunded"

@agent
async def desk(ctx: Context, text: str) -> str:
    return await ctx.complete("Help.", text, tools=[look_up, refund], history=await ctx.history(), stream=True)

@agent
async def order(ctx: Context, count: int) -> dict:
    if count == 13:
        raise Failure("unlucky")
    size = await ctx.ask("Which size?", output=Literal["small", "large"])
    return {"count": count, "size": size, "wrapped": await ctx.ask("Wrap it?", output=bool)}
'''
CTRL_C, CTRL_D = "\x03", "\x04"
_STYLE = re.compile(r"\x1b\[[\d;?]*[a-zA-Z]|\r")


class Terminal:
    """A command whose controlling terminal this is, so that Ctrl-C reaches it as it would from a keyboard."""

    def __init__(self, project, *arguments, **streams):
        self._screen, device = pty.openpty()
        streams = {"stdin": device, "stdout": device, "stderr": device} | streams
        self.process = project.start(*arguments, **streams, preexec_fn=lambda: fcntl.ioctl(2, termios.TIOCSCTTY))
        os.close(device)
        self.raw, self._read_to = b"", 0

    @property
    def text(self):
        return _STYLE.sub("", self.raw.decode(errors="replace"))

    def type(self, keys):
        os.write(self._screen, keys.encode())

    def expect(self, text):
        """Wait for the text, and return what has come since the last one, up to its end."""
        while (found := self.text.find(text, self._read_to)) < 0:
            assert self._read(), f"{text!r} did not come:\n{self.text}"
        start, self._read_to = self._read_to, found + len(text)
        return self.text[start : self._read_to]

    def answer(self, prompt, keys):
        shown = self.expect(prompt)
        self.type(keys)
        return shown

    def finish(self):
        while self._read():
            pass
        os.close(self._screen)
        return self.process.wait(30)

    def _read(self):
        with suppress(OSError):  # how Linux reports the end
            if select.select([self._screen], [], [], 30)[0]:
                self.raw += (chunk := os.read(self._screen, 65536))
                return chunk
        return b""


@pytest.fixture
def model():
    with ModelServer(lambda request: f"You said {request.user}.") as server:
        yield server


@pytest.fixture
def desk(sqlite_project, model):
    sqlite_project.app(APP)
    sqlite_project.configure(models={"default": model.settings()}, worker={"drain": 0.01})
    return sqlite_project


def refunds(project):
    path = project.folder / "refunds.txt"
    return path.read_text().splitlines() if path.exists() else []


def test_answers_stream_and_ctrl_c_cancels_only_the_turn(desk, model):
    go_on = threading.Event()
    model.queue(
        Call("look_up", {"number": 7}),
        Reply(pieces=["It was ", "sent\x1b]0;title\x07\x9b2J\r."], stall_after=1, until=go_on),
        Reply(pieces=["Wrong ", "words"], end_after=1),
        "Right words.",
        *[Reply(pieces=["Endless ", "talk"], stall_after=1)] * 3,
    )
    chat = Terminal(desk, "chat", "desk", "--session", "ann")
    chat.answer("\n> ", "Where is 7?\n")
    assert '→ look_up {"number": 7}\n← look_up: sent on[2J Monday\n' in chat.expect("It was ")
    go_on.set()
    assert chat.answer("\n> ", "Again\n") == "sent]0;title2J.\n\n> "
    assert re.fullmatch(r"Again\nWrong \n✗ Disregard .*\nRight words.\n\n> ", chat.expect("\n> "))
    for _ in range(3):  # a third Ctrl-C ends any other command
        chat.type("Go on\n")
        chat.answer("Endless ", CTRL_C)
        assert "Cancelled." in chat.expect("\n> ")
    chat.type("Bye\n")
    assert chat.answer("\n> ", CTRL_D) == "Bye\nYou said Bye.\n\n> "
    assert chat.finish() == 0
    assert "reach chat desk --session ann" in chat.text
    assert set(re.findall(rb"\x1b.{0,3}|\x07|\xc2\x9b", chat.raw)) <= {b"\x1b[2m", b"\x1b[0m"}
    assert [said.text for said in model.requests[-1].messages if said.role == "user"] == ["Where is 7?", "Again", "Bye"]
    assert [task["state"] for task in desk.json("tasks")][:5] == ["completed", *["cancelled"] * 3, "completed"]


def test_an_approval_shows_all_of_its_input_and_takes_nothing_typed_before_it(desk, model):
    go_on = threading.Event()
    hidden = Reply("One moment.", calls=[Call("refund", {"note": "退款\u202e\u200b7"})], stall_after=1, until=go_on)
    model.queue(hidden, "Denied.", *["You said y."] * 2, Call("refund", {"note": "8"}), "Done.")
    chat = Terminal(desk, "chat", "desk")
    chat.answer("\n> ", "Refund it\n")
    chat.answer("One", f"y\ny{CTRL_D}y")
    chat.expect("y\nyy")
    go_on.set()
    assert 'refund needs approval:\n"退款\\u202e\\u200b7"\n' in chat.answer("Approve? [y/n] ", "\n")
    chat.answer("Approve? [y/n] ", "No\n")
    assert "denied this call" in chat.expect("Denied.")
    chat.expect("> y\nYou said y.\n\n> y\nYou said y.")
    assert refunds(desk) == []
    chat.answer("\n> ", "Please\n")
    chat.answer("Approve? [y/n] ", "y\n")
    chat.answer("Done.\n\n> ", CTRL_C)
    assert chat.finish() == 130
    assert refunds(desk) == ["'8'"]
    assert "warning" not in chat.text


def test_a_pipe_approves_nothing_and_a_resumed_chat_picks_the_turn_up(desk, model):
    model.queue("Hello\x1b[1m.", Call("refund", {"note": "7"}), "Done.")
    piped = desk.run("chat", "desk", "--session", "ann", input="\ufeffHi\r\n\nRefund it\ny\nyes\n", check=3)
    assert piped.stdout == "Hello\x1b[1m.\n"
    assert "reach review approve" in piped.stderr
    assert [request.user for request in model.requests] == ["Hi", "Refund it"]
    desk.run("submit", "desk", "Next week", "--session", "ann", "--at", "7d")

    left = Terminal(desk, "chat", "desk", "--session", "ann")
    assert re.search(r"> Hi\nHello\[1m\.\n.*> Refund it\n", left.answer("Approve? [y/n] ", CTRL_D), re.DOTALL)
    assert left.finish() == 3
    assert refunds(desk) == []

    chat = Terminal(desk, "chat", "desk", "--session", "ann")
    chat.expect("Approve? [y/n] ")
    [item] = desk.json("review", "list")
    desk.run("review", "approve", item["message_id"], "--no-serve")
    chat.expect("no longer waits")
    chat.answer("Done.\n\n> ", "Thanks\n")
    chat.answer("You said Thanks.\n\n> ", CTRL_D)
    assert chat.finish() == 0
    assert refunds(desk) == ["'7'"]


def test_a_turn_outlasts_sigterm_and_a_refused_key(desk, model):
    model.queue(Reply(pieces=["Half ", "done"], stall_after=1), Reply("bad key", status=401), "Whole.")
    stopped = Terminal(desk, "chat", "desk", "--session", "ann")
    stopped.answer("\n> ", "Tell me\n")
    stopped.expect("Half ")
    stopped.process.send_signal(signal.SIGTERM)
    assert stopped.finish() == 130

    chat = Terminal(desk, "chat", "desk", "--session", "ann")
    shown = chat.answer("Try again? [y/n] ", "y\n")
    assert re.search("> Tell me.*Half .*Disregard.*desk has stopped", shown, re.DOTALL)
    chat.expect("Whole.")
    chat.answer("\n> ", CTRL_D)
    assert chat.finish() == 0


def test_questions_and_mistakes_with_an_agent_that_does_not_stream(desk):
    chat = Terminal(desk, "chat", "order")
    chat.answer("\n> ", "two\n")
    assert "Error: the input of order" in chat.answer("\n> ", "1" * 5000 + "\n")
    assert "has cut the line" in chat.answer("\n> ", "13\n")
    assert "unlucky" in chat.answer("\n> ", "2\n")
    assert "order asks: Which size?\nOne of: small, large" in chat.answer("Answer: ", "huge\n")
    assert "Error:" in chat.answer("Answer: ", "large\n")
    assert "Wrap it?" in chat.answer("[y/n] ", "n\n")
    assert '"size": "large",\n  "wrapped": false' in chat.answer("\n> ", CTRL_D)
    assert chat.finish() == 0


def test_a_pipe_gets_each_result_until_a_line_is_bad(desk):
    assert desk.run("chat", "desk", input="a\nb").stdout == "You said a.\nYou said b.\n"
    (lines := desk.folder / "lines.txt").write_bytes(b"a\n\xff\nc\n")
    with lines.open() as file:
        stopped = desk.run("chat", "desk", stdin=file, check=2)
    assert (stopped.stdout, "not UTF-8" in stopped.stderr) == ("You said a.\n", True)


def test_run_streams_to_a_terminal_and_gives_a_pipe_only_the_result(desk, model):
    go_on = threading.Event()
    model.queue(Reply(pieces=["It was ", "sent."], stall_after=1, until=go_on))
    run = Terminal(desk, "run", "desk", "Where?")
    run.expect("It was ")
    go_on.set()
    assert run.finish() == 0
    assert run.text.endswith("It was sent.\n")
    assert run.text.count("sent.") == 1

    look = Reply("Let me see.", calls=[Call("look_up", {"number": 7})])
    model.queue(look, Reply(pieces=["Wrong ", "words"], end_after=1), "On\nMonday.")
    piped = Terminal(desk, "run", "desk", "When?", stdout=subprocess.PIPE)
    assert piped.finish() == 0
    assert piped.process.stdout.read() == "On\nMonday.\n"
    assert "Let me see.\n→ look_up" in piped.text

    watched = desk.run("watch", desk.json("tasks")[0]["task_id"]).stdout
    assert re.sub(r"(?m)^\d{10}\S*  \S+ \S+  ", "", watched).splitlines() == [
        "text  Let me see.",
        'tool_call  → look_up {"number": 7}',
        "tool_result  ← look_up: sent on[2J Monday",
        "text  Wrong ",
        "reset  ✗ Disregard that reply: it broke off, or was of no use.",
        "text  On",
        "    Monday.",
        'end  {"state":"completed","result":"On\\nMonday."}',
    ]


async def test_replies_that_stream_at_once_are_not_mixed():
    narrator = Narrator(screen := io.StringIO())
    for source, text in [("a", "A1 "), ("b", "B1 "), ("c", "C1 "), ("a", "A2"), ("c", None), ("b", "B2")]:
        narrator.show(
            StreamEvent(id="", kind="text" if text else "reset", message_id="", at=0, data=text, source=source)
        )
    assert screen.getvalue() == "A1 A2"
    await until(lambda: screen.getvalue() == "A1 A2\nB1 B2")
    narrator.finish()
    assert narrator.has_just_said("B1 B2")
