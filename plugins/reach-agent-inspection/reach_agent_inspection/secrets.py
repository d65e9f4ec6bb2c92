"""The shapes of credentials and personal numbers.

Patterns run on untrusted text, so each must take linear time: bound every repeat that can be given up and tried again.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from reach_agent_inspection.text import HAN

_STAND_IN = re.compile(
    r"""
      [$%]\{ | \$[A-Z_]+$ | \{\{ | [<\[] | %s | .*(?:\*{3}|x{4}|\.{3}|example|redacted|masked|hidden)
    | (?:your|my|the|some)?[-_ ]?(?:password|passwd|pass|pwd|secret|token|key)(?:[-_]here)?$ | your[-_]
    | (?:null|none|nil|true|false|yes|no|empty|string|required|optional|invalid|incorrect|wrong|expired|missing|unknown
        |undefined|unchanged|correct|reset)(?:$|[,;&])
    """,
    re.VERBOSE | re.IGNORECASE,
)
_CODE = re.compile(r"[A-Za-z_][\w.]*\(|[A-Za-z_]+(?:\.[A-Za-z_]\w*)+$|[./~]*/[\w.-]+/|\w+://")


def _is_value(text: str) -> bool:
    return not (_STAND_IN.match(text) or _CODE.match(text))


def _is_literal(text: str) -> bool:
    """For a value in a command, where the shell may fill it in, and where `x` goes with a token as the user's name."""
    return not (_STAND_IN.match(text) or re.fullmatch(r"\$\(.*|\$[A-Z_][A-Z\d_]*|%\w+%|[Xx]|x-oauth-basic", text))


def _is_no_word(text: str) -> bool:
    """For a value in a sentence, where 'the password is wrong' must pass."""
    return _is_value(text) and bool(re.search(r"[0-9@#$%^&*!]", text)) and not re.match(r"\d+-[a-z]", text)


def _is_random(text: str) -> bool:
    return _is_value(text) and len(text) >= 8 and bool(re.search(r"\d", text) and re.search(r"[A-Za-z]", text))


def _is_resident_id(text: str) -> bool:
    digits = [10 if digit in "Xx" else int(digit) for digit in reversed(text)]
    return sum(digit * 2**place for place, digit in enumerate(digits)) % 11 == 1


def _is_card(text: str) -> bool:
    digits = [int(digit) for digit in reversed(text) if digit.isdigit()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


@dataclass(frozen=True, eq=False)
class Shape:
    """The secret is the pattern's last group that matched or, without one, its whole match."""

    name: str
    pattern: re.Pattern[str]
    confirm: Callable[[str], bool] = bool
    hint: re.Pattern[str] | None = None
    """Part of every match, and much quicker to look for than the pattern."""

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        if self.hint and not self.hint.search(text):
            return
        for match in self.pattern.finditer(text):
            group = match.lastindex or 0
            if self.confirm(match[group]):
                yield match.span(group)


def _shape(name: str, pattern: str, confirm: Callable[[str], bool] = bool, *, hint: str = "") -> Shape:
    # With ASCII, a Chinese character is a word boundary: Chinese puts no space before a value.
    return Shape(name, re.compile(pattern, re.ASCII | re.VERBOSE), confirm, re.compile(hint) if hint else None)


_PASSWORD = r"(?=[Pp密口])(?i:passw(?:or)?d|passphrase|pwd|密码|口令)"
_KEY = r"(?=[SsTtKk密秘令])(?i:secret|token|key(?:(?<=api.key)|(?<=apikey)|(?<=[st].key)|(?<=[st]key))|密钥|秘钥|令牌)"
_ASSIGN = (
    r"""(?:["'*]{0,2}[ \t]{0,8}(?:=>|[:=](?![:=]))\*{0,2}[ \t]{0,8}|</name>\s{0,40}<value>|>(?=[^<\s]{1,200}</))"""
)
_SAY = r"(?:[ ](?:is|was|to)[ :]{1,2}|[ ]?(?:就?是|改?为|改成)[ :]{0,2}|(?<=[码令钥牌])[ ]?)"
_VALUE = r"""(?:
      ["'`“] ([^"'`”\n]{4,200}) ["'`”]
    | (?![,;:=()]) ( (?:(?!</)[!#-&(-_a-~]){3,500} (?![.,;:)\]}<])[!#-&(-_a-~] )  # bare, less a final stop
)"""
# Eleven digits alone are as often a count of bytes.
_PHONE_CUE = rf"(?:[{HAN}](?![{HAN}])|\b(?i:phone|mobile|tel|call|contact|reach|wechat)|\+86[ -]?(?=1))"
_MOBILE = r"(?:(?<![\w./-])|(?<=\+86)|(?<=\+86-))(1[3-9]\d(?:\d{8}|[ -]\d{4}[ -]\d{4}))(?![\w-]|\.\d|[ ]?字节)"
_MOBILE_HINT = r"1[3-9][0-9 -]{9}"


def _command(program: str) -> str:
    """A command up to an option. It ends at the next command, or with a line that is not continued."""
    return rf"{program}(?:\.exe)?[ ](?:[\\^`][ ]{{0,8}}\n|(?!{program}[ .]|[|&][ ])[^\n]){{0,2000}}?(?<!\S)"


_CURL = _command("curl")
_MYSQL = _command(r"m(?:ysql|ariadb)(?:-?(?:dump|pump|admin|import|show|check|binlog|slap|sh))?")
# Where "mysql" only names a container or a folder, `-p` begins docker's ports or an option of find.
_ATTACHED_PASSWORD = r"""-p(?! [\d.]{1,15}:\d | (?:rint0?|rune|erm|ath)(?!\S) )
    (?: "([^"\n]{1,200})" | '([^'\n]{1,200})' | ([!#-&(-:<-_a-~]{1,200}) )"""
_LOGIN = r"""[ ]{0,8}(?:
      " [^\s":]{0,100} : ([^"\n]{1,200}) "
    | ' [^\s':]{0,100} : ([^'\n]{1,200}) '
    | [^\s:]{0,100} : ([!#-&(-_a-~]{1,200})
)"""

SHAPES = (
    _shape("private key", r"-----BEGIN[ A-Z]{1,20}PRIVATE[ ]KEY(?:[ ]BLOCK)?-----[\w+/=\s\\]*"),
    _shape(
        "access token",
        r"""\b(?: (?:AKIA|ASIA)[A-Z0-9]{16} | LTAI[A-Za-z0-9]{12,30} | AKID[A-Za-z0-9]{32} | AIza[\w-]{35}
                | gh[pousr]_\w{30,} | github_pat_\w{30,} | glpat-[\w-]{20,} | xox[abeprs]-[\w-]{10,}
                | sk-[\w-]{20,} | [sr]k_live_\w{16,} | whsec_[\w+/=]{24,} | (?:hf|npm)_[A-Za-z0-9]{30,}
                | (?<!-)eyJ[\w-]{8,2000}\.eyJ[\w-]{8,}\.[\w-]* )""",
        lambda text: not _STAND_IN.match(text) and bool(re.search(r"[\dA-Z]", text)),
    ),
    _shape(
        "access token",
        r"(?:[Bb]earer|Authorization:[ ]Basic)[ ]([\w.~+/-]{12,}=*)",
        _is_random,
        hint="[Bb](?:earer|asic) ",
    ),
    _shape(
        "access token",
        r"(?:hooks\.slack\.com/services/|/bot/v2/hook/|[?&](?:sig|key)=)([\w/%+-]{20,})",
        _is_random,
        hint="[/?&](?:services/|bot/v2/hook/|sig=|key=)",
    ),
    _shape("access token", _KEY + f"(?:{_ASSIGN}|{_SAY})" + _VALUE, _is_random),
    _shape("password", r"://[^\s/:@]{0,100}:([^\s/]{1,200})@[\w\[]", lambda text: not _STAND_IN.match(text)),
    _shape("password", _CURL + r"(?:-[sSkLfiIv]{0,6}u|--user[ =])" + _LOGIN, _is_literal),
    _shape("password", _CURL + r"(?:-U|--proxy-user[ =])" + _LOGIN, _is_literal),
    _shape(
        "access token",
        _CURL + r"""(?:-u|--user[ =])[ ]?["']?([\w-]{20,200}):(?:x-oauth-basic|[Xx])?(?![^\s"'])""",
        _is_random,
    ),
    _shape("password", _MYSQL + _ATTACHED_PASSWORD, _is_literal),
    _shape("password", _PASSWORD + _ASSIGN + _VALUE, _is_value),
    _shape("password", _PASSWORD + f"(?:{_SAY}|[ ])" + _VALUE, _is_no_word),
    _shape(
        "resident ID number",
        r"\b[1-8]\d{5}(?:19|20)\d\d[01]\d[0-3]\d{4}[\dXx]\b",
        _is_resident_id,
        hint="[1-8][0-9]{16}",
    ),
    _shape("mobile number", rf"{_PHONE_CUE}\D{{0,20}}{_MOBILE}", hint=_MOBILE_HINT),
    _shape("mobile number", rf"{_MOBILE}[ ,]?[{HAN}]", hint=_MOBILE_HINT),
    _shape(
        "card number",
        r"(?<![\w.-])(?:4\d|5[1-5]|62)\d\d(?:[ -]?\d{4}){3}(?:[ -]?\d{3})?(?![\w-])",
        _is_card,
        hint="[4-6][0-9]{3}[ -]?[0-9]{4}",
    ),
)
