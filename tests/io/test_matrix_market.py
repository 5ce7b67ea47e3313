"""Matrix Market as people save it: read exactly, or refused with the line and the cause."""

import gzip
import re
import tracemalloc

import numpy as np
import pytest
import scipy.io
from plain_reader import by_the_standard
from samples import loaded
from support import assert_same_csr, power_law

import sellgpu
from sellgpu._io import spellings
from sellgpu._io.matrix_market import entries

CLEAN = """\
%%MatrixMarket matrix coordinate real general
% a comment
2 3 3
1 1 1.5e+02
2 3 -2.0
2 1 0.25
"""
VALUES = [[150, 0, 0], [0.25, 0, -2]]


@pytest.fixture(params=["plain", "gzip"])
def load(request, tmp_path, monkeypatch):
    monkeypatch.setattr(entries, "PIECE_BYTES", 16)  # Small files then go to several threads too.

    def load(text, **options):
        data = text.encode() if isinstance(text, str) else text
        (tmp_path / "a.mtx").write_bytes(gzip.compress(data) if request.param == "gzip" else data)
        return sellgpu.load(tmp_path / "a.mtx", backend="cpu", **options)

    return load


def file(kind, lines):
    return f"%%MatrixMarket matrix {kind}\n" + "".join(f"{line}\n" for line in lines.split("|"))


# They can be combined in this order.
DIALECTS = {
    "fortran's D": lambda text: text.replace("e+02", "D+02"),
    "fortran's q": lambda text: text.replace("0.25", "25.q-2"),
    "three-digit exponents": lambda text: text.replace("+02", "+002"),
    "plus": lambda text: text.replace("1 1 1.5", "+1 +1 +1.5").replace("2 3 3", "+2 3 3"),
    "bare point": lambda text: text.replace("0.25", ".25").replace("-2.0", "-2."),
    "leading zeros": lambda text: text.replace("2 3 -2", "002 003 -02"),
    "whole numbers as floats": lambda text: text.replace("2 1 ", "2.0 1e+00 "),
    "the field float": lambda text: text.replace("real", "float"),
    "one percent sign": lambda text: text[1:],
    "upper case": str.upper,
    "lower case": str.lower,
    "comments among entries": lambda text: text.replace("\n2 1", " % 1,5\n  % 9 9 9\n2 1") + "%\n",
    "no-break spaces": lambda text: text.replace(" 3", "\xa03"),
    "tabs": lambda text: text.replace(" ", "\t"),
    "blanks around": lambda text: " " + text.replace("\n", " \t\n  "),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n \n"),
    "no final newline": str.rstrip,
    "dos end of file": lambda text: text + "\x1a",
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "byte-order mark": lambda text: "\ufeff" + text,
}


@pytest.mark.parametrize("name", DIALECTS)
def test_dialects(load, name):
    assert DIALECTS[name](CLEAN) != CLEAN
    assert load(DIALECTS[name](CLEAN)).toarray().tolist() == VALUES


def test_dialects_combined(load, rng):
    for _ in range(100):
        text = CLEAN
        for change in DIALECTS.values():
            text = change(text) if rng.random() < 0.4 else text
        assert load(text).toarray().tolist() == VALUES, text


@pytest.mark.parametrize("encoding", ["latin-1", "utf-8", "utf-16", "utf-16-be"])
def test_encodings(load, encoding):
    text = CLEAN.replace("a comment", "Müller\x85 1 1 1") + "% Grüße\n"
    text = "\ufeff" + text if encoding == "utf-16-be" else text
    assert load(text.encode(encoding)).toarray().tolist() == VALUES


@pytest.mark.parametrize(
    ("word", "value"),
    [
        ("1.5D+02", 150),
        ("0.15-100", 0.15e-100),
        ("-0.15+101", -0.15e101),
        ("1.7976931348623157e308", np.finfo(float).max),
        ("0.001e310", 1e307),
        ("4.9e-324", 5e-324),
        ("1e-9999", 0),
        ("1" + "0" * 300, 1e300),
        ("0.1234567890123456789012345", 0.1234567890123456789012345),
        ("+Inf", np.inf),
        ("-INFINITY", -np.inf),
        ("NaN", np.nan),
    ],
)
def test_numbers(load, word, value):
    A = load(file("coordinate real general", f"1 1 1|1 1 {word}"))
    np.testing.assert_array_equal(A.tocsr().data, [value])


