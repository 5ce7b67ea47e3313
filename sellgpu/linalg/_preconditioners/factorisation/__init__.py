"""The incomplete factorisation behind `ilu`.

`matching.py` moves large entries onto the diagonal, `stages.py` orders the rows so that many can be
taken at once, `pattern.py` chooses the entries, `elimination.py` computes them, and `factors.py`
solves with them.
"""
