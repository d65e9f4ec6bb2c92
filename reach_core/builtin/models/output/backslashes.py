r"""Noticing JSON that is valid only by accident: it reads the start of \frac or \temp as a control character.

A tab or a line break before a word is ordinary text, and nothing in the JSON tells it from a backslash that was not
doubled. So a reply is in doubt only where the escape's letter and those after it spell a LaTeX command or a folder's
name, in a place where one would stand. Anything else is read as JSON defines it.
"""

import re

from reach_core.builtin.models.output.reply_text import Unusable

# After a real tab or line break these would leave "imes" or "abla", which are no words. So they count anywhere.
_COMMAND = r"""\\ (?: times | theta | tilde | tfrac | tbinom | tanh | triangle[a-z]* | therefore | thinspace
    | text(?:bf|it|rm|tt|sf|sc|style|color|width|degree|superscript|subscript)
    | nabla | neq | notin | nleq | ngeq | newline | newcommand | newpage | noindent | nonumber | nsubseteq
    | nrightarrow | nleftarrow | normalsize | nolimits ) (?![a-zA-Z])"""

# These would leave "o" or "an", with which a line or a column may well begin. So they count only among symbols.
_SHORT_COMMAND = r"""\\ (?: to | top | tan | tau | text | tt | tag | ne | neg | ni | nu | not | nmid | nexists
    | nparallel ) (?![a-zA-Z])"""
_LONE_LETTER = r"(?<![a-zA-Z]) [a-zA-Z] (?![a-zA-Z])"

_DRIVE = r"\b [a-zA-Z] :"
_FOLDER = r"\\ (?: temp | tmp | templates | tests? | tools | tasks | new | notes | node_modules | nodejs ) \b"

_ACCIDENT = re.compile(
    rf"""
      \\[bfr][a-zA-Z]                                        # text has no backspace, form feed or lone return
    | {_COMMAND}
    | ["$=(^_+*/] {_SHORT_COMMAND} (?![-.)]\w)               # after an operator, or first in its string
    | [ ] {_SHORT_COMMAND} [ ",]                             # as a word of its own
    | {_SHORT_COMMAND} (?: [ ]?\{{ | [($^] | _(?![a-zA-Z]{{2}}) )          # before an argument or an index
    | (?: {_LONE_LETTER} | [\d)}} ] ) {_SHORT_COMMAND} [ ] (?: {_LONE_LETTER} | -?\d | \# )    # between operands
    | \$ [^$"\\]*+ {_SHORT_COMMAND} [^$"\\]*+ \$             # between dollar signs
    | {_DRIVE} [^\s":]*? {_FOLDER}
    | {_DRIVE} \\t[a-z][\w.-]*+ \\[nt][a-z]\w                # a path of two parts, whatever their names
    """,
    re.VERBOSE,
)


def check_backslashes(document: str) -> None:
    if "\\" in document and _ACCIDENT.search(document.replace("\\\\", "#")):  # "#" stands for a doubled backslash
        raise Unusable(
            "a backslash in a string would be read as a control character; write each backslash twice, "
            "and a control character that you do mean as \\u and four digits"
        )
