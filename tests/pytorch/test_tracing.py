"""PyTorch's transforms and compilers, which must give what they give with a dense matrix."""

import gc
import os
import pickle
import subprocess
import sys
import weakref
from contextlib import nullcontext

import numpy as np
import pytest
import scipy.sparse as sp
from support import numbers, with_values

from sellgpu import SELLMatrix, linalg
from sellgpu._operators.products import key_of, linear_map_of
from sellgpu.torch import matmul, solve

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
func, functional = torch.func, torch.autograd.functional
pytestmark = [  # These come from PyTorch's own code, with a dense matrix too.
    pytest.mark.filterwarnings("ignore:.*torch.jit.script"),
    pytest.mark.filterwarnings("ignore:Attempted to insert a get_attr"),
]


@pytest.fixture
def a(rng):
    return sp.csr_array(with_values(rng, np.tri(4, k=1) - np.tri(4, k=-3)) + 4 * sp.eye_array(4))


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def compiled(f, **options):
    return torch.compile(f, fullgraph=True, **{"backend": "aot_eager"} | options)


def with_gradient(f, v):
    y = f(v := v.clone().requires_grad_())
    return y, torch.autograd.grad(y.sin().sum(), v)


def exported(f, v, strict):
    module = type("Module", (torch.nn.Module,), {"forward": lambda self, v: f(v)})()
    return with_gradient(torch.export.export(module, (v,), strict=strict).module(), 2 * v)


def loss(f):
    return lambda v: f(v).sin().sum()


TRANSFORMS = {
    "linearize": lambda f, v: func.linearize(f, v)[1](v + 1),
    "vmap": lambda f, v: func.vmap(f, in_dims=1)(torch.stack([v, 2 * v], 1)),
    "grad": lambda f, v: func.grad(loss(f))(v),
    "jvp": lambda f, v: func.jvp(f, (v,), (v + 1,)),
    "jacrev": lambda f, v: func.jacrev(f)(v),
    "jacfwd": lambda f, v: func.jacfwd(f)(v),
    "hessian": lambda f, v: func.hessian(loss(f))(v),
    "forward twice": lambda f, v: func.jacfwd(func.jacfwd(loss(f)))(v),
    "reverse over forward": lambda f, v: func.jacrev(func.jacfwd(loss(f)))(v),
    "vectorize": lambda f, v: functional.jacobian(f, v, vectorize=True),
    "vectorize twice": lambda f, v: functional.hessian(loss(f), v, vectorize=True),
    "functionalize": lambda f, v: func.functionalize(func.grad(loss(f)))(v),
}
COMPILERS = {
    "compile": lambda f, v: with_gradient(compiled(f), v),
    "compiled transforms": lambda f, v: compiled(func.vmap(func.grad(loss(f))))(v[None]),
    "export": lambda f, v: exported(f, v, strict=False),
    "strict export": lambda f, v: exported(f, v, strict=True),
}


def twins(A, a, put):
    """Functions of one vector that use the matrix, each with its dense equal."""
    D, places = put(a.toarray()), tuple(put(side).long() for side in a.tocoo().coords)

    def dense(v):
        return torch.zeros_like(D).index_put(places, v)

    def products(v):
        x, X = v[:4] ** 2, v[:8].reshape(4, 2)
        return A.multadd(x @ A, A @ x, alpha=2, beta=3) + ((2 * A - A.T) @ X).prod(1)

    def dense_products(v):
        x, X = v[:4] ** 2, v[:8].reshape(4, 2)
        return 2 * D @ (x @ D) + 3 * D @ x + ((2 * D - D.T) @ X).prod(1)

    return {
        "products": (products, dense_products),
        "matmul": (lambda v: matmul(A, v[:4] ** 2, v), lambda v: dense(v) @ v[:4] ** 2),
        "solve": (
            lambda v: solve(A, v[:4] ** 2, v, rtol=1e-13),
            lambda v: dense(v).inverse() @ v[:4] ** 2,
        ),
    }


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("call", ["products", "matmul", "solve"])
def test_transforms(A, a, put, call, transform):
    found, wanted = (TRANSFORMS[transform](f, put(a.data)) for f in twins(A, a, put)[call])
    torch.testing.assert_close(found, wanted)


