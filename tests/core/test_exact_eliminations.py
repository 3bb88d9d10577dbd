"""Conjugate groups, linked states and change points, each against a sum or a closed form."""

import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import bayesevidence as be
from bayesevidence.elimination.change_point import ChangePoint
from bayesevidence.elimination.conjugate_groups import ConjugateGroups
from bayesevidence.elimination.discrete import Enumeration
from bayesevidence.elimination.trees import DiscreteTree
from bayesevidence.numerics.sum_product import SumProduct
from bayesevidence.planner import choice, plans
from bayesevidence.settings import Settings

normal = stats.norm.logpdf


def target_of(model, **settings):
    return Settings(**settings).read(model, np.random.default_rng(0)).target


def points_of(target, n=5):
    return target.guess(n, np.random.default_rng(1))


def agrees_with_enumeration(kind, target):
    """In the factor, and in the mean of the states that are drawn."""
    found = kind.find(target)
    plain = Enumeration.find(target)
    points = points_of(target)
    with np.errstate(all="ignore"):
        assert found.apply().log_density(points) == pytest.approx(plain.apply().log_density(points))
        many = np.repeat(points[:1], 2000, axis=0)
        drawn, expected = (x.draw(many, np.random.default_rng(2))[0] for x in (found, plain))
    assert (abs(drawn.mean(0) - expected.mean(0)) <= 0.15 * expected.std(0) + 0.005).all()


@pytest.mark.parametrize("seed", range(8))
def test_sum_product_on_random_trees_and_ladders(seed):
    rng = np.random.default_rng(seed)
    n, k = 7, 3
    edges = {(0, 1)}
    for node in range(2, n):
        a, b = sorted(edges)[rng.integers(len(edges))]
        edges |= {(end, node) for end in (a, b) if rng.random() < 0.6}
    edges = np.unique(np.sort(rng.permutation(n)[np.array(sorted(edges))]), axis=0)
    own, pairs = rng.normal(size=(n, k)), rng.normal(size=(len(edges), k, k))
    states = np.array(list(itertools.product(range(k), repeat=n)))
    logs = own[range(n), states].sum(1)
    logs += pairs[range(len(edges)), states[:, edges[:, 0]], states[:, edges[:, 1]]].sum(1)
    graph = SumProduct.of(n, k, edges)
    tables = np.append(own, pairs)[:, None]
    assert graph.log_sum(tables) == pytest.approx(special.logsumexp(logs))
    drawn = graph.draw(np.repeat(tables, 4000, axis=1), rng).T
    moments = (special.softmax(logs)[:, None] * states).T @ states
    assert drawn.T @ drawn / 4000 == pytest.approx(moments, abs=0.12)


def test_a_graph_with_no_thin_place_is_left_alone():
    assert SumProduct.of(4, 2, np.array(list(itertools.combinations(range(4), 2)))) is None


