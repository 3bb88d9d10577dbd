"""Mixtures of normals with spare components, against sums over every labelling."""

import itertools

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import bayesevidence as be
from bayesevidence.elimination.normal_mixture import NormalMixture
from bayesevidence.settings import Settings

Y = np.array([-2.1, -1.7, -1.85, 0.3, 1.6, 2.2, 1.9])
QUIET = {"random_seed": 0, "progressbar": False}
SCALES = np.geomspace(1e-5, 30, 1500)


def log_cluster(y, centre, scale_prior, mean_sd):
    """The values' joint normal density given the scale, integrated over that on a grid."""
    if not y.size:
        return 0.0
    s = SCALES[:, None, None]
    cov = s**2 * np.eye(y.size) + mean_sd(s) ** 2
    misfit = np.linalg.solve(cov, y - centre) @ (y - centre)
    logs = -(misfit + np.linalg.slogdet(2 * np.pi * cov)[1]) / 2
    return np.log(np.trapezoid(np.exp(logs) * scale_prior.pdf(SCALES) * SCALES, np.log(SCALES)))


def dirichlet(counts, alpha=np.ones(3)):  # noqa: B008
    total = special.gammaln(alpha.sum()) - special.gammaln(alpha.sum() + counts.sum())
    return total + (special.gammaln(alpha + counts) - special.gammaln(alpha)).sum()


def sticks(counts):
    """With a Gamma(2, 1) concentration."""
    alpha = np.linspace(1e-3, 25, 1500)
    logs = sum(
        special.betaln(1 + counts[k], alpha + counts[k + 1 :].sum()) + np.log(alpha) for k in (0, 1)
    )
    return np.log(np.trapezoid(np.exp(logs) * stats.gamma.pdf(alpha, 2), alpha))


def by_labelling(centres, scale_prior, mean_sd, log_weights):
    subsets = list(itertools.product([False, True], repeat=Y.size))
    tables = {
        centre: {x: log_cluster(Y[list(x)], centre, scale_prior, mean_sd) for x in subsets}
        for centre in set(centres)
    }
    labellings = np.array(list(itertools.product(range(3), repeat=Y.size)))
    counts = [tuple(np.bincount(z, minlength=3)) for z in labellings]
    of_counts = {each: log_weights(np.array(each)) for each in set(counts)}
    return special.logsumexp(
        [
            of_counts[n] + sum(tables[centre][tuple(z == k)] for k, centre in enumerate(centres))
            for z, n in zip(labellings, counts, strict=True)
        ]
    )


def plain(y=Y, centres=0.0, alpha=1.0, **options):
    with pm.Model() as model:
        weights = pm.Dirichlet("weights", alpha * np.ones(3))
        means = pm.Normal("means", centres, 2, shape=3, **options)
        pm.NormalMixture("y", weights, means, pm.HalfNormal("scales", shape=3), observed=y)
    return model


def process(y=Y):
    with pm.Model() as model:
        weights = pm.StickBreakingWeights("weights", pm.Gamma("alpha", 2, 1), 2)
        scales = pm.Uniform("scales", 0.1, 3, shape=3)
        means = pm.Normal("means", 0, 3 * scales, shape=3)
        pm.Mixture("y", weights, pm.Normal.dist(means, scales), observed=y)
    return model


ORDERED = {"transform": pm.distributions.transforms.ordered, "initval": [-1.0, 0, 1]}
USUAL = ((0, 0, 0), stats.halfnorm, lambda s: 2, dirichlet)
UNEQUAL = np.array([0.5, 1, 2])
CASES = {
    "exchangeable": (plain, USUAL),
    "ordered": (lambda: plain(**ORDERED), USUAL),
    "unlike priors": (
        lambda: plain(centres=[-2, 0, 3], alpha=UNEQUAL),
        ((-2, 0, 3), stats.halfnorm, lambda s: 2, lambda n: dirichlet(n, UNEQUAL)),
    ),
    "process": (process, ((0, 0, 0), stats.uniform(0.1, 2.9), lambda s: 3 * s, sticks)),
}