@pytest.mark.parametrize("compiler", COMPILERS)
def test_compilers(A, a, put, compiler):
    functions, v = twins(A, a, put), put(a.data)
    ours, dense = (
        lambda v, side=side: functions["products"][side](v) + functions["matmul"][side](v)
        for side in (0, 1)
    )
    wanted = {
        "compile": lambda: with_gradient(dense, v),
        "compiled transforms": lambda: func.grad(loss(dense))(v)[None],
    }.get(compiler, lambda: with_gradient(dense, 2 * v))()
    torch.testing.assert_close(COMPILERS[compiler](ours, v), wanted)


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("tracer", ["real", "fake", "pre-dispatch", "jit"])
def test_a_tracer_sees_a_product_that_has_a_shortcut(A, a, put, tracer):
    from torch.fx.experimental.proxy_tensor import make_fx

    A @ (x := put(np.ones(4)))
    if tracer == "jit":
        if not hasattr(torch.jit, "trace"):
            pytest.skip("this release of PyTorch has no torch.jit.trace")
        traced = torch.jit.trace(lambda x: A @ x, x)
    else:
        options = {"pre_dispatch": True} if tracer == "pre-dispatch" else {"tracing_mode": tracer}
        traced = make_fx(lambda x: A @ x, **options)(x)
    torch.testing.assert_close(traced(put(np.arange(4.0))), put(a @ np.arange(4.0)))


def test_any_dispatch_mode_sees_a_product_that_has_a_shortcut(A, put):
    from torch.utils._python_dispatch import TorchDispatchMode

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            seen.append(operator)
            return operator(*args, **kwargs or {})

    A @ (x := put(np.ones(4)))
    seen = []
    with Recorder():
        A @ x
    assert seen == [torch.ops.sellgpu.product.default]


@pytest.mark.parametrize("start", [0, 1])
def test_the_lazy_zeros_of_autograd_have_no_memory_to_read(A, put, device, start):
    A @ (ones := put(np.ones(4)))
    zeros = torch._efficientzerotensor(4 + start, dtype=ones.dtype, device=device)[start:]
    assert (A @ zeros).tolist() == linalg.cg(A, zeros)[0].tolist() == [0] * 4


def test_a_solution_has_no_tangent_from_its_start(A, a, put):
    forward_ad, b = torch.autograd.forward_ad, put(np.ones(4))
    with forward_ad.dual_level():
        x = solve(A, b, x0=forward_ad.make_dual(b.clone(), b.clone()), rtol=1e-12)
        assert forward_ad.unpack_dual(x).tangent is None
    torch.testing.assert_close(put(a.toarray()) @ x, b)


def test_the_first_use_may_be_within_the_compiler():
    """With the default back end. `A @ x` must not be taken for `x @ A`, even this first time."""
    code = """if True:
        import scipy.sparse, sellgpu, torch
        A = sellgpu.SELLMatrix(scipy.sparse.csr_array([[1.0, 2.0], [0.0, 3.0]]))
        x = torch.ones(2, dtype=torch.float64, requires_grad=True)
        whole = torch.__version__ >= '2.11'  # Under a mode, 2.10 ends its graph at the product.
        with torch.device('cpu'):  # a mode, through which the compiler takes the operands first
            y = torch.compile(lambda x: A @ x, fullgraph=whole)(x)
        y.backward(torch.ones_like(y))
        assert (y.tolist(), x.grad.tolist()) == ([3, 3], [1, 5])
    """
    environment = os.environ | {"TORCHINDUCTOR_FORCE_DISABLE_CACHES": "1"}
    subprocess.run([sys.executable, "-c", code], check=True, env=environment)


@pytest.mark.parametrize("with_own_values", [False, True])
def test_one_graph_serves_many_matrices(real_backend, put, rng, with_own_values):
    def multiply(A, x, values):
        return matmul(A, x, values, order="given") if with_own_values else A @ x

    graphs = []
    f = compiled(multiply, backend=lambda graph, inputs: graphs.append(graph) or graph)
    for n in range(3, 8):
        a, x = with_values(rng, np.ones((n + 7, n))).tocsc(), numbers(rng, n)
        found = f(SELLMatrix(a, backend=real_backend), put(x), put(a.data))
        torch.testing.assert_close(found, put(a @ x))
    assert len(graphs) == 2


def test_a_compiled_function_follows_its_operators_and_numbers(A, a, put):
    f, x = compiled(lambda A, c, x: (c * A).T @ x), np.arange(4.0)
    for B, b, c in [(A, a, 2.0), (A, a, 3.0), (A, a, 4.0), (A.T, a.T, 4.0)]:
        torch.testing.assert_close(f(B, c, put(x)), put(c * b.T @ x))
    A.set_values(-a.data)
    torch.testing.assert_close(f(A, 2.0, put(x)), put(-2 * a.T @ x))


