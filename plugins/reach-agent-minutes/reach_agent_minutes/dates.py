"""Does a quote spell a given date?"""

import datetime
import re

from babel.dates import get_month_names

from reach_agent_minutes.quotes import words

LANGUAGES = ("en", "cs", "da", "de", "es", "fi", "fr", "hu", "id", "it", "nb", "nl", "pl", "pt", "ro", "ru", "sv", "tr")
"""Those whose month names are known. Chinese, Japanese and Korean number their months."""

_DIGITS = str.maketrans("〇零一二三四五六七八九", "00123456789")


def spells(quote: str, date: datetime.date) -> bool:
    """Whether day, month and year stand together in the quote, in one of the usual orders."""
    tokens = re.findall(r"\d+|[^\W\d]+", " ".join(words(_in_digits(quote))))
    if date.strftime("%Y%m%d") in tokens:
        return True
    return any(_has_date(tokens, date, _month_names(date.month, language)) for language in LANGUAGES)


def _has_date(tokens: list[str], date: datetime.date, month_names: set[str]) -> bool:
    numbers = [date.month if each in month_names else int(each) for each in tokens if _counts(each, month_names)]
    triples = set(zip(numbers, numbers[1:], numbers[2:], strict=False))
    day, month = date.day, date.month
    return any(
        triples & {(year, month, day), (day, month, year), (month, day, year)} for year in (date.year, date.year % 100)
    )


def _counts(token: str, month_names: set[str]) -> bool:
    return token in month_names or (token.isdecimal() and len(token) <= 4)


def _month_names(month: int, language: str) -> set[str]:
    wide = get_month_names("wide", locale=language)[month].casefold()
    return {wide, get_month_names("abbreviated", locale=language)[month].casefold().rstrip(".")}


def _in_digits(text: str) -> str:
    """Chinese numerals up to 99, and years: 二十一 is 21, and 二〇二七 is 2027."""
    return re.sub(r"(\d?)十(\d?)", lambda ten: (ten[1] or "1") + (ten[2] or "0"), text.translate(_DIGITS))