@pytest.mark.parametrize("name", CASES)
def test_the_evidence_is_the_sum_over_labellings(name):
    build, priors = CASES[name]
    result = be.evidence(build(), target_error=0.003, **QUIET)
    assert result.reliable and "partitions" in result.description
    assert result.log_evidence == pytest.approx(by_labelling(*priors), abs=0.012)


@pytest.mark.parametrize("name", ["ordered", "process"])
def test_the_draws_are_those_of_the_posterior(name):
    y = Y[::2]
    model = plain(y, **ORDERED) if name == "ordered" else process(y)
    draws = be.posterior(model, draws=2000, **QUIET).posterior
    rng = np.random.default_rng(0)
    # The ordered prior is the exchangeable one, with its components sorted.
    target = Settings().read(plain(y) if name == "ordered" else model, rng).target
    points = target.guess(400_000, rng)
    weights = special.softmax(np.fmax(target.log_likelihood(points), -np.inf))
    values = target.constrain(points)
    if name == "ordered":
        order = np.argsort(values["means"])
        values = {key: np.take_along_axis(x, order, 1) for key, x in values.items()}
    for each in ("weights", "means", "scales"):
        found = draws[each].mean(("chain", "draw")).values
        assert found == pytest.approx(weights @ values[each], abs=0.12 * values[each].std())


def test_other_components_and_priors_are_left_to_other_routes():
    with pm.Model() as heavy:
        parts = pm.StudentT.dist(30, mu=pm.Normal("m", shape=3), sigma=pm.HalfNormal("s", shape=3))
        pm.Mixture("y", pm.Dirichlet("w", np.ones(3)), parts, observed=Y)
    with pm.Model() as shifted:
        means = pm.Normal("m", shape=3) + 0.1
        weights = pm.Dirichlet("w", np.ones(3))
        pm.NormalMixture("y", weights, means, pm.HalfNormal("s", shape=3), observed=Y)
    for model in (heavy, shifted, plain(centres=[-2, 0, 3], **ORDERED)):
        target = Settings().read(model, np.random.default_rng(0)).target
        assert NormalMixture.find(target).partitions is None


def test_ties_are_left_out_with_a_note_or_refused():
    rng = np.random.default_rng(0)
    y = np.r_[rng.normal(-2, 0.6, 15), rng.normal(2, 0.6, 15)].round(2)
    result = be.evidence(plain(np.r_[y, y[0]]), target_error=0.05, **QUIET)
    assert result.reliable and any("tied values" in each for each in result.notes)
    with pytest.raises(be.EvidenceError, match="collapse onto it"):
        be.evidence(plain(np.r_[y, np.full(8, 0.5)]), **QUIET)


def test_known_errors_are_not_overlooked_under_vague_scales():
    """At every draw from the prior, the scales swamp them."""
    errors = np.tile([0.002, 0.01, 0.06], 3)[:, None]
    with pm.Model() as model:
        scales = pm.math.sqrt(pm.Uniform("scales", 0, 1000, shape=3) ** 2 + errors**2)
        weights, means = pm.Dirichlet("weights", np.ones(3)), pm.Normal("means", 0, 10, shape=3)
        pm.NormalMixture("y", weights, means, scales, observed=np.linspace(-0.1, 0.1, 9))
    target = Settings().read(model, np.random.default_rng(0)).target
    assert NormalMixture.find(target).partitions is None


def test_a_prior_that_holds_the_scales_far_above_the_data(check):
    """The rows are then as good as equal, so a cluster's evidence depends only on its size."""
    n = 200
    with pm.Model() as model:
        weights, means = pm.Dirichlet("weights", np.ones(3)), pm.Normal("means", shape=3)
        precisions = pm.Gamma("precisions", 1, 1, shape=3)
        pm.NormalMixture("y", weights, means, tau=precisions, observed=np.linspace(0, 1e-5, n))
    t = np.arange(-25, 10, 0.02)
    sizes = np.arange(n + 1)[:, None]
    logs = t - np.exp(t) + (sizes * (t - np.log(2 * np.pi)) - np.log1p(sizes * np.exp(t))) / 2
    cluster = special.logsumexp(logs, 1, b=0.02)
    a, b = np.triu_indices(n + 1)
    splits = cluster[a] + cluster[b - a] + cluster[n - b]
    check(model, special.logsumexp(splits, b=2 / (n + 1) / (n + 2)), 0.035)