@pytest.mark.filterwarnings("ignore:The .grad attribute")  # at any break in a graph
def test_solves_run_outside_the_compiled_graph(A, a, put):
    def f(v):
        return solve(A, v[:4], v, rtol=1e-12) * linalg.gmres(A, v[:4].detach(), rtol=1e-12)[0]

    v = put(a.data)
    found = with_gradient(torch.compile(f, backend="aot_eager"), v)
    torch.testing.assert_close(found, with_gradient(f, v))
    with pytest.raises(NotImplementedError, match="cannot be exported"):
        exported(f, v, strict=False)


@pytest.mark.filterwarnings("ignore:The .grad attribute")  # from within opcheck
def test_opcheck(A, a, put):
    matmul(A, put(np.ones(4)), put(a.data))  # which registers the operators
    x, X, v = (put(t, requires_grad=True) for t in (np.ones(4), np.eye(4, 3, order="F"), a.data))
    operators, key = torch.ops.sellgpu, key_of(A)
    for operator, arguments in [
        (operators.product, (X, X.detach(), None, key, 4, False, -2, 2.0, 1.0)),
        (operators.matmul, (x, v, None, key, 4, True, -1, None)),
        (operators.sample, (X, X.detach(), None, key, a.nnz, "given")),
    ]:
        torch.library.opcheck(operator, arguments)


@pytest.mark.parametrize("wrap", [lambda f: f, compiled], ids=["eager", "compiled"])
def test_new_values_before_the_backward_pass_are_an_error(real_backend, put, wrap):
    A, other = (SELLMatrix(sp.eye_array(1), backend=real_backend) for _ in range(2))
    f, x = wrap(lambda y: A @ y), put([1.0], requires_grad=True, dtype=torch.float64)
    y = x
    for value in (2.0, 3.0):
        A.set_values([value])
        y = f(y)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()
    y = f(f(x))
    other.set_values([5.0])
    assert torch.autograd.grad(y, x)[0].item() == 9


@pytest.mark.parametrize("change", ["transpose", "refresh", "matrix of a preconditioner"])
def test_changes_are_noticed_through_other_operators(A, a, put, change):
    M, x = linalg.chebyshev(A, 2), put(np.ones(4), requires_grad=True)
    y = (2 * A if change == "transpose" else 2 * M) @ x
    z = solve(A, x)
    M.refresh() if change == "refresh" else A.T.set_values(A.T.tocsr())
    # A preconditioner keeps the values that it was made from until it is refreshed.
    for result, is_stale in (y, change != "matrix of a preconditioner"), (z, change != "refresh"):
        error = pytest.raises(RuntimeError, match="modified by an inplace operation")
        with error if is_stale else nullcontext():
            result.sum().backward()


@pytest.mark.parametrize("M", ["ilu", linalg.ilu])
def test_a_solve_leaves_nothing_to_the_garbage_collector(a, real_backend, put, M):
    A = SELLMatrix(a, backend=real_backend)
    stored, b = weakref.ref(A._stored), put(np.ones(4), requires_grad=True)
    gc.disable()
    try:
        solve(A, b, M=M if isinstance(M, str) else M(A)).sum().backward()
        del A
        assert stored() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("wrap", [lambda f: f, compiled], ids=["eager", "compiled"])
def test_a_backward_pass_keeps_its_matrix_alive_and_no_longer(a, real_backend, put, wrap):
    A, x = SELLMatrix(a, backend=real_backend), put(np.ones(4), requires_grad=True)
    y, alive = wrap(lambda A, x: A @ x)(A, x), weakref.ref(A)
    del A
    gc.collect()
    y.sum().backward()
    torch.testing.assert_close(x.grad, put(a.sum(axis=0)))
    del y
    assert alive() is None


COMBINATIONS = {
    "sum": lambda A, B: A + B,
    "difference": lambda A, B: 2 * A - B / 3,
    "transposes": lambda A, B: (A.T.dot(B) + B.T.T).T,
}


@pytest.mark.parametrize("combine", COMBINATIONS.values(), ids=COMBINATIONS)
@pytest.mark.parametrize("dropped", [0, 1])
def test_a_compiled_combination_keeps_neither_matrix_alive(a, real_backend, put, combine, dropped):
    pair = [SELLMatrix(b, backend=real_backend) for b in (a, 3 * a.T)]
    x, dense = put(np.ones(4), requires_grad=True), combine(a.toarray(), 3 * a.toarray().T)
    y = compiled(lambda A, B, x: combine(A, B) @ x)(*pair, x)
    torch.testing.assert_close(y, put(dense.sum(1)))
    storage = weakref.ref(linear_map_of(pair.pop(dropped)))
    gc.collect()
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], put(dense.sum(0)))
    del y
    while gc.collect():  # The end of one operator may end another that was made of it.
        pass
    assert storage() is None


