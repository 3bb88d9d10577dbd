"""Posteriors that symmetries repeat, and shelves that proposals miss, against separate sums."""

import itertools

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import bayesevidence as be
from bayesevidence.backends import dequantised
from bayesevidence.integrand import Integrand
from bayesevidence.models.problem import read_model
from bayesevidence.modes.labels import Labels

QUIET = {"random_seed": 0, "progressbar": False}


def squares():
    """Each root has two signs, and their sum ties them together."""
    with pm.Model() as model:
        roots = pm.Normal("roots", 0, [1, 2, 3]) ** 2
        pm.Normal("y", roots, 0.8, observed=[1.0, 4.0, 3.0])
        pm.Normal("total", roots.sum(), 1, observed=8.0)
    return model


@pytest.mark.parametrize("method", ["importance", "transport", "flow"])
def test_one_copy_stands_for_all(method, check, integrate):
    def joint(*roots):
        each = zip(roots, (1, 2, 3), (1, 4, 3), strict=True)
        own = sum(
            stats.norm.logpdf(x, 0, sd) + stats.norm.logpdf(y, x**2, 0.8) for x, sd, y in each
        )
        return own + stats.norm.logpdf(8, sum(x**2 for x in roots))

    truth = np.log(8) + integrate(joint, *[(0, 3.2, 70)] * 3)
    assert "8 symmetric copies" in check(squares(), truth, 0.03, method=method).description


@pytest.mark.parametrize("pull", [0.0, 0.03])
def test_a_mode_on_the_border_between_copies(pull, check, integrate):
    """Both signs may change at once. With no pull, so may either half of the vector's."""
    with pm.Model() as model:
        x = pm.Normal("x", 0, 3, shape=24).reshape((2, 12))
        pm.Normal("squares", x[:, 0] ** 2, 1, observed=[9, 9])
        pm.Normal("ties", x[:, 1:] - x[:, :1], 0.2, observed=np.zeros((2, 11)))
        pm.Normal("product", pull * x[0, 0] * x[1, 0], observed=0.5)

    def joint(a, b):
        own = sum(stats.norm.logpdf(x, 0, sd) for x in (a, b) for sd in [3] + 11 * [9.04**0.5])
        fits = stats.norm.logpdf(9, a**2) + stats.norm.logpdf(9, b**2)
        return own + fits + stats.norm.logpdf(0.5, pull * a * b)

    truth = integrate(joint, *[(-4.5, 4.5, 400)] * 2)
    check(model, truth, 0.03, method="importance", marginalize=False)


def test_a_large_log_density_does_not_hide_an_asymmetry(check, integrate):
    y = np.array([-2991.0, 3009.0])
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", 1, 3) ** 2, observed=y)

    def joint(x):
        return stats.norm.logpdf(x, 1, 3) + sum(stats.norm.logpdf(each, x**2) for each in y)

    check(model, integrate(joint, (-4.5, 4.5, 600)), 0.02, method="importance")


def test_draws_visit_every_copy():
    roots = be.posterior(squares(), **QUIET).posterior["roots"].values
    shares = np.bincount((roots.reshape(-1, 3) > 0) @ [1, 2, 4]) / roots[..., 0].size
    np.testing.assert_allclose(shares, 1 / 8, atol=0.03)


def test_every_order_of_continuous_change_points(check):
    times = np.arange(40)
    y = (times[:, None] >= [10, 20, 30]) @ [4, -4, 4] + np.random.default_rng(1).normal(size=40)
    with pm.Model() as model:
        after = times[:, None] >= pm.Uniform("when", -1, 39, shape=3)
        pm.Normal("y", (after * pm.Normal("jump", 0, 5, shape=3)).sum(1), observed=y)
    places = np.indices([40] * 3).reshape(3, -1).T
    precisions = 40 - np.maximum(places[:, None], places[..., None]) + np.eye(3) / 25
    pulls = y[::-1].cumsum()[::-1][places]
    fits = np.vecdot(pulls, np.linalg.solve(precisions, pulls[..., None])[..., 0])
    gains = (fits - np.linalg.slogdet(25 * precisions)[1]) / 2
    truth = special.logsumexp(gains) + stats.norm.logpdf(y).sum() - 3 * np.log(40)
    check(model, truth, 0.03, method="importance")


