"""The ways in which programs take code among their arguments. Options are given as regular expressions."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

FindCode = Callable[[Sequence[str]], Iterable[str]]
"""Takes the arguments after the program's name, and gives those that it runs as code."""
_NO_OPTION = "(?!)"  # matches nothing


@dataclass(frozen=True)
class ValueOf:
    """The value of an option that may stand anywhere, as in `psql shop -c CODE`."""

    option: str

    def __call__(self, arguments: Sequence[str]) -> Iterator[str]:
        for position, argument in enumerate(arguments):
            if re.fullmatch(self.option, argument):
                yield from arguments[position + 1 : position + 2]
            elif re.match(self.option, argument):  # joined to its option, as in `--eval=CODE`
                yield argument


@dataclass(frozen=True)
class AllAfter:
    """All that follows an option, as in `cmd /c CODE CODE`, unless the option `unless` comes first."""

    option: str
    unless: str = _NO_OPTION

    def __call__(self, arguments: Sequence[str]) -> Sequence[str]:
        for position, argument in enumerate(arguments):
            if re.fullmatch(self.unless, argument):
                break
            if re.match(self.option, argument):
                return arguments[position:]
        return []


@dataclass(frozen=True)
class AllBefore:
    """Every argument, up to an option after which the rest is data."""

    option: str

    def __call__(self, arguments: Sequence[str]) -> Iterator[str]:
        return takewhile(lambda argument: not re.fullmatch(self.option, argument), arguments)


@dataclass(frozen=True)
class InPlaceOfScript:
    """An option makes code of the first operand, as in `python -c CODE`.

    Options after that operand belong to the script, so `python tool.py -c {config}` is harmless.
    """

    option: str
    with_value: str
    """The other options that take a value."""
    repeats: bool = False
    """Whether options go on after the code, as in `perl -e first -e second`."""

    def __call__(self, arguments: Sequence[str]) -> Iterator[str]:
        operand = _first_operand(arguments, self.with_value)
        options = list(takewhile(lambda option: option != "--", arguments[:operand]))
        yield from (option for option in options if re.match(self.option, option))  # code joined to its option
        if operand < len(arguments) and any(re.fullmatch(self.option, option) for option in options):
            yield arguments[operand]
            if self.repeats:
                yield from self(arguments[operand + 1 :])


@dataclass(frozen=True)
class FirstOperand:
    """As in `awk CODE file`, unless an option `instead` gives the code or names its file."""

    with_value: str
    instead: str
    with_two_values: str = _NO_OPTION

    def __call__(self, arguments: Sequence[str]) -> Sequence[str]:
        operand = _first_operand(arguments, self.with_value, self.with_two_values)
        if any(re.match(self.instead, option) for option in arguments[:operand]):
            return []
        return arguments[operand : operand + 1]


@dataclass(frozen=True)
class AfterFirstOperand:
    """As in `ssh host CODE CODE`."""

    with_value: str

    def __call__(self, arguments: Sequence[str]) -> Sequence[str]:
        return arguments[_first_operand(arguments, self.with_value) + 1 :]


def _first_operand(arguments: Sequence[str], with_value: str, with_two_values: str = _NO_OPTION) -> int:
    """The position of the first argument that is neither an option nor an option's value."""
    position = 0
    while position < len(arguments) and arguments[position].startswith(("-", "+")):
        if re.fullmatch(with_two_values, arguments[position]):
            position += 3
        elif re.fullmatch(with_value, arguments[position]):
            position += 2
        else:
            position += 1
    return position
