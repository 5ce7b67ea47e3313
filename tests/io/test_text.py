"""Tables of numbers as people and spreadsheets save them: read exactly, or refused with a cause."""

import itertools
import re

import numpy as np
import pytest
from samples import DATA, DENSE, loaded

from sellgpu._io.reading import read_vector

X = [1.5, -2, 1250]
VECTORS = {
    "a row with commas": ("1.5,2", [1.5, 2]),
    "a row of integers": ("1,2,3\n", [1, 2, 3]),
    "a list": ("[1.5, -2, 1250]", X),
    "MATLAB's list": ("[1.5; -2; 1250];", X),
    "dashes": ("\N{EN DASH}2\n1.5\n", [-2, 1.5]),
    "a long comment": ("#" * 4094 + "\n-2\n1.5\n", [-2, 1.5]),
    "semicolons": ("1,5;-2;1250", X),
    "tabs": ("1,5\t-2\t1250", X),
    "decimal commas": ("1,5\r\n-2\r\n1.250,0\r\n", X),
    "quoted decimal commas": ('"1,5"\n"-2,0"\n"1250,0"\n', X),
    "thousands": ('1.5\n-2\n"1,250.00"\n', X),
    "fortran": ("1.5D+00\n-2.d0\n0.125+004\n", X),
    "a title and a heading": ("Load case 1\n\nforce (N)\n1.5\n-2\n1250\n", X),
    "empty cells": ("sep=,\nb,,\n1.5,,\n,,\n-2,,\n1250,,\n,,\n", X),
    "an empty first column": (",b\n,1\n,2\n", [1, 2]),
    "a column of notes": ("b,remark\n1.5,fine\n-2,\n1250,2nd try\n", X),
    "notes with delimiters": ('1.5,"a, b; #1"\n-2,c; d\n1250,"two\nlines"\n', X),
    "notes beside decimal commas": ("1,5;left, top\n-2;mid\n1250;right\n", X),
    "notes after tabs": ("1.5\tnode 1\n-2\tnode 2\n1250\tnode 3\n", X),
    "labels": ("Load case 1\nname,b\nleft,1.5\nmid,-2\nright,1250\n", X),
    "labels on some rows": ("left,1.5\n,-2\nright,1250\n", X),
    "pandas with labels": (",0\na,1.5\nb,-2\nc,1250\n", X),
    "notes between headed columns": ("index,note,value\n1,a,1.5\n2,b,-2\n3,c,1250\n", X),
    "dates": ("day,b\n2024-01-01,1.5\n2024-01-02,-2\n3.1.2024,1250\n", X),
    "ordinals": ("1.5,1st\n-2,2nd\n1250,3rd\n", X),
    "notes with percent signs": ("1.5,50% load\n-2,load 75%\n1250,c\n", X),
    "labels like comments": ("50% load,1.5\nNo #2,-2\nc,1250\n", X),
    "complex, and no dates": ("1.5-2j,a\n1.5-2024j,b\n", [1.5 - 2j, 1.5 - 2024j]),
    "nan as a label": ("inflow,1.5\nnan,-2\ninfo,1250\n", X),
    "nan beside a label": ("a,nan\nb,1\n", [np.nan, 1]),
    "integers beside words": ("1,left\n2,right\n", [1, 2]),
    "integers headed as values": ("value,at\n1,node 1\n2,node 2\n", [1, 2]),
    "integers beside headed notes": ("b,note\n1,node 1\n2,node 2\n", [1, 2]),
    "a title with a number": ("Load case,1\n1.5,a\n-2,b\n1250,c\n", X),
    "a typeset minus": ("1.5\xa0\r\u22122\r1.25E+03\x1a", X),
    "comments": ("% b\n1.5 % first\n-2 # second\n1250 % 3\n", X),
    "pandas": (",0\n0,1.5\n1,-2.0\n2,1250.0\n", X),
    "r": ('"","x"\n"1",1.5\n"2",-2\n"3",1250\n', X),
    "numpy's complex": (" (1.0e+00+2.0e+00j)\n (3.0e+00-4.0e+00j)\n", [1 + 2j, 3 - 4j]),
    "matlab's complex": ("1 + 2i\n3 - 4i\n", [1 + 2j, 3 - 4j]),
    "fortran's complex": ("(1.0,2.0)\n( 3.0D0, -4.0D0 )\n", [1 + 2j, 3 - 4j]),
    "complex in two columns": ("real,imag\n1,2\n3,-4\n", [1 + 2j, 3 - 4j]),
    "not finite": ("inf\n-Infinity\nNaN\n", [np.inf, -np.inf, np.nan]),
}