class TestBlockModel:
    """Three communities, whose labels are too many to sum."""

    N = 15
    PLANTED = np.arange(N) % 3
    FIRST, SECOND = np.triu_indices(N, 1)
    LINKS = np.random.default_rng(1).random(FIRST.size) < np.where(
        PLANTED[FIRST] == PLANTED[SECOND], 0.95, 0.03
    )

    @pytest.fixture
    def model(self):
        with pm.Model() as model:
            z = pm.Categorical("z", np.ones(3) / 3, shape=self.N)
            same = pm.math.eq(z[self.FIRST], z[self.SECOND])
            pm.Bernoulli("y", pm.math.switch(same, 0.9, 0.1), observed=self.LINKS)
        return model

    def test_evidence(self, model, check):
        """Labellings more than two changes from the planted one have no mass to speak of."""
        near = self.PLANTED[None]
        for _ in range(2):
            changes = itertools.product(range(self.N), range(3))
            near = np.vstack([np.where(np.arange(self.N) == i, k, near) for i, k in changes])
            near = np.unique(near, axis=0)
        agrees = (near[:, self.FIRST] == near[:, self.SECOND]) == self.LINKS
        logs = np.log(np.where(agrees, 0.9, 0.1)).sum(1)
        check(model, special.logsumexp(logs) + np.log(6) - self.N * np.log(3), 0.03)

    def test_runs_that_keep_different_labellings_are_refused(self, model):
        integrand = Integrand(read_model(model, np.random.default_rng(0)).target)
        job = type("Job", (), {"integrand": integrand, "target": integrand.target})
        one, other = (np.tile((self.PLANTED + shift) % 3.0, (200, 1)) for shift in (0, 1))
        dequantised.refuse_if_apart(job, one, one)
        with pytest.raises(be.EvidenceError, match="different states"):
            dequantised.refuse_if_apart(job, one, other)


@pytest.mark.parametrize("exchangeable", [True, False])
def test_labels_carry_the_parameters_that_they_index(exchangeable):
    with pm.Model() as model:
        z = pm.Categorical("z", pm.Dirichlet("shares", np.ones(3)), shape=5)
        rates = pm.Normal("rates", [0, 0, 0 if exchangeable else 1], shape=(3, 3))
        pm.Normal("y", rates[z[1:], z[:-1]], observed=[1.0, 2.0, 0.0, -1.0])
    rng = np.random.default_rng(0)
    integrand = Integrand(read_model(model, rng).target)
    points = integrand.guess(50, rng)
    labels = Labels.of(integrand, points)
    assert bool(labels) == exchangeable
    if labels:
        images = np.array([labels._permuted(points, each) for each in labels.permutations])
        total = special.logsumexp([labels.folded(each) for each in images], 0) - np.log(6)
        np.testing.assert_allclose(total, integrand(points))


@pytest.mark.parametrize("seed", range(2))
def test_a_spare_component_may_roam_its_prior(seed, check):
    """Its weight is then near zero, on a shelf that no mode shows."""
    y = np.random.default_rng(7).normal(size=100)
    with pm.Model() as model:
        means = pm.Normal("means", 0, 5, shape=2)
        pm.NormalMixture("y", pm.Dirichlet("w", np.ones(2)), means, 1, observed=y)
    main, spare = np.linspace(-2.5, 2.5, 126), np.linspace(-24, 24, 481)
    logits = np.linspace(-14, 0, 57)[:-1] + 0.125
    near, far = (stats.norm.pdf(y, each[:, None]) for each in (main, spare))
    priors = stats.norm.logpdf(main, 0, 5)[:, None] + stats.norm.logpdf(spare, 0, 5)
    logs = [
        special.logsumexp(np.log((1 - w) * near[:, None] + w * far).sum(-1) + priors)
        + np.log(w * (1 - w))
        for w in special.expit(logits)
    ]
    truth = special.logsumexp(logs) + np.log(2 * 0.04 * 0.1 * 0.25)
    check(model, truth, 0.025, method="importance", random_seed=seed)


def test_a_mirror_image_that_the_prior_disfavours(check, integrate):
    """The loadings' common sign matters to the prior alone."""
    rng = np.random.default_rng(0)
    y = rng.normal(size=(300, 1)) * [1.5, 0.6] + rng.normal(size=(300, 2))
    with pm.Model() as model:
        pm.Normal(
            "y", pm.Normal("factor", shape=(300, 1)) * pm.Normal("a", 0.5, shape=2), observed=y
        )
    (first, both), (_, second) = y.T @ y

    def joint(a, b):
        total = 1 + a**2 + b**2
        fit = (first * a**2 + 2 * both * a * b + second * b**2) / total - 300 * np.log(total)
        return fit / 2 + stats.norm.logpdf(a, 0.5) + stats.norm.logpdf(b, 0.5)

    truth = integrate(joint, (-2.5, 2.5, 300), (-1.5, 1.5, 200)) + stats.norm.logpdf(y).sum()
    check(model, truth, 0.01)
