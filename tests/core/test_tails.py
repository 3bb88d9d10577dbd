"""Inner integrals that fail in the tail of a scale, and mass at other values of one."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import linalg, special, stats

import bayesevidence as be
from bayesevidence.backends import flow
from bayesevidence.backends.estimators import by_method
from bayesevidence.budget import budget_in_force
from bayesevidence.elimination import kinds
from bayesevidence.elimination.chain import Chain
from bayesevidence.elimination.running_sums import in_positions
from bayesevidence.models.problem import read_model
from bayesevidence.numerics.flow import Flow
from bayesevidence.numerics.gaussian_fit import Match, matched
from bayesevidence.numerics.newton import jacobian
from bayesevidence.numerics.tilt import Tilt
from bayesevidence.planner.job import Job
from bayesevidence.settings import Settings
from bayesevidence.verify.challenge import Challenge
from tests.core.test_series import filtered, noise

QUIET = {"random_seed": 0, "progressbar": False}
SPELLINGS = {
    "scaled steps": lambda z, q: (q * z).cumsum(),
    "scaled sum": lambda z, q: z.cumsum() * q,
    "with drift": lambda z, q: (0.3 * q - z * q + np.arange(9)).cumsum(),
    "with a start": lambda z, q: pt.concatenate([q[None], z * q]).cumsum()[1:],
}


@pytest.fixture
def no_filter(monkeypatch):
    """As for a field that is no series."""
    others = [each for each in kinds.ELIMINATIONS if each is not Chain]
    monkeypatch.setattr("bayesevidence.planner.choice.ELIMINATIONS", others)


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_running_sum_is_rewritten_in_its_positions(name):
    with pm.Model() as model:
        level = SPELLINGS[name](pm.Normal("z", shape=9), pm.HalfNormal("q"))
        pm.StudentT("y", 3, mu=level, observed=noise(9, 1))
    rng = np.random.default_rng(0)
    target = read_model(model, rng).target
    z = next(each.input for each in target.variables if each.name == "z")
    points = target.guess(5, rng)
    summed = points.copy()
    summed[:, z.data] = points[:, z.data].cumsum(1)
    np.testing.assert_allclose(
        in_positions(target, z).log_density(summed), target.log_density(points)
    )
    assert Chain.find(target)


def learning_curve():
    """Under a large step, each outcome is a wall, which no Gaussian describes."""
    y = np.r_[0, 0, 1, 0, 0, 0, 1, 0, 1, 1, 0, np.ones(25, int)]
    with pm.Model() as model:
        steps = pm.HalfCauchy("q", 1) * pm.Normal("z", shape=y.size)
        pm.Bernoulli("y", logit_p=steps.cumsum(), observed=y)
    grid, logs = np.arange(-25, 25, 0.04) + 0.02, np.arange(-8, 13, 0.5)
    moves = stats.norm.pdf(grid[:, None] - grid) * 0.04
    masses = stats.norm.pdf(grid)[:, None] * 0.04
    for each in y:
        masses = moves @ (masses * special.expit((2 * each - 1) * grid[:, None] * np.exp(logs)))
    return model, np.log(0.5 * masses.sum(0) @ (1 / np.pi / np.cosh(logs)))


@pytest.mark.parametrize("seed", range(2))
def test_a_tail_that_defeats_the_laplace_proposal_is_filtered(seed, check):
    check(*learning_curve(), 0.015, random_seed=seed)


@pytest.mark.parametrize("seed", range(3))
def test_without_a_filter_that_tail_is_flagged(no_filter, seed):
    options = {"method": "quadrature", "effort": 0.02, "random_seed": seed}
    with pytest.warns(be.EvidenceWarning, match="fails in a tail of q"):
        assert not be.evidence(learning_curve()[0], **QUIET | options).reliable


def raised_readings(n_raised):
    """A small step ignores them, and a large one follows them."""
    y = noise(50, 0.3) + 3 * np.isin(range(50), range(20, 20 + n_raised))
    with pm.Model() as model:
        steps = pm.HalfNormal("q", 0.15) * pm.Normal("z", shape=49)
        pm.StudentT("y", 3, mu=pt.concatenate([[0.0], steps.cumsum()]), sigma=0.3, observed=y)

    def log_likelihood(size):
        gap = min(size, 0.02)  # The grid must resolve a step.
        grid = gap * np.arange(-170, 300)
        likelihoods = stats.t.pdf(y[:, None], 3, grid, 0.3)
        return filtered(likelihoods, grid, stats.uniform(-gap / 2, gap), size)[0]

    sizes = 0.005 * (0.5 + np.arange(240))
    logs = [log_likelihood(each) for each in sizes] + stats.halfnorm.logpdf(sizes, 0, 0.15)
    return model, special.logsumexp(logs, b=0.005)


@pytest.mark.parametrize("n_raised", [6, 7])
def test_a_walk_that_is_written_as_a_running_sum(n_raised, check):
    assert "forward filter" in check(*raised_readings(n_raised), 0.025).description


@pytest.mark.parametrize("n_raised", [6, 7])
def test_cheaper_routes_do_not_displace_the_filter(n_raised, check):
    """They seldom follow the raised readings, and would be up to 0.3 nats too low."""
    model, truth = raised_readings(n_raised)
    for seed in (1, 2):
        assert "forward filter" in check(model, truth, 0.025, random_seed=seed).description


def test_mass_at_a_larger_scale_is_found_in_many_dimensions():
    """The estimate is of the part with a small step alone."""
    model, truth = raised_readings(7)
    rng = np.random.default_rng(0)
    job = Job(target=read_model(model, rng).target, rng=rng, marginalize=False)
    job.integrand.start_from(job.integrand.start)
    start = Match(job.integrand.start - np.eye(50)[job.integrand.scales[0]], 0.1 * np.eye(50))
    centre, root, _ = matched(job.integrand.with_gradient, start, rng)
    sampler = flow.trained(job, Flow(centre, root, job.integrand.scales), 2, weighed=True)
    estimate = next(sampler.estimates())
    assert estimate.log_evidence < truth - 0.2
    with np.errstate(all="ignore"):
        assert Challenge(job, estimate).missed_at_other_scales().share > 0.1


def test_a_tilt_rises_through_its_places_and_has_their_gradient():
    tilt = Tilt().through(1, np.array([0.0, -1.0, -2.0, -2.0]), np.array([0.5, 2.0, 2.0]))
    np.testing.assert_allclose(tilt(np.array([[0, 3], [0, -1], [0, -9]])), [0, 0.5, 2], atol=0.1)
    point = np.array([0.3, -1.2])
    np.testing.assert_allclose(
        tilt.gradient(point[None])[0], jacobian(tilt, point, np.eye(2)), 1e-4
    )


class TestShouldersOfPositiveCoefficients:
    """The design is orthogonal, so the evidence is a product of integrals in one dimension."""

    @staticmethod
    def regression(p, seed, prior):
        x = linalg.hadamard(64)[:, 1 : p + 1] / 8
        y = x[:, :4] @ [6, 5, 5, 4] + np.random.default_rng(seed).normal(size=64)
        with pm.Model() as model:
            pm.Normal("y", x @ prior(p), observed=y)
        return model, x.T @ y, stats.norm.logpdf(y).sum()

    def test_a_latent_field_gives_way(self, check):
        model, pulls, null = self.regression(14, 14, lambda p: pm.LogNormal("b", -2.3, shape=p))
        logs = np.arange(-10, 4, 0.01)
        gains = pulls[:, None] * np.exp(logs) - np.exp(2 * logs) / 2
        each = special.logsumexp(gains + stats.norm.logpdf(logs, -2.3), 1, 0.01)
        check(model, null + each.sum(), 0.025, random_seed=2)

    def test_every_axis_is_scanned(self):
        """Three coefficients each have about a hundredth of their mass near the prior's mode."""
        model = self.regression(40, 3, lambda p: pm.InverseGamma("b", 3, 0.2, shape=p))[0]
        rng = np.random.default_rng(2)
        job = Settings().job(read_model(model, rng), rng)
        with budget_in_force(), np.errstate(all="ignore"):
            estimate = next(each for each in by_method()["flow"].run(job) if each)
            missed = Challenge(job, replace(estimate, mcse=0.0)).missed_on_axes()
        assert 0.01 < missed.share < 0.06