@pytest.mark.parametrize("name", VECTORS)
def test_vectors(stored, name):
    text, wanted = VECTORS[name]
    x = read_vector(stored(text), len(wanted))
    np.testing.assert_array_equal(x, wanted)
    assert np.iscomplexobj(x) == np.iscomplexobj(wanted)


def test_octaves_complex_vector():
    assert read_vector(DATA / "octave-complex.txt", 3).tolist() == [1 + 2j, 2 + 4j, 3 + 6j]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1\n(8.5)\n", "line 2: '(8.5)' may be negative"),
        ("1+2j\n(8.5)\n", "line 2: '(8.5)' may be negative"),
        ("# b\n\n1\n8.5-\n", "line 4: '8.5-' is not a number"),
        ("1\n50%\n", "line 2: '50%' is a percentage"),
        ("1\n1.#INF\n", "line 2: '1.#INF' is not a number"),
        ("1\n#N/A\n2\n", "line 2: '#N/A' is not a number"),
        ("b\nn/a\n1\n2\n", "line 2: 'n/a' is not a number"),
        ("#DIV/0!,1\n1,2\n", "line 1: '#DIV/0!' is not a number"),
        ("1,1.5\n2,missing\n", "line 2: 'missing' is not a number"),
        ("1,5 kN\n2,6 kN\n", "line 1: 'kN' is not a number"),
        ("1.5,fine\n,unknown\n2,fine\n", "line 2: 'unknown' is not a number"),
        ("1,NA\n2,NA\n", "line 1: 'NA' is not a number"),
        ("id,value\n101,\n205,\n", "line 2: the column of row numbers has no values"),
        ("index,value\n1,EUR 5\n2,EUR 6\n", "line 2: the column of row numbers has no values"),
        ("0,np.float64(1.5)\n1,np.float64(2.5)\n", "line 1: the column of row numbers has no"),
        ("dof,f\n17,EUR 5\n12,EUR 6\n", "line 2: the column of row numbers has no values"),
        ("a,1\nb,\nc,2\nd,3\n", "line 2: 'b' is not a number"),
        ("1,TRUE\n2,FALSE\n", "line 1: the column of row numbers has no values"),
        ('1.5\n""\n2\n', "line 2: '\"\"' is an empty cell"),
        ('b\n""\n1.5\n2\n', "line 2: '\"\"' is an empty cell"),
        ("index,value\n1,5\n0,6\n", "line 2: the row numbers do not count up"),
        ("real,imag\n1,\n2,\n", "line 2: each row needs a real and an imaginary part"),
        ("7,\n,8\n", "line 2: cell 1 is empty, and in line 1 it is not"),
        ("1\n1e309\n", "line 2: '1e309' does not fit float64"),
        ("index,value\n1,\n2,\n", "line 2: the column of row numbers has no values"),
        ("real,imag\n1,\n,2\n", "line 3: cell 1 is empty"),
        ("real,imag\n1,2\n", "expected a vector of 2 numbers, and from line 2 on there are 1"),
        ("index,value\n1,5\n", "expected a vector of 2 numbers, and from line 2 on there are 1"),
        ("1\n1_000\n", "line 2: '1_000' is not a number"),
        ("1\n$5\n", "line 2: '$5' is not a number"),
        ("1\n1,250\n", "line 2: '1,250' may have a decimal comma or one for thousands"),
        ("1.5\n2,5\n", "line 2: '2,5' has a decimal comma, but '1.5' has none"),
        ("7,5\n8,5\n", "line 1: '7,5' is one number with a decimal comma, or two columns"),
        ("1 7.5\n2 8.5\n", "line 1: '1 7.5' is two columns"),
        ("1\n2 3\n", "line 2: it has 2 numbers, and the lines above have 1"),
        ("b\n1\n2\n3\n", "expected a vector of 2 numbers, and from line 2 on there are 3"),
    ],
)
def test_vectors_that_are_refused(stored, text, cause):
    with pytest.raises(ValueError, match=re.escape(f"/input: {cause}")):
        read_vector(stored(text), 2)


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("2 3 2\n1 1 1.5\n2 3 -2\n", DENSE),
        ("2 3\n0 0 1.5\n1 2 -2\n1 1 0\n", DENSE),
        ("2,3\ncol_idx,row_idx,v\n1,1,1.5\n3,2,-2\n", DENSE),
        ("row,col,value\n2,3\n1,1,1.5\n2,3,-2\n", DENSE),
        ("2;3\ncol;row;value\n1;1;1,5\n3;2;-2\n", DENSE),
        ("row,col,value,note\n2,3,,\n1,1,1.5,first\n2,3,-2,\n", DENSE),
        ("2,3\nrow,col,value,note\n1,1,1.5,\n2,3,-2,\n", DENSE),
        (",2,3,2,\n,1,1,1.5,\n,2,3,-2,\n", DENSE),
        ("2\t3\t2\n1\t1\t\t1.5\n2\t3\t-2.000000000\n", DENSE),
        ("2 2 2\nrow col value\n1 2 2\n2 1 2\n", [[0, 2], [2, 0]]),
        ("a,b,note\n1.5,2,\n3.5,4,\n", [[1.5, 2], [3.5, 4]]),
        (",0,1\n0,1.5,2\n1,3.5,4\n", [[1.5, 2], [3.5, 4]]),
        ("\t0\t1\na\t1.5\t2\nNo #2\t3.5\t4\n", [[1.5, 2], [3.5, 4]]),
        (",,\n,1.5,2\n,3.5,4\n,,\n", [[1.5, 2], [3.5, 4]]),
        ("0.0,1,2\n.5,1,2\n.5,3,4\n", [[0, 1, 2], [0.5, 1, 2], [0.5, 3, 4]]),
        ("0 1 2\n-1 0 3\n-2 -3 0\n", [[0, 1, 2], [-1, 0, 3], [-2, -3, 0]]),
        ("2 3 2\n1.0000000\t1\t1.5\n2\t\t3\t-2\n", DENSE),
        ("row,col,\n2,2,2\n1,2,\n2,1,\n", [[0, 1], [1, 0]]),
        ("x,1.5,2\ny,3.5,4\n", [[1.5, 2], [3.5, 4]]),
        ("1.5 2\n3.5     4\n", [[1.5, 2], [3.5, 4]]),
        ("# a graph\n2 2 2\n0\t1\n1\t0\n", [[0, 1], [1, 0]]),
        ("4,-1,0\n-1,4,-1\n0,-1,4\n", [[4, -1, 0], [-1, 4, -1], [0, -1, 4]]),
    ],
)
def test_matrices(stored, text, wanted):
    assert loaded(stored(text)) == wanted


