"""Matrix operations run on whole batches, with PyTensor's values and with right gradients."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

from bayesevidence.graph import evaluate
from bayesevidence.graph.expr import in_order
from bayesevidence.models.compat import VERSION
from bayesevidence.models.problem import read_model

RIGHT = np.array([[0.3, -1.0], [0.5, 0.2], [-0.7, 0.9]])
FIXED = np.array([[2.0, 0.3, 0.1], [0.2, 1.5, -0.4], [0.6, 0.1, 1.8]])
IS_OLD = VERSION < (6, 0)
NO_MATRIX = pt.type_other.NoneConst if IS_OLD else None
solve = pt.linalg.solve


def positive(x):
    return x @ x.T + np.eye(3)


OPERATIONS = {
    "inverse": pt.linalg.inv,
    "stacked inverse": lambda x: pt.linalg.inv(pt.stack([x, positive(x)])),
    "determinant": pt.linalg.det,
    "log determinant": lambda x: pt.linalg.slogdet(x)[1],
    "solve": lambda x: solve(x, RIGHT),
    "solve a vector": lambda x: solve(x, x[0], b_ndim=1),
    "solve a constant": lambda x: solve(FIXED, x),
    "solve symmetric": lambda x: solve(x + x.T, RIGHT, assume_a="sym"),
    "solve positive": lambda x: solve(positive(x), RIGHT, assume_a="pos"),
    "solve factored": lambda x: pt.linalg.cho_solve((pt.linalg.cholesky(positive(x)), True), RIGHT),
    "exponential": lambda x: pt.linalg.expm(x / 3),
    "lower eigenvalues": lambda x: pt.linalg.eigvalsh(x, NO_MATRIX, lower=True),
    "upper eigenvalues": lambda x: pt.linalg.eigvalsh(x, NO_MATRIX, lower=False),
    "diagonals": lambda x: pt.diagonal(pt.linalg.cholesky(pt.stack([positive(x)] * 2)), 0, 1, 2),
    "on diagonals": lambda x: pt.vectorize(lambda row: pt.diag(row, 1), "(n)->(m,m)")(x),
    "blocks": lambda x: pt.linalg.block_diag(x[:2], RIGHT, x),
}


def is_batched(exprs):
    return not any(x.op == "call" and x.data.point_by_point for x in in_order(exprs))


def model_of(name):
    with pm.Model() as model:
        result = OPERATIONS[name](pm.Normal("x", shape=(3, 3)) + FIXED).ravel()
        pm.Normal("y", (result * pt.cos(pt.arange(result.size))).sum(), observed=0.4)
    return model


@pytest.mark.parametrize("name", OPERATIONS)
def test_values_and_gradients(name):
    model = model_of(name)
    rng = np.random.default_rng(0)
    target = read_model(model, rng).target
    assert is_batched([target.density])
    points = rng.normal(0, 0.2, (4, 9))
    reference = model.compile_logp(mode="FAST_COMPILE")
    expected = [reference({"x": x.reshape(3, 3)}) for x in points]
    np.testing.assert_allclose(target.log_density(points), expected)
    if IS_OLD and name == "solve factored":
        return  # PyTensor 2 has no derivative for it.
    assert IS_OLD or is_batched(target.value_and_gradient.outputs)
    gradients = target.value_and_gradient(points)[1]
    steps = 1e-6 * np.eye(9)
    rises = [target.log_density(points + x) - target.log_density(points - x) for x in steps]
    np.testing.assert_allclose(gradients, np.transpose(rises) / 2e-6, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", ["inverse", "solve", "solve symmetric"])
def test_a_singular_matrix_spares_the_rest_of_its_batch(name):
    target = read_model(model_of(name), np.random.default_rng(0)).target
    points = np.array([np.zeros(9), -FIXED.ravel(), np.full(9, np.nan)])
    found = evaluate(target.observations[0].log_likelihood, points).ravel()
    assert np.isfinite(found).tolist() == [True, False, False]
