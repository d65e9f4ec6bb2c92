"""The words for months, AM and PM in the languages that Jira speaks, from Babel's locale data."""

import unicodedata
from collections import defaultdict
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from babel import Locale

LANGUAGES = (
    *("cs", "da", "de", "en", "es", "et", "fi", "fr", "hu", "is", "it", "ja"),
    *("ko", "nb", "nl", "pl", "pt", "ro", "ru", "sk", "sv", "th", "tr", "vi", "zh"),
)

# Jira runs on Java, whose older versions have a few words that today's locale data lacks.
_OLD_JAVA_MONTHS = {"mrz": 3}
_OLD_JAVA_HALVES = {"vorm": "am", "nachm": "pm"}


@cache
def month_number(word: str) -> int | None:
    """The month that has this name or, failing that, a name that begins so. `None` unless there is exactly one."""
    word, months = _letters(word), _months()
    numbers = months.get(word) or {number for name in months if name.startswith(word) for number in months[name]}
    return next(iter(numbers)) if len(numbers) == 1 else None


def half_of_day(word: str) -> str | None:
    """`am` or `pm`, if the word means either."""
    return _halves().get(_letters(word))


@cache
def _months() -> dict[str, set[int]]:
    months = defaultdict(set, {name: {number} for name, number in _OLD_JAVA_MONTHS.items()})
    for locale in _locales():
        for context in ("format", "stand-alone"):
            for width in ("abbreviated", "wide"):
                for number, name in locale.months[context][width].items():
                    months[_letters(name)].add(number)
    return dict(months)


@cache
def _halves() -> dict[str, str]:
    periods = [locale.day_periods["format"]["abbreviated"] for locale in _locales()]
    return {_letters(names[half]): half for names in periods for half in ("am", "pm")} | _OLD_JAVA_HALVES


def _locales() -> list["Locale"]:
    from babel import Locale  # most files never need it

    return [Locale(language) for language in LANGUAGES]


def _letters(word: str) -> str:
    return unicodedata.normalize("NFKC", word).casefold().replace(".", "").replace(" ", "")