@pytest.mark.parametrize(
    ("text", "seems", "wanted"),
    [
        ("i,j,v\n1,2,1.5\n2,1,-2\n", "triplets .* from 1", [[0, 1.5], [-2, 0]]),
        ("0 1 5\n1 0 6\n1 1 7\n", "triplets .* from 0", [[0, 5], [6, 7]]),
        ("1.0e+00 2.0e+00 1.5\n2.0e+00 1.0e+00 -2\n", "triplets .* from 1", [[0, 1.5], [-2, 0]]),
        ("0 1 5\n1 0 6\n2 2 7\n", "triplets .* from 0", [[0, 5, 0], [6, 0, 0], [0, 0, 7]]),
        ("1 1 5\n3 2 6\n", "triplets .* is 3 x 2", [[5, 0], [0, 0], [0, 6]]),
        ("col row v\n1 1 5\n3 2 6\n", "triplets .* is 2 x 3", [[5, 0, 0], [0, 0, 6]]),
        ("1 1 5\n2 3 6\n", "triplets .* is 2 x 3", [[5, 0, 0], [0, 0, 6]]),
        ("# From\tTo\n0\t1\n1\t0\n", "an edge list .* from 0", [[0, 1], [1, 0]]),
    ],
)
def test_entries_without_a_shape_get_advice_that_works(stored, text, seems, wanted):
    with pytest.raises(ValueError, match=f"it seems to be {seems}") as caught:
        loaded(stored(text))
    line = re.search("put the line '(.*)' above", str(caught.value))[1]
    assert loaded(stored(f"{line}\n{text}")) == wanted


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("4 4\n1 2 1.5\n2 1 -2\n", "may count from 0 or from 1"),
        ("2 2\n0 0 1.5\n2 1 -2\n", "entry 2 .* has the index 2, which is not one of 0 to 1"),
        ("2 2\n1 1.5 1.5\n2 1 -2\n", "entry 1 .* has the index 1.5"),
        ("value,row,col\n2,2\n1,1,2\n2,2,1\n", "the values before an index"),
        ("v,i,j\n2,2\n1,1,2\n2,2,1\n", "the values before an index"),
        ("3 3\n2 1 0\n1 2 1\n0 1 2\n", "may be a dense matrix.*add their count, 3"),
        (",a,b\n0,1.5,2\n1,2.5,3\n2,3.5,4\n", "the first column seems to number the rows"),
        ("0,.5,.5\n1,.5,.5\n2,.5,.5\n", "the first column seems to number the rows"),
        (",0,1\n7,.5,.5\n3,.5,.5\n4,.5,.5\n", "the first column seems to number the rows"),
        ("0,1,2\n.5,.5,.5\n.5,.5,.5\n", "the first row seems to number the columns"),
        ("0,1,2\n" + ".5,.5,.5\n" * 3, "the first row seems to number the columns"),
        ("a,.5,.5\n#b,.5,.5\nc,.5,.5\n", "line 2: '#b' may be a row's label or start a comment"),
        ("row,col,real,imag\n2,2\n1,2,,1.5\n2,1,,2\n", "the column 'real' has no numbers"),
        ("2,2\n1,2,,1.5\n2,1,,2\n", "column 3 has no numbers"),
        ("2,2\n1,2,EUR 5,7\n2,1,EUR 6,8\n", "column 3 has no numbers"),
        (".5,,.5\n,,\n.5,,.5\n", "column 2 has no numbers"),
        (".5,.5,\n,,\n.5,.5,\n", "line 2: this row and a column are empty"),
        ("3 3 2\n1 3 2\n3 2 2\n", "may be the size line or an entry.*'row col value' below it"),
        ("1 2 3\n4 5 6\n7 8 9\n", "seems to be triplets.*If it is dense, save it as"),
        ("2 2 4\n1 1 1.5\n2 1 1.5\n2 2 1.5\n", "the size line, it must announce 3 entries"),
        (
            "% a\n%%MatrixMarket matrix coordinate real symmetric\n2 2 1\n2 1 5\n",
            "line 2: .*banner",
        ),
        ("2,2\nrow,col,value\n1,2,\n2,1,\n3,3,1\n", "3 numbers, and the lines above have 2"),
        ("row,col,value\n2,2,2\n1,2,\n2,1,\n", "line 3: the column 'value' has no numbers"),
        ("row col value\n2 2 2\n1 2\n2 1\n", "the column 'value' has no numbers"),
        ("row,col,value,id\n2,2\n1,2,,7\n2,1,,8\n", "the column 'value' has no numbers"),
        ("2,2,2\n1,2,\n2,1,\n", "line 2: .* the values may be missing"),
        ("2\t2\t2\n1\t2\t\n2\t1\t\n", "line 2: .* the values may be missing"),
        ("2;2;2\n1;2;high\n2;1;low\n", "line 2: .* the values may be missing"),
        ("1,2,\n2,1,\n", "line 1: .* the values may be missing"),
        ("a,b,c\n1.5,,2\n3.5,,4\n", "the column 'b' has no numbers"),
        ("     1.5  2.5  3.5\n4.5       5.5  6.5\n7.5  8.5  9.5\n", "have empty cells"),
        ("2,2\nl,2,1.5\n2,1,3\n1,1,4\n", "line 2: 'l' is not a number"),
        ("2 2 3\n0 1\n1 0\n", "announces 3 edges, not 2"),
        ("1.5\n2.5\n", "it seems to be a vector of 2 numbers"),
        ("1 2 3 4\n5 6 7 8\n", "a table of 2 x 4 numbers"),
        ("1 1 1.5 0.5\n1 2 1.5 0.5\n2 1 1.5 0.5\n2 2 1.5 0.5\n", "a table of 4 x 4 numbers"),
    ],
)
def test_matrices_that_are_refused(stored, text, cause):
    with pytest.raises(ValueError, match=f"/input: .*{cause}"):
        loaded(stored(text))


@pytest.mark.parametrize("trimmed", [False, True])
@pytest.mark.parametrize("delimiter", [",", ";", "\t", ", "])
def test_an_empty_cell_moves_no_other(stored, delimiter, trimmed):
    for holes in itertools.permutations(range(4), 3):
        rows = (["" if j == hole else f"{j}.5" for j in range(4)] for hole in holes)
        lines = (delimiter.join(row).rstrip(delimiter * trimmed) for row in rows)
        with pytest.raises(ValueError, match=r"/input: line \d: cell \d is empty"):
            loaded(stored("\n".join(lines)))


def test_the_shape_that_is_proposed(stored):
    text = "".join(f"{row} {row % 7 + 1} 0.5\n" for row in range(1, 41))
    with pytest.raises(ValueError, match="If that is 40 x 7, put the line '40 7'"):
        loaded(stored(text))
