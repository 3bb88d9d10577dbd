"""Adaptive quadrature of many one-dimensional integrals at once, on the log scale."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayesevidence.errors import EvidenceError

TOLERANCE = 1e-7
MAX_HALVINGS = 60
MAX_PANELS_PER_INTEGRAL = 2000


def _clenshaw_curtis(order: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights on [0, 1]."""
    nodes = -np.cos(np.pi * np.arange(order + 1) / order)
    moments = np.zeros(order + 1)
    moments[::2] = 1 / (1 - np.arange(0, order + 1, 2) ** 2)
    weights = np.linalg.solve(np.polynomial.chebyshev.chebvander(nodes, order).T, moments)
    return (nodes + 1) / 2, weights


# The rule includes each panel's ends, so mass piled against an end cannot go unseen.
_NODES, _WEIGHTS = _clenshaw_curtis(16)
_COARSE_WEIGHTS = _clenshaw_curtis(8)[1]


@dataclass(frozen=True)
class Panels:
    """Intervals on which an integrand is resolved; `owner` says whose each one is."""

    owner: np.ndarray
    left: np.ndarray
    width: np.ndarray
    log_mass: np.ndarray

    def log_totals(self, n_integrals: int) -> np.ndarray:
        """The log of each integral."""
        totals = np.full(n_integrals, -np.inf)
        np.logaddexp.at(totals, self.owner, self.log_mass)
        return totals


def refine(
    log_integrand: Callable[[np.ndarray, np.ndarray], np.ndarray], edges: np.ndarray
) -> Panels:
    """Halve panels until two nested rules agree on every one that matters.

    Parameters
    ----------
    log_integrand : callable
        Takes points (panels, nodes) and the integral that each panel belongs to.
    edges : ndarray, (integrals, edges)
        Increasing first panel edges, which should bracket every peak.
    """
    n_integrals = len(edges)
    widths = np.diff(edges, axis=1)
    owner, column = np.nonzero(widths > 0)
    left, width = edges[owner, column], widths[owner, column]
    settled = np.full(n_integrals, -np.inf)
    finished = []
    for _ in range(MAX_HALVINGS):
        values = log_integrand(left[:, None] + width[:, None] * _NODES, owner)
        peak = values.max(axis=1)
        if not np.isfinite(peak).all() or len(owner) > MAX_PANELS_PER_INTEGRAL * n_integrals:
            break
        heights = np.exp(values - peak[:, None])
        fine = heights @ _WEIGHTS
        log_mass = peak + np.log(fine * width)
        totals = np.logaddexp(settled, Panels(owner, left, width, log_mass).log_totals(n_integrals))
        error = np.abs(heights[:, ::2] @ _COARSE_WEIGHTS / fine - 1)
        # A huge log carries rounding error that no refinement removes.
        done = error * np.exp(log_mass - totals[owner]) < TOLERANCE + 1e-14 * np.abs(totals[owner])
        # Against a total that is still too high, a panel could pass for negligible.
        unresolved = np.zeros(n_integrals, dtype=bool)
        unresolved[owner[~done & (error > 0.01)]] = True
        waiting = done & unresolved[owner] & (error > TOLERANCE)
        done &= ~waiting
        finished.append((owner[done], left[done], width[done], log_mass[done]))
        if done.all():
            return Panels(*map(np.concatenate, zip(*finished, strict=True)))
        np.logaddexp.at(settled, owner[done], log_mass[done])
        split = ~done & ~waiting
        half = width[split] / 2
        owner = np.concatenate([owner[waiting], owner[split], owner[split]])
        left = np.concatenate([left[waiting], left[split], left[split] + half])
        width = np.concatenate([width[waiting], half, half])
    raise EvidenceError(
        "The integral over the effect size did not converge. Check that the statistic, the "
        "sample size, the prior and the interval are on the scales that the test expects."
    )
