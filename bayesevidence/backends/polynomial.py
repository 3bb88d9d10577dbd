"""A polynomial surrogate for a costly log density, fitted by weighted least squares.

It corrects one of two baselines. One is a proposal, in that proposal's own coordinates. The other
is the prior, with the variables on the model's own scale, where a likelihood is smooth even as a
standard deviation goes to zero and its correlations cease to matter.
"""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from bayesevidence.budget import spend
from bayesevidence.errors import UnsuitableError
from bayesevidence.graph.expr import Expr, concat
from bayesevidence.graph.program import Program
from bayesevidence.graph.sums import addends, weighted_sum
from bayesevidence.integrand import Integrand
from bayesevidence.numerics import linalg
from bayesevidence.numerics.proposals import Mixture
from bayesevidence.numerics.sample import WeightedSample

# From points, to the baseline, the standardised coordinates and further regressors, in rows.
Baseline = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]

LEVELLED_AT = 5.0  # Standard deviations, beyond which the higher powers stop growing.
POINTS_PER_TERM = 3
MAX_FITTED = 2**14  # Points, which bounds the size of the design matrix.
RIDGE = 0.01
SINGLE_RIDGE = 1e-5
FIT_DEPTH = 8  # Nats below the surrogate, or the typical point, past which depth does not matter.
HEADROOM = 0.5  # Nats by which the surrogate may rise further above its baseline than was seen.
CHUNK = 2**16  # Factors that are held at once.


def of_theta(expr: Expr, integrand: Integrand) -> Callable[[np.ndarray], np.ndarray]:
    """Computes an expression without building whole points, which may be very long."""
    program = Program([expr], integrand.coordinates)
    return lambda theta: program(integrand.origin[None], theta[None])[0][0]


def own_priors(integrand: Integrand) -> Callable[[np.ndarray], np.ndarray]:
    """The part of the log density that is known without an inner integral."""
    sources = integrand.reduced.sources
    variables = [] if integrand.maps else integrand.reduced.variables
    terms = [
        addends(term)
        for each in variables
        if not each.log_prior.sources & ~sources
        for term in (each.log_prior, each.log_jacobian)
    ]
    log_prior = of_theta(weighted_sum(terms), integrand)
    return lambda theta: np.fmax(log_prior(theta)[:, 0], -np.inf)


