"""Rewrites a table into the plain form that `numpy.loadtxt` reads, or names the line at fault.

No step adds or removes a line, so an offset in the text always gives the user's line number.
"""

from __future__ import annotations

import io
import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import UnknownFormat, shown
from ..spellings import check_range, rewritten, with_plain_exponents
from . import cells

REAL = rb"[-+]?(?:\d+\.\d*|\.\d+)(?:[eEdD][-+]?\d+)?"
# These replace a typeset minus or dash, DOS's end of file and every kind of blank but the tab.
PLAIN_CHARACTERS = {0x2212: "-", 0x2013: "-", 0x1A: " "} | {
    code: " " for code in range(0x3001) if chr(code).isspace() and chr(code) not in "\t\r\n"
}
# These are parts of a value, though they start with the character of a comment.
NOT_A_COMMENT = (
    rb"(?<=\d\.)#(?:INF|IND|[QS]NAN)"
    rb"|#(?:N/A|NAME\?|(?:DIV/0|NULL|NUM|REF|VALUE)!)(?! *[A-Za-z])"
)
# A percent sign is taken for a comment unless a cell ends with it.
PERCENTAGE = re.compile(
    rb"(?m)^[^#%\n]*?(?<![-+\d.])(?<![A-Za-z]{2} )"
    rb"([-+\d.,]*\d ?%)(?=[ \t]*$|[,;\t\"]| +[-+\d.,]+ ?%)"
)
# A note may have those characters in quotes, before the next cell, or as in 50% load.
NOTE = (
    rb'"(?<![^,;\t\n]")[A-Za-z][^"\n]*"|(?<![^,;\t\n])%b[^,;\t\n]*+(?=[,;\t] *[-+."]?\d)'
    rb"|(?<=[,;\t])\d+%% +[A-Za-z]" % cells.WORD
)
COMMENT = re.compile(rb"(?m)(%b|%b)|[#%%].*" % (NOT_A_COMMENT, NOTE))
LABELLED_ROW = re.compile(rb'(?m)^"?%b.*[,;\t] *[-+."]?\d' % cells.WORD)
LABEL_OR_COMMENT = re.compile(
    rb"(?m)^([#%](?![ #%])[^,;\t\n]*)[,;\t] *[-+.]?\d[\d.eE+-]*(?:[,;\t]|$)"
)
# This is how pandas writes a missing value in a single column. A heading must not follow.
EMPTY_CELL = re.compile(rb'(?m)^("")$(?![\n"]*+%b)' % cells.WORD)
NOTE_HEADING = re.compile(r"(note|comment|remark|label|name|description|info|text)s?")
# A title starts with a word, or is the heading ,0 that pandas writes.
TITLE = re.compile(rb'[ \t",;]*+%b.*|("")?,0 *' % cells.WORD)
NUMBERED_HEADING = re.compile(rb'(?:"")?([,;\t])("?0"?(?:\1"?\d+"?)+)\n(?=[^\s,;])')
LONE_LABEL = re.compile(rb"[^,;\t]+[,;\t][\s,;]*")
TWO_NUMBERS = re.compile(rb'[ \t",;][-+]?\d[\d.]*+[ \t",;]+[-+]?\.?\d')
BLANK = re.compile(rb"[ \t\",;]*")

