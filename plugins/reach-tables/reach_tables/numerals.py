"""One number, as it is spelt with a decimal point or with a decimal comma."""

import re
import unicodedata

MARKS = ".,"

_BY_DECIMAL_MARK = {
    ".": re.compile(r"[+-]?(?:\d*|[1-9]\d{0,2}(?:[, '’]\d{3})+)(?:\.\d+)?(?:[eE][+-]?\d{1,2})?"),
    ",": re.compile(r"[+-]?(?:\d*|[1-9]\d{0,2}(?:[. '’]\d{3})+)(?:,\d+)?(?:[eE][+-]?\d{1,2})?"),
}
_DIGIT_FIRST = re.compile(r"[+-]?[.,]?\d")
_UNITS = "$€£¥₹%  "
_LONGEST = 80


def plain_number(text: str, *, mark: str) -> str | None:
    """Without the marks between thousands, and with a point in place of the decimal mark."""
    text = unicodedata.normalize("NFKC", text).replace("−", "-")
    if text.startswith(("'+", "'-")):  # the apostrophe keeps a spreadsheet from seeing a formula
        text = text[1:]
    if not _DIGIT_FIRST.match(text) or not _BY_DECIMAL_MARK[mark].fullmatch(text):
        return None
    return re.sub(rf"[^\deE+\-{mark}]", "", text).replace(mark, ".")


def amounts(text: str) -> dict[str, float]:
    """What a cell such as `1.250 €` amounts to, under each decimal mark that it could have. Empty for other text."""
    if len(text) > _LONGEST:
        return {}
    number = text.strip(_UNITS)
    return {mark: float(plain) for mark in MARKS if (plain := plain_number(number, mark=mark))}
