"""Reweighted subjects, against quadrature on each subject."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

from bayesevidence.elimination.groups import Groups
from bayesevidence.elimination.reweighted import ReweightedSubjects
from bayesevidence.errors import UnsuitableError
from bayesevidence.integrand import Integrand
from bayesevidence.planner import plans
from bayesevidence.settings import Settings

RNG = np.random.default_rng(0)
WHO, LAG = np.repeat(np.arange(12), 80), np.tile(np.linspace(0, 3, 80), 12)
DECAY, START = RNG.normal([[-0.5], [1]], 0.5, (2, 12))
Y = RNG.binomial(4, special.expit(START[WHO] - np.exp(DECAY[WHO]) * LAG))
ROTATION = stats.ortho_group.rvs(5, random_state=0)


def target_of(model):
    return Settings().read(model, np.random.default_rng(0)).target


def centred():
    mean, sd = pm.Normal("mean", shape=2), pm.HalfNormal("sd", shape=2)
    values = pm.Normal("values", mean, sd, shape=(12, 2))
    return values[WHO, 0], pm.math.exp(values[WHO, 1])


def scaled_by_row():
    mean, sd = pm.Normal("mean", shape=2), pm.HalfNormal("sd", shape=2)
    a, b = (mean[k] + sd[k] * pm.Normal(f"z{k}", shape=12)[WHO] for k in (0, 1))
    return a, pm.math.exp(b)


def positive():
    mean, sd = pm.Normal("mean", shape=2), pm.HalfNormal("sd", shape=2)
    return (
        pm.Normal("start", mean[0], sd[0], shape=12)[WHO],
        pm.LogNormal("decay", mean[1], sd[1], shape=12)[WHO],
    )


def correlated():
    root = pm.LKJCholeskyCov("root", n=2, eta=2, sd_dist=pm.HalfNormal.dist(shape=2))[0]
    values = pm.Normal("mean", shape=2) + pm.Normal("z", shape=(12, 2)) @ root.T
    return values[WHO, 0], pm.math.exp(values[WHO, 1])


def forgetting(population, offset=lambda: 0):
    with pm.Model() as model:
        start, decay = population()
        pm.Binomial("y", 4, logit_p=start - decay * LAG + offset(), observed=Y)
    return model


@pytest.mark.parametrize("population", [centred, scaled_by_row, positive, correlated])
def test_however_the_population_is_written(population):
    target = target_of(forgetting(population))
    found = ReweightedSubjects.find(target)
    rng = np.random.default_rng(0)
    points = np.zeros((3, target.dim))
    for each in target.variables:
        if each.name == "mean":
            points[:, each.input.data] = [1, -0.5]
        elif each.name in ("sd", "root"):
            points[:, each.coordinates[[0, -1]]] = np.log([[0.5, 0.4], [0.7, 0.01], [1, 1]])
    groups = Groups.find(target)
    groups.integrals[0].level = 2
    truth = groups.marginal(points) + groups.draw(points, rng)[1]
    rough = found.marginal(points)
    # The second point is far from the posterior, where only the corrected value is precise.
    assert rough[::2] == pytest.approx(truth[::2], abs=0.3)
    ratios = found.draw(np.repeat(points, 12, 0), rng)[1].reshape(3, -1)
    assert rough + special.logsumexp(ratios, 1, b=1 / 12) == pytest.approx(truth, abs=0.04)
    step = np.isin(np.arange(target.dim), found.inner, invert=True) * 5e-4
    slope = (found.marginal(points + step) - found.marginal(points - step)) / 1e-3
    assert found.gradient(points).sum(1) == pytest.approx(slope, rel=0.03)


@pytest.mark.parametrize(
    "offset",
    [
        lambda: pm.Normal("practice") * np.cos(7 * LAG),
        lambda: pm.math.maximum(LAG - pm.Uniform("idle_at_first", 0, 100), 0),
    ],
)
def test_a_parameter_that_the_likelihoods_share_rules_it_out(offset):
    assert ReweightedSubjects.find(target_of(forgetting(centred, offset))) is None


def test_a_mirror_image_of_the_population_is_not_left_out():
    def mirrored():
        start, decay = centred()
        return start**2, decay

    with pytest.raises(UnsuitableError, match="several modes"):
        ReweightedSubjects.find(target_of(forgetting(mirrored))).marginal(np.zeros((1, 28)))


def test_five_parameters_for_each_subject():
    """A Gaussian likelihood in disguise, since an absolute value hides that it is quadratic."""
    rng = np.random.default_rng(1)
    y = rng.normal(rng.normal(0, 0.6, (10, 5)), 1, (150, 10, 5))
    with pm.Model() as model:
        values = pm.Normal("z", pm.Normal("mean"), pm.HalfNormal("sd"), shape=(10, 5))
        pm.Normal("y", abs(y - values @ ROTATION), observed=0 * y)
    sds, step = np.linspace(0.2, 1.5, 200, retstep=True)
    covariances = 1 + (sds[:, None, None] ** 2 + 1 / 150) * np.eye(50)
    between = [
        stats.multivariate_normal.logpdf((y.mean(0) @ ROTATION.T).ravel(), cov=x)
        for x in covariances
    ]
    within = stats.norm.logpdf(y - y.mean(0)).sum() + 25 * np.log(2 * np.pi / 150)
    truth = within + special.logsumexp(between + stats.halfnorm.logpdf(sds), b=step)
    job = Settings().job(Settings().read(model, rng), rng)
    job = job.on(Integrand(job.target, (ReweightedSubjects.find(job.target),)))
    result = plans.estimate(job)
    assert result.log_evidence == pytest.approx(truth, abs=3 * result.mcse)
