from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import ThreadpoolController

from sellgpu._base.blas import few_threads


@pytest.fixture
def threads():
    blas = ThreadpoolController().select(user_api="blas")
    with blas.limit(limits=2):
        yield lambda: {library["num_threads"] for library in blas.info()}


@pytest.mark.parametrize(("order", "expected"), [(100, 1), (5000, 2)])
def test_only_small_matrices_get_one_thread(threads, order, expected):
    with few_threads(order):
        assert expected in threads()
    assert threads() == {2}


def test_the_limit_ends_after_errors_and_in_any_thread(threads):
    def invert(scale):
        with few_threads(100):
            np.linalg.inv(scale * np.eye(100))

    with ThreadPoolExecutor(4) as pool:
        errors = [pool.submit(invert, i % 2).exception for i in range(200)]
    assert sum(error() is not None for error in errors) == 100
    assert threads() == {2}