def test_a_pedigree_whose_nodes_have_different_states():
    with pm.Model() as model:
        stay = pm.Beta("stay", 4, 1)
        nodes = [pm.DiscreteUniform("root", 1, 3)]
        for child in range(1, 8):
            parent = nodes[(child - 1) // 2]
            nodes.append(pm.Bernoulli(f"n{child}", pt.switch(pt.eq(parent, 1), stay, 1 - stay)))
        pm.Normal("y", pm.Normal("lift") * pt.stack(nodes), 1, observed=np.arange(8) % 3)
    agrees_with_enumeration(DiscreteTree, target_of(model))


def test_a_ring_written_as_a_potential():
    with pm.Model() as model:
        spins = 2 * pm.Bernoulli("up", 0.4, shape=7) - 1
        pm.Potential("ring", pm.Normal("pull") * (spins * pt.roll(spins, 1)).sum())
        pm.Normal("y", spins, 2, observed=np.arange(7) - 3)
    agrees_with_enumeration(DiscreteTree, target_of(model, potentials={"ring": "likelihood"}))


def test_a_hidden_markov_model_with_its_states_written_out(check, integrate):
    rng = np.random.default_rng(0)
    y = rng.normal(2.0 * (np.cumsum(rng.random(70) < 0.15) % 2))
    with pm.Model() as model:
        stay = pm.Beta("stay", 4, 1)
        states = [pm.Bernoulli("s0", 0.5)]
        for t in range(1, y.size):
            states.append(pm.Bernoulli(f"s{t}", pt.switch(states[-1], stay, 1 - stay)))
        pm.Normal("y", 2 * pt.stack(states), 1, observed=y)

    def forward(stay):
        high, total = 0.5, stats.beta.logpdf(stay, 4, 1)
        for value in y:
            up, down = high * stats.norm.pdf(value, 2), (1 - high) * stats.norm.pdf(value)
            total, high = total + np.log(up + down), (up * stay + down * (1 - stay)) / (up + down)
        return total

    assert "passing messages" in check(model, integrate(forward, (0, 1, 200))).description


YEARS = np.arange(1990, 2020)
CHANGES = {
    "before": lambda k, a, b: pt.switch(k > YEARS, a, b),
    "from": lambda k, a, b: a + b * (k <= YEARS),
    "shuffled": lambda k, a, b: pt.switch(np.random.default_rng(0).permutation(YEARS) > k, a, b),
    "offset": lambda k, a, b: pt.switch(YEARS - k + 0.5 > 0, a, b),
    "reversed": lambda k, a, b: pt.switch(2 * (2010 - k) >= YEARS - 2000, a, b),
    "indexed": lambda k, a, b: pt.stack([a, b])[(k <= YEARS).astype(int)],
}


@pytest.mark.parametrize("spelling", CHANGES)
def test_a_change_point_however_it_is_written(spelling):
    y = np.random.default_rng(0).poisson(np.where(YEARS < 2003, 2, 4))
    with pm.Model() as model:
        k = pm.Truncated("k", pm.Poisson.dist(pm.Gamma("when", mu=2000, sigma=5)), 1985, 2024)
        pm.Poisson("y", CHANGES[spelling](k, pm.Gamma("a", 6, 2), pm.Gamma("b", 6, 2)), observed=y)
    agrees_with_enumeration(ChangePoint, target_of(model))


@pytest.mark.parametrize(
    "mean", [lambda k: pt.maximum(YEARS - k, 0), lambda k: 1.0 * (k < YEARS) - (k + 5 < YEARS)]
)
def test_rows_that_do_not_step_once_are_enumerated(mean):
    with pm.Model() as model:
        k = pm.DiscreteUniform("k", 1990, 2019)
        pm.Normal("y", mean(k), pm.HalfNormal("sd"), observed=np.sqrt(np.arange(30.0)))
    target = target_of(model)
    if ChangePoint.find(target):
        agrees_with_enumeration(ChangePoint, target)
    assert be.evidence(model, random_seed=0, progressbar=False).reliable


COUNTS = np.array([0, 3, 1, 7, 0, 2])
HOURS = np.array([1.0, 2, 0.5, 3, 2, 1])
# A hierarchy with one parameter s, and the log density of its data given s.
HIERARCHIES = {
    "gamma-Poisson": (
        lambda s: pm.Poisson("y", pm.Gamma("x", s, 2, shape=6) * HOURS, observed=COUNTS),
        lambda s: stats.nbinom.logpmf(COUNTS, s, 2 / (2 + HOURS)),
    ),
    "some with no exposure": (
        lambda s: pm.Poisson("y", pm.Gamma("x", s, 2, shape=6) * (COUNTS > 0), observed=COUNTS),
        lambda s: stats.nbinom.logpmf(COUNTS, s, 2 / (2 + (COUNTS > 0))),
    ),
    "vague, with an effect": (
        lambda s: pm.Poisson("y", pm.Gamma("x", 1e-3, 1e-3, shape=6) * s**HOURS, observed=COUNTS),
        lambda s: stats.nbinom.logpmf(COUNTS, 1e-3, 1e-3 / (1e-3 + s**HOURS)),
    ),
    "beta-binomial": (
        lambda s: pm.Binomial("y", 7, pm.Beta("x", s, 2, shape=6), observed=COUNTS),
        lambda s: stats.betabinom.logpmf(COUNTS, 7, s, 2),
    ),
    "precisions": (
        lambda s: pm.Normal("y", 1, tau=pm.Gamma("x", s, s, shape=6), observed=COUNTS),
        lambda s: stats.t.logpdf(COUNTS - 1, 2 * s),
    ),
    "variances": (
        lambda s: pm.Normal("y", 1, pm.InverseGamma("x", s, s, shape=6) ** 0.5, observed=COUNTS),
        lambda s: stats.t.logpdf(COUNTS - 1, 2 * s),
    ),
    "frailties": (
        lambda s: pm.Exponential("y", pm.Gamma("x", s, 3, shape=6), observed=HOURS),
        lambda s: stats.lomax.logpdf(HOURS, s, scale=3),
    ),
}


@pytest.mark.parametrize("name", HIERARCHIES)
def test_conjugate_groups_are_exact(name, check, integrate):
    observe, marginal = HIERARCHIES[name]
    with pm.Model() as model:
        observe(pm.LogNormal("s", 0, 0.5))
    truth = integrate(
        lambda u: marginal(np.exp(u)[:, None]).sum(1) + normal(u, 0, 0.5), (-4, 4, 90)
    )
    assert "conjugate values" in check(model, truth, 1e-4).description


def test_conjugate_groups_are_drawn_from_their_posterior():
    with pm.Model() as model:
        s = pm.LogNormal("s", 0, 0.5)
        pm.Poisson("y", pm.Gamma("rate", s, 2, shape=6) * HOURS, observed=COUNTS)
        pm.Binomial("z", 7, pm.Beta("chance", s, 2, shape=6), observed=COUNTS)
    target = target_of(model)
    points = np.tile(target.start, (8000, 1))
    drawn = target.constrain(ConjugateGroups.find(target).draw(points, np.random.default_rng(0))[0])
    s = drawn["s"][0]
    assert drawn["rate"].mean(0) == pytest.approx((s + COUNTS) / (2 + HOURS), rel=0.04)
    assert drawn["chance"].mean(0) == pytest.approx((s + COUNTS) / (s + 9), rel=0.04)


@pytest.mark.parametrize(
    "rate",
    [
        lambda x: x + 0.1,
        lambda x: x**2,
        lambda x: x * x[::-1],
        lambda x: x + x[::-1],
        lambda x: pt.minimum(x, 50),
        lambda x: x / x.sum(),
    ],
)
def test_near_misses_are_not_taken_for_conjugate(rate):
    with pm.Model() as model:
        pm.Poisson("y", rate(pm.Gamma("x", pm.HalfNormal("s"), 2, shape=6)), observed=COUNTS)
    assert ConjugateGroups.find(target_of(model)) is None


def test_a_break_near_the_end_leaves_coefficients_with_their_prior(check, integrate):
    """Summing over the break first would hide that wide mass beside a narrow mode."""
    rng = np.random.default_rng(6)
    x = np.c_[np.ones(100), rng.normal(size=(100, 2))]
    y = x @ [1, 0.5, 0.5] + rng.normal(0, 0.5, 100)
    with pm.Model() as model:
        before, after = (x @ pm.Normal(name, 0, 3, shape=3) for name in ("a", "b"))
        mean = pt.where(np.arange(100) < pm.DiscreteUniform("k", 1, 99), before, after)
        pm.Normal("y", mean, pm.HalfNormal("sd"), observed=y)

    def side(rows, sd):
        values, vectors = np.linalg.eigh(9 * x[rows] @ x[rows].T)
        return normal(y[rows] @ vectors, 0, np.sqrt(values + sd[:, None] ** 2)).sum(1)

    def joint(sd):
        each = [side(slice(k), sd) + side(slice(k, None), sd) for k in range(1, 100)]
        return special.logsumexp(each, 0, b=1 / 99) + stats.halfnorm.logpdf(sd)

    check(model, integrate(joint, (0.25, 1, 40)), random_seed=1)


def test_a_shape_that_is_lost_in_rounding_makes_no_false_mode():
    """With counts of zero, a beta's own tiny shape is all that its posterior has."""
    y = np.array([2, 0, 1, 0, 0, 0])
    with pm.Model() as model:
        half = pm.Gamma("concentration", 2, 0.2) / 2
        pm.Binomial("y", 10, pm.Beta("p", half, half, shape=6), observed=y)
    reduced = ConjugateGroups.find(target_of(model)).apply()
    logs = np.arange(-60.0, 3)
    points = np.tile(reduced.start, (logs.size, 1))
    points[:, 0] = logs
    c = np.exp(logs)[:, None]
    rows = np.log(special.comb(10, y)) + special.betaln(y + c / 2, 10 - y + c / 2)
    truth = (rows - special.betaln(c / 2, c / 2)).sum(1) + stats.gamma.logpdf(c[:, 0], 2, scale=5)
    errors = reduced.log_density(points) - truth - logs
    assert np.nanmax(np.abs(errors)) < 1e-4 and np.isfinite(errors[logs > -20]).all()


@pytest.mark.parametrize(("jump", "one_by_one"), [(3.0, False), (0.0, True)])
def test_costly_places_are_taken_one_by_one_only_if_the_ends_matter(
    jump, one_by_one, monkeypatch, check, integrate
):
    monkeypatch.setattr(plans, "COSTLY_SUM", 0)
    monkeypatch.setattr(choice, "ELIMINATIONS", [Enumeration])
    rng = np.random.default_rng(6)
    x = np.c_[np.ones(16), rng.normal(size=16)]
    y = x @ [1, 0.5] + jump * (np.arange(16) > 7) + rng.normal(0, 0.5, 16)
    with pm.Model() as model:
        before, after = (x @ pm.Normal(name, 0, 3, shape=2) for name in ("a", "b"))
        mean = pt.where(np.arange(16) < pm.DiscreteUniform("k", -1, 17), before, after)
        pm.Normal("y", mean, pm.HalfNormal("sd"), observed=y)

    def joint(sd):
        each = []
        for k in range(-1, 18):
            same_side = np.equal.outer(*[np.arange(16) < k] * 2)
            values, vectors = np.linalg.eigh(9 * x @ x.T * same_side)
            each.append(normal(y @ vectors, 0, np.sqrt(values + sd[:, None] ** 2)).sum(1))
        return special.logsumexp(each, 0, b=1 / 19) + stats.halfnorm.logpdf(sd)

    result = check(model, integrate(joint, (0.1, 3, 120)), within=0.02, random_seed=1)
    assert ("in each of the 19 states" in result.description) == one_by_one


def test_a_sum_factorises_a_covariance_once_for_all_its_states():
    time = np.arange(60)
    with pm.Model() as model:
        mean = pm.Normal("jump") * (time > pm.DiscreteUniform("k", 1, 58))
        cov = pm.Uniform("rho") ** abs(time[:, None] - time)
        pm.MvNormal("y", mean, cov, observed=np.sin(time))
    target = target_of(model)
    summed = Enumeration.find(target)
    points = target.guess(3, np.random.default_rng(0))
    table = summed.local.log_density(summed.states.expand(points)).reshape(3, 58)
    assert summed.marginal(points) == pytest.approx(special.logsumexp(table, 1))
    assert summed.work < 58 * target.work / 10


def test_a_change_point_among_timestamps_does_not_overflow(check):
    hours = np.arange(6000)
    y = np.random.default_rng(0).poisson(np.where(hours < 500, 3, 5))
    with pm.Model() as model:
        change = 1_700_000_000_000 + pm.DiscreteUniform("hour", 0, 5999) * np.int64(3_600_000)
        rates = pm.Exponential("rates", 1, shape=2)
        is_after = 1_700_000_000_000 + 3_600_000 * hours >= change
        pm.Poisson("y", pm.math.switch(is_after, rates[1], rates[0]), observed=y)

    def segment(total, length):
        return special.gammaln(1 + total) - (1 + total) * np.log1p(length)

    before = y.cumsum() - y
    splits = segment(before, hours) + segment(y.sum() - before, 6000 - hours)
    check(model, special.logsumexp(splits, b=1 / 6000) - special.gammaln(y + 1).sum())


@pytest.mark.parametrize("spelling", ["table", "free table", "spins"])
def test_a_chain_that_is_written_as_one_potential(spelling, check):
    y = np.random.default_rng(0).normal(np.repeat([0, 1, 0], 10), 0.7)
    links = np.array([[0.7, -0.7], [-0.7, 0.7]])
    with pm.Model() as model:
        z = pm.Bernoulli("z", 0.5, shape=30)
        if spelling == "spins":
            energy = 0.7 * ((2 * z[1:] - 1) * (2 * z[:-1] - 1)).sum()
        else:
            shift = pm.Normal("shift", 0, 1e-3) if spelling == "free table" else 0
            energy = (pt.as_tensor(links) + shift)[z[:-1], z[1:]].sum()
        pm.Potential("links", energy)
        pm.Normal("y", z, 0.7, observed=y)
    forward = stats.norm.pdf(y[0], [0, 1], 0.7) / 2
    for value in y[1:]:
        forward = forward @ special.softmax(links, 1) * stats.norm.pdf(value, [0, 1], 0.7)
    found = check(model, np.log(forward.sum()), potentials={"links": "prior"})
    assert "passing messages" in found.description


def test_a_change_point_with_a_long_categorical_prior(check):
    places = np.arange(3000)
    y = np.random.default_rng(0).normal(0.3 * (places >= 1000))
    chances = (1 + places) / (1 + places).sum()
    with pm.Model() as model:
        pm.Normal("y", 0.3 * (places >= pm.Categorical("change", chances)), 1, observed=y)
    before, after = stats.norm.logpdf(y, [[0], [0.3]])
    splits = before.cumsum() - before + after[::-1].cumsum()[::-1]
    check(model, special.logsumexp(splits, b=chances))