def around_proposal(proposal: Mixture) -> Baseline:
    widths = np.linalg.norm(proposal.scales[0], axis=1)

    def baseline(theta: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        below = proposal.log_density(theta)
        inside, log_jacobian = proposal.margins.inward_with_jacobian(theta)
        z = ((inside - proposal.centres[0]) / widths).T
        tails = [below + np.log(widths).sum(), log_jacobian]
        return below, z, np.array(tails)

    return baseline


def around_prior(integrand: Integrand, typical: np.ndarray) -> Baseline | None:
    """None unless some variable has a scale of its own. `typical` are posterior points."""
    variables = integrand.reduced.variables
    own = concat([x.value if x.value.size == x.input.size else x.input for x in variables])
    if integrand.maps or own.size != integrand.dim or not any(x.transform for x in variables):
        return None
    log_prior = own_priors(integrand)
    values = of_theta(own, integrand)
    low, middle, high = np.quantile(values(typical), [0.16, 0.5, 0.84], axis=0)

    def baseline(theta: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        z = (values(theta) - middle) / ((high - low) / 2 + 1e-300)
        tamed = LEVELLED_AT * np.arcsinh(np.nan_to_num(z) / LEVELLED_AT)
        return log_prior(theta), tamed.T, np.zeros((2, len(theta)))

    return baseline


def monomials(d: int, most: int) -> np.ndarray:
    """Cubic and quartic terms, as rows of four factors in which `d` stands for one.

    Each family is taken if there is room for it.
    """
    rows: list[tuple[int, ...]] = []
    pairs = list(itertools.permutations(range(d), 2))
    for family in (
        [(i, i, i, last) for i in range(d) for last in (d, i)],
        [(i, i, j, d) for i, j in pairs],
        [(*triple, d) for triple in itertools.combinations(range(d), 3)],
        [(i, i, j, k) for i, j in pairs for k in ((i, j) if i < j else (i,))],
    ):
        if rows and len(rows) + len(family) > most:
            break
        rows += family
    return np.array(rows)


def ridged_gram(rows: np.ndarray) -> np.ndarray:
    """Single precision halves the time, and the ridge outweighs its rounding."""
    single = rows.astype(np.float32)
    gram = (single @ single.T).astype(float)
    return gram + np.diag(RIDGE + SINGLE_RIDGE * gram.diagonal())


class Surrogate:
    """A `baseline` density times a bounded factor, fitted to samples with at most `n_terms`.

    Every term of the factor's log is a product of two rows of `_factors`, so that one matrix
    product evaluates them all. `level` is a rough log integral, and `misfit` the weighted mean
    squared residual.
    """

    def __init__(
        self,
        baseline: Baseline,
        proposal: Mixture,
        samples: list[WeightedSample],
        level: float,
        n_terms: int,
    ) -> None:
        self.baseline = baseline
        self.proposal = proposal
        d = proposal.dim
        evaluated = WeightedSample.joined(samples)
        evaluated = evaluated[np.isfinite(evaluated.log_densities)][:MAX_FITTED]
        points = evaluated.points
        higher = monomials(d, min(len(points) // POINTS_PER_TERM, n_terms) - d * (d + 3) // 2)
        self.pairs, which = np.unique(higher.reshape(-1, 2), axis=0, return_inverse=True)
        terms: list[Any] = [
            np.triu_indices(d + 1),
            [[d, d], [d + 1, d + 2]],
            d + 3 + which.reshape(-1, 2).T,
        ]
        left, right = np.hstack(terms)

        below, factors = self._factors(points)
        log_weights = evaluated.log_densities - proposal.log_density(points) - level
        excess = evaluated.log_densities - below
        self.level = np.average(excess, weights=np.exp(np.minimum(log_weights, 1.0)) + 1e-300)
        excess -= self.level
        spend(len(points) * len(left) ** 2 / 8)
        design = factors[left] * factors[right]
        fitted = log_weights
        # The fit must be good where there is mass, and where it would otherwise invent some.
        for _ in range(2):
            root = np.exp(np.minimum(np.maximum(log_weights, fitted), 1.0) / 2)
            wanted = np.maximum(log_weights, np.minimum(fitted, 0) - FIT_DEPTH)
            rows = design * root
            gram = linalg.cholesky(ridged_gram(rows))
            if not np.isfinite(gram).all():
                raise UnsuitableError("No polynomial can be fitted to the density.")
            coefficients = scipy.linalg.cho_solve(
                (gram, True), rows @ (root * (wanted + excess - log_weights))
            )
            fitted = coefficients @ design - excess + log_weights
        self.misfit = np.average((fitted - wanted) ** 2, weights=root**2)
        self.form = np.zeros((len(factors), len(factors)))
        self.form[left, right] = coefficients
        self.ceiling = excess.max() + HEADROOM

    @property
    def work(self) -> float:
        return self.proposal.work + self.form.size / 20 + 10 * len(self.form)

    def _factors(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The baseline, and the factors along the first axis."""
        below, z, further = self.baseline(theta)
        ones = np.ones(len(theta))
        levelled = np.vstack([LEVELLED_AT * np.tanh(z / LEVELLED_AT), ones])
        products = levelled[self.pairs[:, 0]] * levelled[self.pairs[:, 1]]
        return below, np.vstack([z, ones, further, products])

    def __call__(self, theta: np.ndarray) -> np.ndarray:
        spend(len(theta) * (self.work - self.proposal.work))
        chunks = np.array_split(theta, 1 + len(theta) * len(self.form) // CHUNK)
        return self.level + np.concatenate(
            [
                below + np.fmin(np.einsum("ij,ij->j", self.form @ factors, factors), self.ceiling)
                for below, factors in map(self._factors, chunks)
            ]
        )
