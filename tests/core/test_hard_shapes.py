"""Shells, funnels, ridges, angles and periods, against closed forms and quadrature."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import bayesevidence as be
from bayesevidence.backends import transport
from bayesevidence.integrand import Integrand
from bayesevidence.numerics.rqmc import importance_sample
from bayesevidence.numerics.transport import Component, Transport
from bayesevidence.numerics.triangular import Triangular, causes_first

QUIET = {"random_seed": 0, "progressbar": False}


def in_a_box(d, side, log_likelihood, **options):
    with pm.Model() as model:
        pm.Potential("y", log_likelihood(pm.Uniform("x", -side, side, shape=d)))
    found = be.evidence(model, potentials={"y": "likelihood"}, **QUIET | options)
    assert found.reliable
    return found.log_evidence + d * np.log(2 * side), found.description


def test_a_thin_shell():
    found, how = in_a_box(8, 4, lambda x: -(((pt.sqrt(((x - 1) ** 2).sum()) - 2) / 0.05) ** 2) / 2)
    r = np.linspace(1.5, 2.5, 2001)
    radial = np.trapezoid(r**7 * np.exp(-(((r - 2) / 0.05) ** 2) / 2), r)
    assert found == pytest.approx(np.log(radial * np.pi**4 / 3), abs=0.015)
    assert "transport" in how


def test_maps_that_lost_one_of_two_shells_are_refused(monkeypatch):
    def two_shells(x):
        """They are no mirror images, or else one would stand for both."""
        radii = (pt.sqrt(((x - place * np.eye(10)[0]) ** 2).sum()) for place in (-3.5, 3.3))
        return pt.logaddexp(*(-(((r - 2) / 0.1) ** 2) / 2 for r in radii))

    def losing_one(learner):
        temper(learner)
        kept = [each for each in learner.proposal.components if each.centre[0] > 0.5]
        learner.proposal = Transport(tuple(kept), np.ones(len(kept)) / len(kept))

    temper = transport.Learner.temper
    monkeypatch.setattr(transport.Learner, "temper", losing_one)
    monkeypatch.setattr(transport, "are_few", lambda modes: False)
    with pytest.raises(be.EvidenceError, match="may miss some of the modes"):
        in_a_box(10, 6, two_shells, method="transport")


def test_a_funnel_and_a_parabola_whose_cause_comes_last():
    def log_density(x):
        terms = pm.logp(pm.Normal.dist(0, pt.exp(x[5] / 2 - 1)), x[:4]).sum()
        return terms + pm.logp(pm.Normal.dist(x[5] ** 2 - 4, 0.05), x[4]) - x[5] ** 2 / 2

    found, _ = in_a_box(6, 20, log_density, method="transport")
    assert found == pytest.approx(np.log(2 * np.pi) / 2, abs=0.015)


def test_two_angles_of_which_only_the_sum_is_known():
    def log_density(x):
        return 200 * pt.cos(x[0] + x[1] - 1) + pt.cos(x[0]) + 50 * pt.cos(x[2] - np.pi)

    found, _ = in_a_box(3, np.pi, log_density, method="transport")
    assert found == pytest.approx(np.log(2 * np.pi * special.i0([200, 1, 50])).sum(), abs=0.015)


@pytest.mark.parametrize("seed", range(3))
def test_a_period_among_a_thousand_aliases(seed):
    rng = np.random.default_rng(seed)
    t = np.sort(rng.uniform(0, 1000, 60))
    y = np.sin(2 * np.pi * t / 1.37 + 1) + rng.normal(0, 0.7, 60)
    with pm.Model() as model:
        period = pt.exp(pm.Uniform("log_period", 0, 6))
        wave = pt.sin(2 * np.pi * t / period + pm.Uniform("phase", 0, 2 * np.pi))
        pm.Normal("y", pm.Weibull("amplitude", 2, 2**0.5) * wave, 0.7, observed=y)
    # A Rayleigh amplitude with a uniform phase is a pair of normal coefficients.
    f = np.linspace(np.exp(-6), 1, 60_000)
    basis = np.stack([g(2 * np.pi * f[:, None] * t) for g in (np.sin, np.cos)], 1) / 0.7
    precision = np.eye(2) + basis @ basis.mT
    score = basis @ y / 0.7
    fit = np.vecdot(score, np.linalg.solve(precision, score[..., None])[..., 0])
    gains = (fit - np.linalg.slogdet(precision)[1]) / 2 + np.log((f[1] - f[0]) / f / 6)
    truth = stats.norm.logpdf(y, 0, 0.7).sum() + special.logsumexp(gains)
    result = be.evidence(model, random_seed=seed, progressbar=False)
    assert result.reliable and result.log_evidence == pytest.approx(truth, abs=0.02)


def curved(rng, n):
    cause = rng.normal(size=n)
    return np.array(
        [np.exp(cause / 2) * rng.normal(size=n), cause**2 + rng.normal(0, 0.1, n), cause]
    )


def test_a_triangular_map_finds_its_order_and_is_undone():
    x = curved(np.random.default_rng(0), 3000)
    z = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
    weights = np.full(3000, 1 / 3000)
    order = causes_first(z, weights)
    fit = Triangular.of_covariance(np.eye(3)).reordered(z, weights, 3000, order)
    residuals = fit.inward(z)[0]
    assert order[0] == 2 and np.abs(stats.kurtosis(residuals, 1)).max() < 0.3
    assert fit.outward(residuals) == pytest.approx(z)


@pytest.mark.parametrize("angles", [[], [0, 2]])
def test_a_transport_draws_from_its_own_density(angles):
    """Its weights for another density have that density's mass as their mean."""
    rng = np.random.default_rng(1)
    points = curved(rng, 3000).T / 8 + 0.5
    inside = (np.abs(points[:, angles] - 0.5) < 0.5).all(1).mean()
    points[:, angles] %= 1
    first = Component.around(np.full(3, 0.5), np.eye(3) / 5, np.array(angles, int))
    proposal = Transport((first,), np.ones(1))
    for _ in range(3):
        proposal = proposal.fitted(points, np.ones(3000), True).split(
            0, points, np.ones(3000), True
        )

    def log_density(points):
        spread, bent, cause = 8 * (points.T - 0.5)
        scales = np.exp(cause.clip(-50, 50) / 2), 0.1, 1
        terms = map(stats.norm.logpdf, (spread, bent - cause**2, cause), (0, 0, 0), scales)
        return np.where((points[:, angles] < 1).all(1), sum(terms) + 3 * np.log(8), -np.inf)

    drawn = importance_sample(log_density, proposal, 2**15, rng)
    assert drawn.efficiency > 0.3
    assert np.exp(drawn.log_weights).mean() == pytest.approx(inside, abs=0.015)


