"""The short cuts for many rows and for large constant matrices, each against the long way."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import sparse, special, stats

import bayesevidence as be
from bayesevidence import chains
from bayesevidence.budget import OutOfBudgetError, budget_in_force
from bayesevidence.errors import UnsuitableError
from bayesevidence.graph import sums
from bayesevidence.graph.expr import in_order
from bayesevidence.models.sparse_constants import SparseConstant
from bayesevidence.models.translate import Translator
from bayesevidence.planner.job import Job
from bayesevidence.settings import Settings

N_ROWS = 6000
SIDE = 300


def target_of(model):
    return Settings().read(model, np.random.default_rng(0)).target


def ordered_ratings():
    rng = np.random.default_rng(0)
    level = rng.integers(4, size=N_ROWS)
    y = rng.integers(3, size=N_ROWS)
    with pm.Model() as model:
        steps = pm.Normal("steps", shape=4)
        cuts = pt.cumsum(pt.exp(pm.Normal("cuts", shape=2)))
        pm.OrderedLogistic("y", pt.tanh(pt.cumsum(steps)[level]), cuts, observed=y)
    return model, level, y


def test_rows_are_merged_behind_opaque_operations():
    model, level, y = ordered_ratings()
    target = target_of(model)
    assert max(x.size for x in in_order(target.value_and_gradient.outputs)) < 100

    def log_likelihood(point):
        values = target.constrain(point[None])
        cuts = np.r_[-np.inf, np.exp(values["cuts"][0]).cumsum(), np.inf]
        eta = np.tanh(values["steps"][0].cumsum())[level]
        return np.log(special.expit(cuts[y + 1] - eta) - special.expit(cuts[y] - eta)).sum()

    point = np.random.default_rng(1).normal(size=6)
    value, gradient = target.value_and_gradient(point[None])
    assert value[0, 0] == pytest.approx(log_likelihood(point) + stats.norm.logpdf(point).sum())
    rises = [log_likelihood(point + x) - log_likelihood(point - x) for x in 1e-5 * np.eye(6)]
    np.testing.assert_allclose(gradient[0], np.array(rises) / 2e-5 - point, rtol=1e-5, atol=1e-4)


def test_elements_of_different_opaque_functions_are_not_merged():
    which = np.arange(N_ROWS) % 2
    with pm.Model() as model:
        x = pm.Normal("x", shape=1)
        logits = pt.concatenate([pt.sin(x), pt.cos(x)])[which] * pm.Normal("scale")
        pm.Bernoulli("y", logit_p=logits, observed=np.ones(N_ROWS))
    target = target_of(model)
    expected = N_ROWS / 2 * special.log_expit(0.3 * np.array([np.sin(0.3), np.cos(0.3)])).sum()
    assert target.log_likelihood(np.full((1, 2), 0.3)) == pytest.approx(expected)


def test_nuts_is_costed_by_every_row_and_pays_for_long_trees():
    target = target_of(ordered_ratings()[0])
    step = chains.leapfrog_work(target, 1000)
    assert step > chains.N_CHAINS * 2000 * 20 * N_ROWS > chains.N_CHAINS * 2000 * target.work
    depths = []
    job = Job(target=target, rng=np.random.default_rng(0), sample=lambda n, x, _: depths.append(x))
    with budget_in_force(effort=10) as budget:
        chains.run_nuts(job, 1000)
        assert budget.allowance / 3 < 2 ** depths[0] * step < budget.allowance
        chains.pay_for_long_trees(target, 1000, 2 ** depths[0])
        assert budget.spent == pytest.approx(chains.COMPILING + 2 ** depths[0] * step)


def test_nuts_beside_many_indicators_is_beyond_the_budget():
    with pm.Model() as model:
        z = pm.Bernoulli("z", 0.5, shape=500)
        pm.Normal("y", z * pm.Normal("gap"), observed=np.zeros(500))
    job = Job(target=target_of(model), rng=np.random.default_rng(0), sample=pytest.fail)
    with budget_in_force(), pytest.raises(OutOfBudgetError):
        chains.run_nuts(job, 1000)


def test_a_sampler_that_cannot_start_is_passed_over(monkeypatch):
    def fail(*args, **options):
        raise RuntimeError("All initialization points failed")

    monkeypatch.setattr(pm, "sample", fail)
    rng = np.random.default_rng(0)
    with pytest.raises(UnsuitableError, match=r"NUTS failed .*All initialization"):
        Settings().read(ordered_ratings()[0], rng).sample(100, 5, rng)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_squares_are_compressed_a_block_of_rows_at_a_time(monkeypatch, is_sparse):
    monkeypatch.setattr(sums, "QR_ROWS", 700)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(N_ROWS, 3)) * (rng.random((N_ROWS, 3)) < (0.05 if is_sparse else 1))
    group = rng.integers(4, size=(2, N_ROWS))
    y = rng.normal(size=N_ROWS)
    with pm.Model() as model:
        effects = pm.Normal("effects", shape=4)[group].sum(0)
        pm.Normal("y", effects + x @ pm.Normal("slopes", shape=3), 2.0, observed=y)
    weights = rng.integers(3, size=N_ROWS).astype(float)
    target = target_of(model).with_weights(weights)
    assert max(each.size for each in in_order([target.density])) < 100
    point = rng.normal(size=(1, 7))
    values = target.constrain(point)
    mean = values["effects"][0][group].sum(0) + x @ values["slopes"][0]
    assert target.log_likelihood(point) == pytest.approx(weights @ stats.norm.logpdf(y, mean, 2))


SPARSE_STEPS = {
    "difference": lambda w: w - 2 * w.T,
    "filled": lambda w: pt.exp(w.T) + pt.eye(SIDE),
    "undefined": lambda w: w / w.T,
    "compared": lambda w: pt.isclose(w, w.T)[None],
    "scaled": lambda w: pt.diag(1 + w.sum(0)) @ w.T,
}


def mostly_zeros():
    return pt.constant(sparse.random_array((SIDE, SIDE), density=0.005, rng=0).toarray())


@pytest.mark.filterwarnings("ignore:.*encountered in")
@pytest.mark.parametrize("name", SPARSE_STEPS)
def test_a_matrix_that_is_mostly_one_value_is_filled_in_only_when_read(name):
    graph = SPARSE_STEPS[name](mostly_zeros())
    folded = Translator({})(graph)
    assert isinstance(folded, SparseConstant)
    assert folded.dense is None
    np.testing.assert_allclose(folded.data, graph.eval(mode="FAST_COMPILE"))


def test_other_operations_on_such_a_matrix():
    w = mostly_zeros()
    graphs = [pt.allclose(w, w.T), pt.allclose(w + w.T, w.T + w), (w - 1).max(), w.max(0)]
    for graph in (*graphs, (w + 1).sum(), w * np.arange(SIDE), (w + 1) @ w):
        np.testing.assert_allclose(Translator({})(graph).data, graph.eval(mode="FAST_COMPILE"))


@pytest.mark.parametrize("pooled", [pt.logsumexp, pt.max])
def test_choice_sets_with_equal_totals_are_not_merged(pooled):
    """{(1, 0), (0, 1)} and {(1, 1), (0, 0)} have the same sum, and nothing else in common."""
    rng = np.random.default_rng(0)
    attributes = rng.integers(0, 2, (N_ROWS, 2, 2)).astype(float)
    with pm.Model() as model:
        utility = pooled(pt.dot(attributes, pm.Normal("b", shape=2)), axis=1)
        pm.Poisson("y", pt.exp(utility), observed=rng.poisson(2, N_ROWS))
    point = np.array([0.7, -0.4])
    expected = model.compile_logp()({"b": point})
    assert target_of(model).log_density(point[None])[0] == pytest.approx(expected, abs=1e-6)


def test_rows_that_are_wrongly_merged_are_refused(monkeypatch):
    monkeypatch.setattr(sums, "repeats", lambda x, _: (np.zeros(1, int), np.zeros(x.size, int)))
    x = np.linspace(-1, 1, N_ROWS)
    with pm.Model() as model:
        pm.Poisson("y", pt.exp(pm.Normal("b") * x), observed=np.arange(N_ROWS) % 3)
    with pytest.raises(be.EvidenceError, match="as we simplified it"):
        be.evidence(model, random_seed=0)
