import json
import math
import pickle

import numpy as np
import pytest
import stanli
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import BSpline
from scipy.special import expit

from gdpar import GdparInputError, GdparWarning, W_basis, WBasis, as_per_k
from gdpar._util.stantext import Code
from gdpar.spec.symbolic import FUNCTIONS


def every_function(t):
    u, v = 0.5 + t[0] / 10, 0.43 + t[1] / 10
    values = []
    for name in FUNCTIONS:
        f = getattr(np, name)
        values += [f(u + (name == "arccosh"))] if f.nin == 1 else [f(u, v), f(u, 0.47), f(0.47, v)]
    return values


def arithmetic(t):
    u, v = t
    return [u * v, u / (v + 9), 2 / (v + 9), -u / 3, 1 - u * -2, (-u) ** 3, 2**u, (u + 9) ** v]


CASES = {
    "polynomial": W_basis(degree=4),
    "cubic": W_basis("bspline", knots=[-0.5, 0, 1], boundary_knots=(-2, 2)),
    "linear": W_basis("bspline", degree=1, df=2, boundary_knots=(-2, 3)),
    "double_knot": W_basis("bspline", knots=[1, 1], boundary_knots=(-2, 2)),
    "own_coordinate": W_basis("user", basis_fn=lambda t: [t, t**2, expit(t)]),
    "arithmetic": W_basis("user", basis_fn=arithmetic, p=2),
    "functions": W_basis("user", basis_fn=every_function, p=2),
}
# Beyond both boundaries, and exactly on interior knots.
THETA = np.array([[0.3, -1.1, 2.2, 0.9, -0.2, 1.4, 0.1], [-3.1, -1.2, -0.5, 0.0, 0.7, 1.9, 3.4]])


def weighted_sum(*bases):
    """A program whose density is a weighted sum of the bases, with its value and gradient."""
    weights = np.random.default_rng(0).normal(size=(sum(b.size for b in bases), 7))
    code = Code(parameters=["vector[7] t1;", "vector[7] t2;"])
    code.declare(f"array[{len(weights)}] vector[7]", "w", weights)
    texts = [text for basis in bases for text in basis.stan(["t1", "t2"], 1, code)]
    for m, text in enumerate(texts, start=1):
        code.model.append(f"target += dot_product(w[{m}], {text});")

    def total(flat):
        return np.sum(weights * np.vstack([b.values(flat.reshape(2, 7), 1) for b in bases]))

    flat = THETA.ravel()
    gradient = [(total(flat + step) - total(flat - step)) / 2e-6 for step in 1e-6 * np.eye(14)]
    return code, total(flat), gradient


@pytest.mark.parametrize("name", CASES)
def test_stanli_agrees_with_numpy(name):
    code, value, gradient = weighted_sum(CASES[name])
    found = stanli.Model(stan_code=code.text(), data=code.values).log_prob_grad(THETA.ravel())
    assert found[0] == pytest.approx(value, abs=1e-10)
    np.testing.assert_allclose(found[1], gradient, atol=1e-6, rtol=1e-6)


@pytest.mark.cmdstan
@pytest.mark.slow
def test_cmdstan_agrees_with_numpy(tmp_path):
    from cmdstanpy import CmdStanModel

    code, value, gradient = weighted_sum(*CASES.values())
    (tmp_path / "basis.stan").write_text(code.text())
    model = CmdStanModel(stan_file=tmp_path / "basis.stan", cpp_options={"O": 0})
    found = model.log_prob({"t1": THETA[0], "t2": THETA[1]}, data=code.values, sig_figs=17)
    assert found.iloc[0, 0] == pytest.approx(value, abs=1e-10)
    np.testing.assert_allclose(found.iloc[0, 1:], gradient, atol=1e-6, rtol=1e-6)


def test_values_match_r(oracle):
    for case in oracle["W_basis"].values():
        basis = W_basis(**case["arguments"], p=case.get("p"))
        found = [basis.evaluator(theta) for theta in case["theta"]]
        np.testing.assert_allclose(found, case["values"], atol=1e-13)
        if "dim" in case:
            assert basis.dim == case["dim"]
            blocks = [[i + 1 for i in block] for block in basis.block_indices]
            assert blocks == case["block_indices_1_based"]


@given(st.integers(1, 15), st.sets(st.integers(-99, 99), max_size=8))
def test_splines_match_scipy_and_are_constant_outside(degree, knots):
    basis = W_basis("bspline", degree, list(knots), boundary_knots=(-100, 100))
    theta = np.linspace(-150, 150, 60).reshape(3, 20)
    full = np.pad([-100.0, *sorted(knots), 100.0], degree, mode="edge")
    expected = BSpline.design_matrix(theta.clip(-100, 100).ravel(), full, degree).toarray()
    found = np.array(basis.values([theta], 0))
    assert found.shape == (basis.size, 3, 20)
    np.testing.assert_allclose(found.reshape(len(found), -1), expected.T[1:], atol=1e-8)


