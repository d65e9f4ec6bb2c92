"""The programs that run some of their arguments as code, where a payload's text must never go."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import PureWindowsPath

from reach_gateway.code_arguments import (
    AfterFirstOperand,
    AllAfter,
    AllBefore,
    FindCode,
    FirstOperand,
    InPlaceOfScript,
    ValueOf,
)

_IN_A_SHELL = """pass it as an argument, as in ["sh", "-c", 'echo "$1"', "sh", "{field}"]"""
_AS_AN_ARGUMENT = "pass it as an argument after the code"
_TO_A_SCRIPT = "put the code in a file and pass it as an argument of that"
_ON_STDIN = "send the payload on stdin"
_IN_AWK = 'pass it as a variable, as in ["-v", "name={field}"]'
_IN_JQ = 'pass it as a variable, as in ["--arg", "name", "{field}"]'
_IN_PSQL = """pass it as ["-v", "name={field}"] to a file, given with -f, that reads :'name'"""
_IN_SQL = "wrap a function that passes it as a parameter of the query"

_POWERSHELL_CODE = r"(?i)(--?|/)(c|co|com\w*|e|ec|en\w*)\b"
_POWERSHELL_FILE = r"(?i)(--?|/)f(i|il|ile)?"


class Interpreter:
    def __init__(self, program: str, advice: str, *ways: FindCode) -> None:
        self.program = program
        """A regular expression for its name, in lower case and without a version."""
        self.advice = advice
        self.ways = ways


_INTERPRETERS = (
    # Shells, and programs that hand a line to one.
    Interpreter(
        r"(a|ba|rba|da|z|k|mk|ok|pdk|ya|c|tc|fi|xon|elvi)?sh|nu",
        _IN_A_SHELL,
        InPlaceOfScript(r"-[a-zA-Z]*c[a-zA-Z]*|--commands?", r"[-+][a-z]*[oO]|--rcfile|--init-file"),
    ),
    Interpreter(r"pwsh(-preview)?", _TO_A_SCRIPT, AllAfter(_POWERSHELL_CODE, unless=rf"{_POWERSHELL_FILE}|.*\.ps1")),
    # Without -File, Windows PowerShell takes even a script's name and arguments for a command.
    Interpreter("powershell", f"{_TO_A_SCRIPT}, after -File", AllBefore(_POWERSHELL_FILE)),
    Interpreter("cmd", _ON_STDIN, AllAfter(r"(?i)(/\w(:\w+)?)*/[ckr]")),
    Interpreter("su|runuser", _IN_A_SHELL, ValueOf(r"-[flmpP]*c|--(session-)?command")),
    Interpreter("flock|script|sg|npx|nix-shell", _IN_A_SHELL, ValueOf(r"-[aefq]*c\b|--command|--call|--run\b")),
    Interpreter("env", _IN_A_SHELL, InPlaceOfScript(r"-[iv]*S|--split-string", r"-[uC]")),
    Interpreter(
        "ssh|plink",
        _ON_STDIN,
        AfterFirstOperand(r"-\w*[BbcDEeFIiJLlmOoPpQRSWw]"),
        ValueOf(r"(?i)(-o)?(Proxy|Local|Remote)Command"),
    ),
    Interpreter("rsync", _ON_STDIN, ValueOf(r"-[a-zA-Z]*e\b|--rsh|--rsync-path")),
    # Languages.
    Interpreter(r"i?pythonw?|pypy|py", _AS_AN_ARGUMENT, InPlaceOfScript(r"-[bBdEiIOPqsSuv]*c", r"-[WX]")),
    Interpreter(
        r"node(js)?|bun|tsx|ts-node",
        _AS_AN_ARGUMENT,
        InPlaceOfScript(r"-e|-p|-pe|--eval|--print", r"-r|--require|--import|--input-type"),
    ),
    Interpreter("deno", _TO_A_SCRIPT, AllAfter("eval$", unless="run|task")),
    Interpreter("perl|raku", _AS_AN_ARGUMENT, InPlaceOfScript(r"-[alnpstTw\d]*[eE]", r"-I", repeats=True)),
    Interpreter("j?ruby", _AS_AN_ARGUMENT, InPlaceOfScript(r"-[alnpsw\d]*e", r"-[Ir]", repeats=True)),
    Interpreter("php", _AS_AN_ARGUMENT, InPlaceOfScript(r"-[rBRE]", r"-[cd]", repeats=True)),
    Interpreter(
        "r|rscript|lua|luajit|julia|groovy|scala|elixir|racket|osascript|gnuplot|octave(-cli)?",
        _TO_A_SCRIPT,
        InPlaceOfScript(r"-[eE]|--eval|--print", r"-[lLt]|-cp", repeats=True),
    ),
    Interpreter("expect|guile|n?vim?|ex", _TO_A_SCRIPT, ValueOf(r"-c|--cmd")),
    Interpreter("emacs(client)?|sbcl|erl|gdb|make", _TO_A_SCRIPT, ValueOf(r"--?eval\b|-ex$")),
    Interpreter("matlab", _TO_A_SCRIPT, ValueOf(r"-(r|batch)$")),
    Interpreter(
        "[gmn]?awk",
        _IN_AWK,
        FirstOperand(r"-[Fvil]|--assign|--field-separator", instead=r"-[feE]|--file|--source"),
        ValueOf(r"-e|--source"),
    ),
    Interpreter(
        "g?sed",
        "use awk, and " + _IN_AWK,
        FirstOperand("-l", instead=r"-[nErsuz]*[ef]|--expression|--file"),
        ValueOf(r"-[nErsuz]*e|--expression"),
    ),
    Interpreter(
        "(go)?jq",
        _IN_JQ,
        FirstOperand("--indent|-L", instead=r"-[a-z]*f|--from-file", with_two_values=r"--(arg|argjson|\w+file)"),
    ),
    # Databases.
    Interpreter("psql", _IN_PSQL, ValueOf(r"-[aAbeEHnqsStwWxXz01]*c|--command")),
    Interpreter("mysql|mariadb|cqlsh|hive|spark-sql", _IN_SQL, ValueOf(r"-[ABEHNXfnqrstv]*e|--execute|--init-command")),
    Interpreter("mongo(sh)?|trino", _IN_SQL, ValueOf("--eval|--execute")),
    Interpreter("sqlcmd|snowsql|clickhouse(-client|-local)?", _IN_SQL, ValueOf(r"-[qQ]|--query")),
    Interpreter("sqlite|duckdb", _IN_SQL, AfterFirstOperand(r"--?(c|s|cmd|init|separator)"), ValueOf(r"--?(c|s|cmd)$")),
)
_ONLY_AS_THE_PROGRAM = (
    # Further on in a command, such a word is more likely a subcommand or a file to work on.
    Interpreter("watch", _IN_A_SHELL, AllBefore("-x|--exec")),
    Interpreter("parallel", 'pass it as an input, after ":::"', AllBefore(":::+")),
    Interpreter(r".*\.(bat|cmd)", f"Windows gives a batch file's arguments to cmd, so {_ON_STDIN}", list),
)


def words_run_as_code(words: Sequence[str]) -> Iterator[tuple[str, str, str]]:
    """Yield each such word, after the program that would run it and before advice on what to do instead.

    An interpreter counts wherever it stands, since it may follow a program such as `env`, `sudo` or `uv run`.
    """
    for position, (before, word) in enumerate(pairwise(["", *words])):
        program = PureWindowsPath(word).name  # which splits at either kind of slash
        plain_name = program.lower().removesuffix(".exe").rstrip("0123456789.")
        if plain_name == "ssh" and before in ("-e", "--rsh"):
            continue  # what follows belongs to rsync
        for interpreter in _INTERPRETERS if position else _INTERPRETERS + _ONLY_AS_THE_PROGRAM:
            if re.fullmatch(interpreter.program, plain_name):
                for find_code in interpreter.ways:
                    yield from ((program, code, interpreter.advice) for code in find_code(words[position + 1 :]))
