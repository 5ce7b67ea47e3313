"""Reductions whose result is in a float's range are right, though their squares or sums are not."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import DTYPES, host, native, numbers

from sellgpu import vector


def call(function, backend, *vectors, **masks):
    masks = {name: native(backend, mask) for name, mask in masks.items()}
    return host(function(*(native(backend, v) for v in vectors), **masks, backend=backend))


def test_four_equal_elements(backend):
    ones = np.ones(4)
    assert_allclose(call(vector.wl2_norm, backend, 1e-170 * ones, ones), 2e-170, rtol=1e-15)
    assert_allclose(call(vector.wrms_norm, backend, 1e170 * ones, ones), 1e170, rtol=1e-15)


@pytest.mark.parametrize("dtype", DTYPES)
def test_norms_scale_with_their_vectors(backend, rng, dtype):
    n, most, real = 700, np.finfo(dtype).maxexp - 30, np.finfo(dtype).dtype
    x, w, mask = numbers(rng, n, dtype), numbers(rng, n, dtype), numbers(rng, n, real)
    totals = np.r_[0, -most, most, rng.integers(-most, most, 12)]
    of_x = rng.integers(np.maximum(-most, totals - most), np.minimum(most, totals + most) + 1)
    X, W = (v * np.exp2(e)[:, None].astype(real) for v, e in ((x, of_x), (w, totals - of_x)))
    terms = x.astype(complex) * w
    for found, wanted in [
        (call(vector.wl2_norm, backend, X, W), np.linalg.norm(terms)),
        (call(vector.wrms_norm, backend, X, W), np.linalg.norm(terms) / n**0.5),
        (
            call(vector.wrms_norm, backend, X, W, mask=mask),
            np.linalg.norm(terms[mask > 0]) / n**0.5,
        ),
    ]:
        assert_allclose(found, wanted * np.exp2(totals), rtol=30 * np.finfo(dtype).eps)


def test_a_mean_whose_terms_overflow(backend):
    x = np.r_[1e155, np.zeros(9999)]
    assert_allclose(call(vector.wrms_norm, backend, x, 0.1 * x), 1e307)


@pytest.mark.parametrize("unit", [1, 1j])
def test_dot_products_that_overflow_on_the_way(backend, unit):
    x = np.array([2.0**600, 2.0**600, 2.0**500])
    Y = np.array([[2.0**450, -(2.0**450), 2.0**520], [2.0**423, 2.0**423, -(2.0**523)], [1, 2, 3]])
    wanted = [float(sum(Fraction(a) * Fraction(b) for a, b in zip(x, y, strict=True))) for y in Y]
    assert_allclose(call(vector.vdot_multi, backend, x * 1.0, unit * Y), unit * np.array(wanted))
    assert call(vector.vdot, backend, x, unit * Y[0]) == unit * wanted[0]


def test_what_is_zero_or_not_finite_stays_so(backend):
    X = np.array([[0, 0], [np.inf, 1], [np.nan, 1], [1e300, 1e300], [np.inf, 1]])
    W = np.array([[1e300, 0], [1, 1], [1, 1], [1e300, 1], [1e-300, 1]])
    for function in (vector.wl2_norm, vector.vdot):
        np.testing.assert_array_equal(
            call(function, backend, X, W), [0, np.inf, np.nan, np.inf, np.inf]
        )