@pytest.mark.parametrize(
    ("kind", "lines", "wanted"),
    [
        ("coordinate real general", "1 2 2|1 2 1|1 2 2", [[0, 3]]),
        ("coordinate double symmetric", "2 2 2|1 1 1|1 2 2", [[1, 2], [2, 0]]),
        ("coordinate real hermitian", "2 2 1|2 1 2", [[0, 2], [2, 0]]),
        ("coordinate pattern symmetric", "3 3 2|2 1|2 3", [[0, 1, 0], [1, 0, 1], [0, 1, 0]]),
        ("coordinate integer skew-symmetric", "2 2 1|2 1 -7", [[0, 7], [-7, 0]]),
        ("coordinate integer general", "1 2 2|1 1 3e+05|1 2 -7.0", [[300_000, -7]]),
        ("coordinate integer general", "1e0 2.0 1.|1.000 2D+00 12.5e1", [[0, 125]]),
        ("coordinate pattern general", "1 2 1|1.0 2e0", [[0, 1]]),
        ("array integer general", "1 2|1e3|0.0", [[1000, 0]]),
        ("coordinate unsigned-integer general", f"1 1 1|1 1 {2**63}", [[2**63]]),
        ("coordinate complex hermitian", "2 2 1|2 1 1D0 +2", [[0, 1 - 2j], [1 + 2j, 0]]),
        ("coordinate complex general", "1 2 0", [[0j, 0j]]),
        ("array real general", "2 3|1|2|3|4|0|6", [[1, 3, 0], [2, 4, 6]]),
        ("array integer symmetric", "2 2|1|2|3", [[1, 2], [2, 3]]),
        ("array real skew-symmetric", "2 2|+4", [[0, -4], [4, 0]]),
        ("array real skew-symmetric", "1 1", [[0]]),
        ("array complex hermitian", "2 2|1 0|2 3|4 0", [[1, 2 - 3j], [2 + 3j, 4]]),
        ("array real general", "0 2", np.empty((0, 2))),
    ],
)
def test_kinds(load, kind, lines, wanted):
    A = load(file(kind, lines))
    assert A.dtype == (complex if "complex" in kind else float)
    np.testing.assert_array_equal(A.toarray(), wanted)
    np.testing.assert_array_equal(by_the_standard(file(kind, lines)), wanted)