def test_as_many_parameters_as_rows_make_no_false_refusal():
    """Any two values can be fitted exactly, so that fit holds no mass."""
    y = np.array([300.0, -800])
    x = np.array([[1, 0.3, -1.2, 0.5], [1, -0.7, 0.4, 1.1]])
    with pm.Model() as model:
        slopes = 1000 * pm.Laplace("slopes", 0, 1, shape=4)
        pm.Gumbel("y", pt.dot(x, slopes), 3000 * pm.Beta("noise", 1, 1), observed=y)
    rng = np.random.default_rng(0)
    means = rng.laplace(0, 1000, (2_000_000, 4)) @ x.T
    with np.errstate(over="ignore"):
        chances = stats.gumbel_r.pdf(y, means, rng.uniform(0, 3000, (2_000_000, 1))).prod(1)
    result = be.evidence(model, **QUIET)
    assert result.reliable and result.log_evidence == pytest.approx(
        np.log(chances.mean()), abs=0.04
    )


def test_a_period_that_cannot_be_scanned_is_flagged():
    t = np.random.default_rng(0).uniform(0, 1e9, 30)
    with pm.Model() as model:
        pm.Normal("y", 0.1 * pt.sin(t * pm.Uniform("frequency")), 1, observed=np.sin(0.3 * t))
    with pytest.warns(be.EvidenceWarning, match="frequency allows more cycles"):
        assert not be.evidence(model, effort=0.02, **QUIET).reliable


def test_prior_draws_too_wide_to_square_are_refused_by_name(monkeypatch):
    """Non-centring around a degenerate point can stretch the prior's draws this far."""
    monkeypatch.setattr(Integrand, "guess", lambda self, n, rng: rng.normal(0, 1e160, (n, 2)))
    with pm.Model() as model:
        pm.Normal("y", pm.Cauchy("x", 0, 1, shape=2), 1, observed=[0.5, 1.0])
    with pytest.raises(be.EvidenceError, match="too wide for a transport map"):
        be.evidence(model, method="transport", marginalize=False, **QUIET)


@pytest.mark.parametrize("seed", [1, 2])
def test_a_proposal_that_creeps_along_a_ridge_gives_way(seed, check):
    """Rosenbrock's chain, whose evidence is a product of transfer matrices."""
    with pm.Model() as model:
        x = pm.Uniform("x", -5, 5, shape=10)
        pm.Potential("fit", -(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum())
    grid = (np.arange(1500) + 0.5) / 150 - 5
    step = np.exp(-100 * (grid[:, None] - grid**2) ** 2 - (1 - grid) ** 2) / 1500
    masses = np.full(grid.size, 1 / 1500)
    for _ in range(9):
        masses = step @ masses
    check(model, np.log(masses.sum()), 0.025, random_seed=seed, potentials={"fit": "likelihood"})
