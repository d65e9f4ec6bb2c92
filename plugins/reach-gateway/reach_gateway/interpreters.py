"""Finds the arguments of a command that will be run as code, where a payload's text must never go."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import PurePath


@dataclass(frozen=True)
class Interpreter:
    """`program`, `code_option` and `option_with_value` are regular expressions."""

    name: str
    program: str
    code_option: str
    option_with_value: str
    advice: str = "pass it as an argument after the code"
    code_option_repeats: bool = False
    """Whether options go on after the code, as in `perl -e first -e second`."""


_SHELL_ADVICE = """pass it as an argument, as in ["sh", "-c", 'echo "$1"', "sh", "{field}"]"""
_INTERPRETERS = (
    Interpreter(
        "the shell",
        r"(a|ba|da|z|k|mk|c|tc|fi)?sh",
        r"-[a-zA-Z]*c[a-zA-Z]*|--command",
        r"[-+][a-z]*[oO]|--rcfile|--init-file",
        _SHELL_ADVICE,
    ),
    Interpreter("Python", r"(python|pypy)[\d.]*", r"-[bBdEiIOPqsSuv]*c", r"-[WX]"),
    Interpreter("Node.js", r"node(js)?", r"-e|-p|-pe|--eval|--print", r"-r|--require|--import|--input-type"),
    Interpreter("Perl", r"perl", r"-[alnpstTw\d]*[eE]", r"-I", code_option_repeats=True),
    Interpreter("Ruby", r"ruby", r"-[alnpsw\d]*e", r"-[Ir]", code_option_repeats=True),
    Interpreter("PHP", r"php", r"-[rBRE]", r"-[cd]", code_option_repeats=True),
)
_SSH = Interpreter("the remote shell", r"ssh", "", r"-\w*[BbcDEeFIiJLlmOoPpQRSWw]", "send the payload on stdin")


def words_run_as_code(words: Sequence[str]) -> Iterator[tuple[Interpreter, str]]:
    """An interpreter counts wherever it stands, since it may follow a program such as `env`, `sudo` or `uv run`."""
    for position, word in enumerate(words):
        program, rest = PurePath(word).name.removesuffix(".exe"), words[position + 1 :]
        is_rsync_transport = position > 0 and words[position - 1] in ("-e", "--rsh")
        if re.fullmatch(_SSH.program, program) and not is_rsync_transport:
            # ssh joins all that follows the host into one line for a shell.
            host = _first_operand(_SSH, rest)
            yield from ((_SSH, remote) for remote in rest[host + 1 :])
        for interpreter in _INTERPRETERS:
            if re.fullmatch(interpreter.program, program):
                yield from ((interpreter, code) for code in _code_in(interpreter, rest))


def _code_in(interpreter: Interpreter, arguments: Sequence[str]) -> Iterator[str]:
    # Options after the first operand belong to the script: `python tool.py -c {config}` is harmless.
    operand = _first_operand(interpreter, arguments)
    options = list(takewhile(lambda option: option != "--", arguments[:operand]))
    # Code can be joined to its option, as in `--eval=code`.
    yield from (option for option in options if re.match(interpreter.code_option, option))
    if operand < len(arguments) and any(re.fullmatch(interpreter.code_option, option) for option in options):
        yield arguments[operand]
        if interpreter.code_option_repeats:
            yield from _code_in(interpreter, arguments[operand + 1 :])


def _first_operand(interpreter: Interpreter, arguments: Sequence[str]) -> int:
    """The position of the first argument that is neither an option nor an option's value."""
    position = 0
    while position < len(arguments) and arguments[position].startswith(("-", "+")):
        position += 2 if re.fullmatch(interpreter.option_with_value, arguments[position]) else 1
    return position