# These turn Fortran's (1.0, 2.0) and MATLAB's 1 + 2i into Python's 1+2j.
COMPLEX_SPELLINGS = (
    (re.compile(rb"\( *(%b) *, *(%b) *\)" % (REAL, REAL)), rb"\1+\2j"),
    (re.compile(rb"[iIJ](?<=[\d.].)\b"), b"j"),
    (re.compile(rb" ([-+]) (?=[\d.][\w.+-]*j)"), rb"\1"),
    (re.compile(rb"\+\+"), b"+"),
)
COMMA_FOR_THOUSANDS = re.compile(rb"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
DECIMAL_COMMA = re.compile(rb"[-+]?(\d*|[1-9]\d{0,2}(\.\d{3})+),\d+([eEdD][-+]?\d+)?")


class Columns(NamedTuple):
    """The numbers of a table, without the rows and columns that have none."""

    numbers: NDArray[Any]
    headings: list[str]  # Those of the columns of numbers, or else the words of the line above.
    unused_headings: list[str]  # Those of the columns that are empty or hold notes, except "note".
    empty_headings: list[str]  # Those of the empty ones alone.
    has_gap: bool  # A cell after the first number of a row holds none.
    inner_gap: int | None  # The first column between two numbers that may lack its own, from 1.
    has_doubtful_notes: bool  # A column with cells like EUR 5 or TRUE is not headed "note".


class Table(NamedTuple):
    heading: str  # This is the last line above the numbers, in lower case.
    line: int  # The number of the first line of `body`.
    body: bytes

    def first_line(self) -> Table:
        return self._replace(body=self.body.partition(b"\n")[0])

    def after_first_line(self) -> Table:
        rest = Table(self.heading, self.line + 1, self.body.partition(b"\n")[2])
        below = _without_titles(rest.body, rest.line, rest.heading)
        skipped = rest.body[: len(rest.body) - len(below.body)]
        # A line that starts with a word and has several numbers is a faulty row, and no heading.
        return rest if TWO_NUMBERS.search(skipped) else below

    def with_single_tabs(self) -> Table:
        """Take several tabs for one, unless a row's end or a fourth heading shows empty cells."""
        has_cells = re.search(rb"(?m)\t$", self.body) or len(re.findall("[^\t]+", self.heading)) > 3
        if has_cells or b"\t\t" not in self.body:
            return self
        return Table(
            re.sub("\t+", "\t", self.heading), self.line, re.sub(rb"\t+", b"\t", self.body)
        )

    def columns(self) -> Columns:
        body, notes = cells.without_notes(self.body)
        body = _with_semicolons(body)
        if b"," in body:
            body = _without_commas(body, self.line)
        numbers = parse_numbers(with_plain_exponents(body.replace(b";", b" ")), self.line)
        is_empty = cells.empty_cells(body, self.line)
        has_gap = is_empty != sorted(is_empty, reverse=True)

        is_delimited = re.search("[,;\t]", self.heading)
        words = re.split("[,;\t]" if is_delimited else " +", self.heading.strip(" "))
        words = [word.strip(' "') for word in words] if self.heading else []
        filled = [place for place, empty in enumerate(is_empty) if not empty]
        is_headed = is_delimited and filled and filled[-1] < len(words)
        unused = {i: word for i, word in enumerate(words) if is_headed and word and i not in filled}
        remarks = {place for place, word in unused.items() if NOTE_HEADING.fullmatch(word)}
        doubtful = {place for place, may_be_values in notes.items() if may_be_values} - remarks
        known = {*filled, *remarks, *notes} - doubtful
        between = range(filled[0], filled[-1]) if filled else ()
        return Columns(
            numbers,
            [words[place] for place in filled] if is_headed else words,
            [word for place, word in unused.items() if place not in remarks],
            [word for place, word in unused.items() if place not in {*notes, *remarks}],
            has_gap,
            next((place + 1 for place in between if place not in known), None),
            bool(doubtful),
        )


def split_table(text: str) -> Table:
    """Drop the comments and the titles."""
    plain = text.replace("\r\n", "\n").replace("\r", "\n").translate(PLAIN_CHARACTERS).encode()
    if b"%" in plain:
        _refuse(PERCENTAGE, plain, "is a percentage; write a plain number")
    if b'""' in plain:
        _refuse(
            EMPTY_CELL, plain, "is an empty cell; write 0 if it stands for 0, or remove the line"
        )
    has_comments = b"%" in plain or b"#" in plain
    table = _without_titles(rewritten(plain, COMMENT, rb"\1") if has_comments else plain, 1, "")
    if has_comments and LABELLED_ROW.search(table.body):
        _refuse(
            LABEL_OR_COMMENT, plain, "may be a row's label or start a comment; rename or remove it"
        )
    if top := NUMBERED_HEADING.match(table.body):  # It is pandas' heading, above labelled rows.
        numbers = top[2].replace(b'"', b"").split(top[1])
        if numbers == [b"%d" % place for place in range(len(numbers))]:
            return Table(top[0].decode()[:-1], table.line + 1, table.body[top.end() :])
    if not table.body:
        raise UnknownFormat("the file has no line of numbers")
    return table


def parse_numbers(text: bytes, first_line: int) -> NDArray[Any]:
    """Return rows of numbers with blanks between them, as float64 or complex128."""
    if not text.strip():
        return np.empty((0, 0))
    # NumPy reads (8.5) as the complex number 8.5, and an accountant means -8.5.
    if not re.search(rb"\([^j)]*\)", text):
        try:
            dtype = complex if b"j" in text else float
            x = np.loadtxt(io.BytesIO(text), dtype, comments=None, ndmin=2, encoding="latin-1")
        except ValueError:
            pass
        else:
            check_range(x, text, first_line)
            return x
    raise ValueError(_first_fault(text, first_line))


def _refuse(pattern: re.Pattern[bytes], text: bytes, cause: str) -> None:
    if found := pattern.search(text):
        line = 1 + text.count(b"\n", 0, found.start())
        raise ValueError(f"line {line}: {shown(found[1])} {cause}")


def _without_titles(text: bytes, line: int, heading: str) -> Table:
    above = []
    for each in io.BytesIO(text):
        if not (TITLE.fullmatch(row := each.rstrip(b"\n")) or BLANK.fullmatch(row)):
            break
        above.append(each)
    else:  # Each line starts with a word, which may be the label of a row.
        each = next((row for row in reversed(above) if not BLANK.fullmatch(row.rstrip())), b"")
    count = len(above)
    for index, row in reversed([*enumerate(above)]):
        if not BLANK.fullmatch(row.rstrip()):
            # A label without numbers is a faulty row if the line above it is a row too.
            sample = above[index - 1] if index and LONE_LABEL.fullmatch(row) else row
            if row.lstrip(b'"').startswith(b",0") or not cells.continues_upward(sample, each):
                heading = row.rstrip(b"\n").decode().lower()
                break
            count = index
    return Table(heading, line + count, text[sum(map(len, above[:count])) :])


def _with_semicolons(body: bytes) -> bytes:
    """Return the rows with a semicolon for each delimiter, and without quotes or brackets."""
    if b"[" in body or b"]" in body:
        body = body.strip().removeprefix(b"[").removesuffix(b"];").removesuffix(b"]")
    body = body.strip(b" \n")
    for pattern, replacement in COMPLEX_SPELLINGS:
        body = rewritten(body, pattern, replacement)
    pieces = body.split(b'"')
    if _commas_separate(body.replace(b"\t", b" ")):
        pieces[::2] = (unquoted.replace(b",", b";") for unquoted in pieces[::2])
    body = b"".join(pieces)
    return body.replace(b"\t", b" " if b";" in body or cells.are_aligned_by_tabs(body) else b";")


def _commas_separate(body: bytes) -> bool:
    """Return whether the commas outside quotes stand between numbers, and not inside them."""
    if b"," not in body or b";" in body or re.search(rb"[\d.] +[-+\d.]", body):
        return False
    if b"\n" not in body or re.search(rb"(?m)^ *,|,[^\d]|,$", body):
        return True
    # It is one column if a line has no comma, or if a cell would start like 05 or be -0.
    return not re.search(rb"(?m)^ *[^,\s]+ *$|,0\d|^ *-0,", body)


def _without_commas(body: bytes, first_line: int) -> bytes:
    """Return the text with decimal points and no separators of thousands."""

    def fault(word: re.Match[bytes], cause: str) -> ValueError:
        line = first_line + body.count(b"\n", 0, word.start())
        return ValueError(f"line {line}: {shown(word[0])} {cause}")

    ambiguous = decimal_comma = decimal_point = None
    for word in re.finditer(rb"(?<![^\s;])[^\s;,.]*+[,.][^\s;]*", body):
        may_be_thousands = COMMA_FOR_THOUSANDS.fullmatch(word[0])
        may_be_decimal = DECIMAL_COMMA.fullmatch(word[0])
        if may_be_thousands and may_be_decimal:
            ambiguous = ambiguous or word
        elif may_be_decimal:
            decimal_comma = decimal_comma or word
        elif may_be_thousands or b"," not in word[0]:
            decimal_point = decimal_point or word
        else:
            raise fault(word, "is not a number")
    if decimal_comma and decimal_point:
        raise fault(decimal_comma, f"has a decimal comma, but {shown(decimal_point[0])} has none")
    if decimal_comma:
        return body.replace(b".", b"").replace(b",", b".")
    # Beside 1,250, a number like 2.500 could have a point for thousands.
    if ambiguous and not re.search(rb",\d{3}[,.]|\.(?!\d{3}\b)|(?<!\d)0\.|\d{4}\.", body):
        raise fault(ambiguous, "may have a decimal comma or one for thousands; write it without")
    return body.replace(b",", b"")


def _first_fault(text: bytes, first_line: int) -> str:
    width = None
    for number, line in enumerate(io.BytesIO(text), first_line):
        words = line.split()
        for word in words:
            if re.fullmatch(rb"\([^j)]*\)", word):
                return f"line {number}: {shown(word)} may be negative; write it without brackets"
            if not _is_number(word):
                return f"line {number}: {shown(word)} is not a number"
        width = width or len(words)
        if words and len(words) != width:
            return f"line {number}: it has {len(words)} numbers, and the lines above have {width}"
    return "it is not a table of numbers"


def _is_number(word: bytes) -> bool:
    try:
        complex(word.decode("ascii").replace("+-", "-"))
    except ValueError:
        return False
    return b"_" not in word and not re.search(rb"(?<![\d.fny])j", word)