def in_place(t):
    t = t * 2
    t += 1
    first = t[0]
    first *= t[1]
    return [first, t]


@pytest.mark.parametrize(
    "function",
    [
        arithmetic,
        every_function,
        in_place,
        lambda t: np.concatenate([t, t**2, np.sin(t)]),
        lambda t: np.exp(np.array([t[0], -t[1]])),
        lambda t: np.r_[abs(t), np.maximum(t - 0.5, 0) ** 3],
        lambda t: [t.sum(), np.prod(t), t.mean(), t @ np.array([1.5, -2]), np.dot(t, t)],
        lambda t: np.outer(t, t).ravel(),
        lambda t: t[0] ** np.arange(1, 4),
        lambda t: expit(t[::-1] * np.float64(1e-7)),
    ],
)
def test_a_traced_function_gives_the_function(function):
    basis = W_basis("user", basis_fn=function, p=2)
    theta = np.array([0.7, -1.3])
    np.testing.assert_allclose(basis.evaluator(theta), np.hstack(function(theta)), rtol=1e-14)
    assert basis.coupled(2)


def test_a_user_basis_without_p_reads_each_coordinate_alone():
    basis = W_basis("user", basis_fn=lambda t: (t, np.sin(t)), dim=2)
    assert basis.functions == ("theta[1]", "sin(theta[1])")
    assert not basis.coupled(2)
    np.testing.assert_allclose(basis.evaluator([1, 2]), [1, math.sin(1), 2, math.sin(2)])


@pytest.mark.parametrize("name", CASES)
def test_state_and_pickle_round_trip(name):
    basis = CASES[name]
    assert WBasis.from_state(json.loads(json.dumps(basis.to_state()))) == basis
    assert pickle.loads(pickle.dumps(basis)) == basis


def doubling(t):
    for _ in range(100):
        t = t * t
    return t


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"type": "spline"}, "one of"),
        ({"degree": 0}, "degree"),
        ({"knots": [0]}, "takes no `knots`"),
        ({"dim": 2}, "`degree`"),
        ({"type": "bspline"}, "exactly one"),
        ({"type": "bspline", "df": 5, "knots": [0]}, "exactly one"),
        ({"type": "bspline", "df": 2}, "from 3"),
        ({"type": "bspline", "df": 10**9}, "500"),
        ({"type": "bspline", "knots": [0, math.nan]}, "finite"),
        ({"type": "bspline", "knots": [0, 0], "degree": 1}, "jump"),
        ({"type": "bspline", "knots": [1], "boundary_knots": (0, 1)}, "strictly inside"),
        ({"type": "bspline", "df": 4, "boundary_knots": (1, 0)}, "increasing"),
        ({"type": "user"}, "function of theta"),
        ({"type": "user", "basis_fn": np.sin, "dim": 2}, "length of"),
        ({"type": "user", "basis_fn": lambda t: t[1]}, "give `p`"),
        ({"type": "user", "basis_fn": lambda t: math.sin(t[0])}, "symbolic"),
        ({"type": "user", "basis_fn": lambda t: t if t[0] > 0 else -t}, "greater"),
        ({"type": "user", "basis_fn": lambda t: t if t[0] else -t}, "symbolic"),
        ({"type": "user", "basis_fn": lambda t: [1, t]}, "constant"),
        ({"type": "user", "basis_fn": lambda t: "t"}, "finite number"),
        ({"type": "user", "basis_fn": doubling}, "longer than"),
    ],
)
def test_bad_bases_are_refused(arguments, message):
    with pytest.raises(GdparInputError, match=message):
        W_basis(**arguments)


@pytest.mark.parametrize(
    "text",
    [
        "__import__('os')",
        "theta.real",
        "theta[2]",
        "sin(theta[1], theta[1])",
        "9**9**9**9 * theta[1]",
        "9" * 400 + " * theta[1]",
        "-" * 5000 + "theta[1]",
        "(" * 1000,
        "\0",
    ],
    ids=lambda text: repr(text[:20]),
)
def test_stored_expressions_are_checked(text):
    with pytest.raises(GdparInputError, match="basis function"):
        WBasis.from_state({"type": "user", "functions": [text]})


def test_as_per_k():
    assert as_per_k(W_basis(degree=2, p=3)) == [W_basis(degree=2, p=1)] * 3
    with pytest.raises(GdparInputError, match="`p`"):
        as_per_k(W_basis())
    with pytest.warns(GdparWarning, match="couple"):
        assert as_per_k(CASES["arithmetic"]) is None
