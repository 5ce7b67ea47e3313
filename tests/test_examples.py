import re
from pathlib import Path

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from sellgpu import SELLMatrix


def test_reaction_diffusion(real_backend):
    example = pytest.importorskip("reaction_diffusion", reason="scikit-sundae is not installed")
    a, start = example.laplacian(32), example.disc(32)
    found = example.integrate(SELLMatrix(a, backend=real_backend), start, 0.01)
    wanted = solve_ivp(
        lambda t, u: a @ u + (u - u**3) / example.WIDTH**2, (0, 0.01), start, rtol=1e-8, atol=1e-10
    )
    np.testing.assert_allclose(found, wanted.y[:, -1], atol=1e-3)


@pytest.mark.filterwarnings("ignore:sellgpu sees an NVIDIA driver")
def test_the_readme_example():
    readme = (Path(__file__).parent.parent / "README.md").read_text()
    names = {}
    for code in re.findall(r"```python\n(.*?)```", readme, re.DOTALL):
        exec(code, names)
    assert names["info"] == 0
    np.testing.assert_allclose(names["a"] @ names["x"], names["b"], atol=1e-2)