REAL = "coordinate real general"


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("kind", "lines", "message"),
    [
        (REAL, "2 2 2|% 1|1 1 1D0||2 2 1,5", "line 6: the value '1,5' has a comma"),
        (REAL, "2 2 1|0 1 1", "line 3: the row index 0 is outside 1 to 2: .* counts from 1"),
        (REAL, "2 3 1|1 4 1", "line 3: the column index 4 is outside 1 to 3$"),
        (REAL, "2 2 1|-1 1 1", "line 3: the row index -1 is outside"),
        (REAL, f"2 2 1|1 {2**64 + 1} 1", "line 3: the column index '18446744073709551617'"),
        (REAL, "2 2 1|1.5 1 1", "line 3: the row index '1.5' is not a whole number"),
        (REAL, "2 2 1|1 2.5", "line 3: expected 'row column value' .* not '1 2.5'"),
        (REAL, "2 2 1|1 1 1 2", "line 3: expected 'row column value'"),
        (REAL, "2 2 1|1,1,1", "line 3: expected 'row column value' with blanks between"),
        (REAL, "2 2 3|1 1 1|2 2 2", "line 2: too few entries: .* announces 3, and the file has 2"),
        (REAL, "2 2 1000000|1 1 1", "line 2: too few entries"),
        (REAL, "2 2 1|1 1 1||2 2 2", "line 5: too many entries: line 2 announces 1, .* has 2"),
        (REAL, "1 1 2|2 1 -1|1 2 -1|2 2 2", "line 2: the size line seems to be missing"),
        (REAL, "1 1 3|2 1 -1|1 2 -1|2 2 3", "line 2: the size line seems to be missing"),
        (REAL, "1 1 1e6|2 2 1", "line 2: .*the size line (is|seems to be) missing"),
        (REAL, "2 2 1|2 1 1|1 1 1", "line 4: too many entries.* the size line is missing"),
        ("coordinate real symmetric", "2 1 5|2 2 1", "line 2: .* the size line is missing"),
        (REAL, "2 2 2|1 1 1|2 2 1|2|0.5|1.5", "line 5: '2' follows the last entry; .* vectors"),
        (REAL, "2 2 0|1 1 1", "line 3: too many entries"),
        (REAL, "2 2 1|1 1 1e309", "line 3: the value '1e309' does not fit float64"),
        (REAL, "2 2 1|1 1 -" + "9" * 309, r"line 3: the value '-9+\.\.\.' does not fit float64"),
        *[
            (REAL, f"2 2 1|1 1 {word}", re.escape(f"line 3: the value {word!r} is not a number"))
            for word in "1.2.3 1e 1e+ - . 1-2 0x10 1_0 +-1 1/2 1.5f infx 1\0 \u22121 1.#INF".split()  # noqa: SIM905
        ],
        (
            "coordinate integer general",
            "2 2 1|1 1 1.5",
            "line 3: the value '1.5' is not an integer",
        ),
        ("coordinate integer general", f"2 2 1|1 1 {2**63}", "line 3: .* does not fit int64"),
        ("coordinate integer skew-symmetric", f"2 2 1|2 1 {-(2**63)}", "line 3: .* does not fit"),
        ("coordinate pattern general", "2 2 1|1 1 5", "line 3: expected 'row column' with"),
        ("coordinate complex general", "2 2 1|1 1 5", "line 3: expected 'row column real imag"),
        ("coordinate real symmetric", "2 2 3|1 2 5|1 1 1|2 1 5", r"line 5: .*\(2, 1\) .* line 3"),
        ("coordinate real symmetric", "2 3 0", "line 2: a symmetric matrix must be square"),
        ("array real symmetric", "2 2|1|2", "line 2: too few entries"),
        ("array real general", "2 2|1 2|3 4", "line 3: expected 'value'"),
        ("array pattern general", "1 1|1", "line 1: an array cannot be a pattern"),
        ("sparse real general", "1 1 0", "line 1: unknown format 'sparse'; expected coordinate"),
        ("coordinate octonion general", "1 1 0", "line 1: unknown field 'octonion'"),
        ("coordinate integer general", "1 1 1|1 1 1.00000000000000000001", "line 3: .* not an int"),
        ("coordinate integer general", "1 1 1|1 1 1e30", "line 3: .* does not fit int64"),
        ("coordinate real", "1 1 0", "line 1: the banner needs four words"),
        (REAL, "% nothing", "line 2: the file ends before its size line"),
        (REAL, "2 2|1 1 1", "line 2: expected the size line"),
        (REAL, "2 -2 0", "line 2: expected the size line"),
        (REAL, f"1 {2**32 + 1} 0", "line 2: the matrix is 1 x 4294967297; the limit is"),
    ],
)
def test_faults(load, kind, lines, message, ending):
    with pytest.raises(ValueError, match=rf"a\.mtx: {message}"):
        load(file(kind, lines).replace("\n", ending))


def test_an_integer_is_not_rounded_unasked(load):
    text = file("coordinate integer general", f"1 1 1|1 1 {2**53 + 1}")
    with pytest.raises(ValueError, match=r"a\.mtx: .*pass dtype='float64'"):
        load(text)
    assert load(text, dtype="float64").toarray() == 2**53


def test_an_integer_with_an_exponent_is_not_rounded(load):
    with pytest.raises(ValueError, match="pass dtype='float64'"):
        load(file("coordinate integer general", "1 1 1|1 1 9.007199254740993e15"))


@pytest.mark.parametrize("line", ["%\n", "\r", "\f\n"])
def test_memory_follows_the_size_of_the_text_and_not_its_lines(stored, monkeypatch, line):
    monkeypatch.setattr(spellings, "REWRITTEN_BYTES", 1000)
    loaded(stored(CLEAN))  # The first call imports the readers.
    text = CLEAN.replace("2 1 0.25", line * 100_000 + "2 1 0.25")
    path = stored(text)
    tracemalloc.start()
    try:
        assert loaded(path) == VALUES
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 10 * len(text)


def test_a_file_of_many_pieces(load, rng, tmp_path, monkeypatch):
    monkeypatch.setattr(entries, "PIECE_BYTES", 10_000)
    a = power_law(rng, 1000, 500)
    scipy.io.mmwrite(tmp_path / "b.mtx", a)
    text = (tmp_path / "b.mtx").read_text()
    assert_same_csr(load(text).tocsr(), a)
    assert_same_csr(load(text.replace("E", "D")).tocsr(), a)
    with pytest.raises(ValueError, match=f"line {a.nnz + 3}: .* is not a number"):
        load(text.rstrip() + "x")