def test_an_operator_that_leaves_a_compiled_function_outlives_its_parts(a, real_backend, put):
    A, B = (SELLMatrix(a, backend=real_backend) for _ in range(2))
    x = put(np.ones(4))
    total, transpose, _ = compiled(lambda A, B, x: (A + B, B.T, A @ x))(A, B, x)
    B.set_values(2 * a.data)
    del A, B
    gc.collect()
    torch.testing.assert_close(total.T @ x, put(3 * a.sum(axis=0)))
    torch.testing.assert_close(transpose @ x, put(2 * a.sum(axis=0)))
    np.testing.assert_allclose(pickle.loads(pickle.dumps(total)).toarray(), 3 * a.toarray())


def test_a_saved_graph_never_finds_another_matrix(A, put, monkeypatch):
    module = type("Module", (torch.nn.Module,), {"forward": lambda self, x: A @ x})()
    program = torch.export.export(module, (x := put(np.ones(4)),)).module()
    monkeypatch.setattr("sellgpu._interop.keys.THIS_PROCESS", 1 << 37)  # as in another process
    with pytest.raises(RuntimeError, match="trace again in each process"):
        program(x)


def test_linearize_ignores_the_tangents_that_it_traces_with(A, a, put):
    torch.use_deterministic_algorithms(True)  # which fills new memory with NaN
    try:
        _, derivative = func.linearize(lambda b: solve(A, b, rtol=1e-12), b := put(np.ones(4)))
    finally:
        torch.use_deterministic_algorithms(False)
    torch.testing.assert_close(derivative(b), put(np.linalg.solve(a.toarray(), np.ones(4))))
    with pytest.raises(torch.linalg.LinAlgError, match="for a derivative failed"):
        derivative(b * torch.nan)


@pytest.mark.parametrize("wrap", [lambda f: f, compiled], ids=["eager", "compiled"])
def test_a_checkpoint_notices_new_values(real_backend, put, wrap):
    from torch.utils.checkpoint import checkpoint

    A, x = (
        SELLMatrix(sp.csr_array([[1.0]]), backend=real_backend),
        put(np.ones(1), requires_grad=True),
    )
    step = wrap(lambda y: checkpoint(lambda y: A @ y, y, use_reentrant=False))
    with torch.inference_mode():
        A.set_values([2.0])
    assert torch.autograd.grad(step(x), x)[0].item() == 2
    y = step(x)
    A.set_values([3.0])
    assert torch.autograd.grad(step(x), x)[0].item() == 3
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()


def test_a_compiled_checkpoint_notices_new_values_where_x_needs_no_gradient(real_backend, put):
    from torch.utils.checkpoint import checkpoint

    A, x = SELLMatrix(sp.csr_array([[2.0]]), backend=real_backend), put(np.ones(1))
    weight = put(np.ones(1), requires_grad=True)
    step = compiled(lambda w: checkpoint(lambda w: w * (A @ x), w, use_reentrant=False))
    assert torch.autograd.grad(step(weight), weight)[0].item() == 2
    y = step(weight)
    A.set_values([3.0])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()


def test_a_compiled_product_in_place_keeps_its_order(real_backend, put, a, rng):
    def multiply(Y, X):
        Y @= X
        return Y

    A, X = SELLMatrix(a, backend=real_backend), numbers(rng, (4, 4))
    torch.testing.assert_close(compiled(multiply)(A, put(X)), put(a @ X))


def test_a_sparse_gradient(real_backend, put, a):
    x = put(np.ones(4), requires_grad=True)
    (SELLMatrix(a, backend=real_backend) @ x).gather(0, put([2]), sparse_grad=True).backward()
    torch.testing.assert_close(x.grad, put(a.toarray()[2]))


def test_a_transpose_waits_for_values_on_a_side_stream(gpu_backend, a):
    if not torch.cuda.is_available():
        pytest.skip("PyTorch sees no GPU")
    A, values = SELLMatrix(a, backend=gpu_backend), torch.tensor(a.data, device="cuda")
    A.set_values(values)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        doubled = 2 * values
        torch.cuda._sleep(10**8)
        A.set_values(doubled)
        np.testing.assert_array_equal(A.T.toarray(), 2 * a.toarray().T)
