"""Bridge sampling between posterior draws and a Gaussian fitted to them.

The posterior is mirrored about its mean first (Meng and Schilling's warp III), which removes
skew. The chains are cut into three folds; each is tested against a proposal fitted to the
one before it, so no draw both fits and tests.
"""

import math
from dataclasses import dataclass

import numpy as np
import scipy
from scipy import special

from bayesevidence.backends import importance
from bayesevidence.backends.finish import finished
from bayesevidence.backends.job import Chains, Estimate, Job, UnsuitableError
from bayesevidence.backends.mixture import Mixture, Sobol
from bayesevidence.backends.weights import effective_size, log_mean
from bayesevidence.structure.integrand import listed, log_sum
from bayesevidence.structure.modes import MAX_DIM

N_FOLDS = 3
MIN_DRAWS = 30  # In each chain.
MAX_BRIDGE_DIM = 50_000


@dataclass(frozen=True)
class Gaussian:
    """A diagonal scale, stretched by `widths` along a few orthonormal `axes` (the rows)."""

    mean: np.ndarray
    scale: np.ndarray
    axes: np.ndarray
    widths: np.ndarray

    def stretch(self, z: np.ndarray, power: float) -> np.ndarray:
        return z + (z @ self.axes.T * (self.widths**power - 1)) @ self.axes

    def log_density(self, points: np.ndarray) -> np.ndarray:
        z = self.stretch((points - self.mean) / self.scale, -1)
        volume = np.log(self.scale).sum() + np.log(self.widths).sum()
        return -((z**2).sum(1) + z.shape[1] * math.log(2 * math.pi)) / 2 - volume

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return self.mean + self.scale * self.stretch(rng.standard_normal((n, self.mean.size)), 1)


def matrix_power(matrix: np.ndarray, power: float) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, 1e-14 * values.max()) ** power) @ vectors.T


def fit(draws: np.ndarray, slopes: np.ndarray | None) -> Gaussian:
    """The Gaussian closest in Fisher divergence, or without gradients the one with equal moments.

    For a Gaussian posterior the gradients cancel the draws' sampling noise exactly, which is
    what keeps the fit good in hundreds of dimensions.
    """
    (n, d), mean = draws.shape, draws.mean(0)
    scale = draws.std(0) if slopes is None else np.sqrt(draws.std(0) / slopes.std(0))
    x = (draws - mean) / scale
    g = x if slopes is None else (slopes - slopes.mean(0)) * scale
    basis = np.eye(d) if d <= 2 * n else np.linalg.qr(np.vstack([x, g]).T)[0]
    x, g = x @ basis, g @ basis
    ridge = np.eye(x.shape[1]) * (1e-10 if n > 2 * d else 1e-3 if slopes is not None else 1.0)
    covariance = x.T @ x / n + ridge
    if slopes is not None:
        # The geometric mean of the draws' covariance and the gradients' inverse covariance.
        root, inverse = (matrix_power(g.T @ g / n + ridge, power) for power in (0.5, -0.5))
        covariance = inverse @ matrix_power(root @ covariance @ root, 0.5) @ inverse
    variances, axes = np.linalg.eigh(covariance)
    # With few draws for the dimension, mild departures from the diagonal are noise.
    kept = np.abs(np.log(variances.clip(1e-300))) > (
        0.0 if n > 20 * d else 0.5 if n > 2 * d else 1.2
    )
    gaussian = Gaussian(
        mean, scale, (basis @ axes[:, kept]).T, np.sqrt(variances[kept].clip(1e-14))
    )
    if slopes is None:
        return gaussian
    shift = scale * gaussian.stretch(scale * slopes.mean(0), 2)
    return Gaussian(mean + shift, scale, gaussian.axes, gaussian.widths)


def log_ratios(job: Job, proposal: Gaussian, points: np.ndarray) -> np.ndarray:
    mirrored = np.logaddexp(job.integrand(points), job.integrand(2 * proposal.mean - points))
    return mirrored - math.log(2) - proposal.log_density(points)


def solve(posterior: np.ndarray, proposed: np.ndarray) -> tuple[float, float, float, float]:
    """Meng and Wong's optimal bridge: the log evidence, each side's variance, and the overlap."""
    from arviz_stats.base import array_stats

    def effective(values: np.ndarray) -> float:
        return (
            min(float(array_stats.ess(values, method="mean")), values.size)
            if values.std() > 1e-12
            else values.size
        )

    offset = math.log(effective(posterior) / proposed.size)

    def shares(log_z: float) -> tuple[np.ndarray, np.ndarray]:
        return special.log_expit(log_z - posterior - offset), special.log_expit(
            proposed + offset - log_z
        )

    def imbalance(log_z: float) -> float:
        first, second = shares(log_z)
        return float(
            log_sum(first) - math.log(first.size) + offset - log_sum(second) + math.log(second.size)
        )

    finite = np.concatenate([posterior.ravel(), proposed[np.isfinite(proposed)]])
    log_z = scipy.optimize.brentq(
        imbalance, max(finite.min(), posterior.min() - 1e6) - 50, finite.max() + 50, xtol=1e-9
    )
    first, second = (np.exp(each - log_sum(each)) * each.size for each in shares(log_z))
    overlap = float(np.minimum(1, np.exp(log_z - posterior)).mean())
    return log_z, first.var() / effective(first), second.var() / second.size, overlap


def bridge(job: Job, draws: np.ndarray) -> tuple[float, float, float, Gaussian]:
    """From draws (chain, draw, coordinate): the estimate, its error, the overlap and a fit."""
    d, folds, results = draws.shape[-1], np.array_split(draws, N_FOLDS, axis=1), []
    for training, testing in zip(folds, folds[1:] + folds[:1], strict=True):
        training = training.reshape(-1, d)[:: max(1, training[..., 0].size // max(2000, 25 * d))]
        slopes = (
            job.integrand.with_gradient(training)[1]
            if d > 8 and job.integrand.has_gradient
            else None
        )
        usable = slopes is not None and np.isfinite(slopes).all() and slopes.std(0).all()
        proposal = fit(training, slopes if usable else None)
        posterior = log_ratios(job, proposal, testing.reshape(-1, d)).reshape(testing.shape[:2])
        proposed = np.zeros(0)
        while True:
            n = max(proposed.size, posterior.size)
            sizes = np.diff([*range(0, n, max(1, 2**21 // d)), n])
            proposed = np.concatenate(
                [
                    proposed,
                    *(log_ratios(job, proposal, proposal.draw(size, job.rng)) for size in sizes),
                ]
            )
            if not (np.isfinite(proposed).any() and np.isfinite(posterior).all()):
                raise UnsuitableError(
                    "The proposal and the posterior draws do not overlap. Use method='auto'."
                )
            log_z, *variances, overlap = solve(posterior, proposed)
            affordable = proposed.size < min(
                job.affordable(1), 2**25 * job.effort / d, 64 * posterior.size
            )
            if sum(variances) < job.target_error**2 / 2 or not affordable:
                break
        results.append((log_z, sum(variances), overlap))
    values, errors, overlaps = np.array(results).T
    # Folds that disagree show an error that their own variances missed.
    variance = max(
        errors.mean(), values.var(ddof=1) if values.var(ddof=1) > 3 * errors.mean() else 0.0
    )
    return float(values.mean()), math.sqrt(variance / N_FOLDS), float(overlaps.mean()), proposal


def convergence(job: Job, chains: Chains) -> tuple[dict[str, float], tuple[str, ...]]:
    """R-hat and divergences, and what is wrong with them."""
    from arviz_stats.base import array_stats

    coordinates = job.integrand.coordinates[~job.integrand.discrete]
    draws = chains.points[..., coordinates]
    if len(draws) == 1:
        draws = draws[:, : draws.shape[1] // 2 * 2].reshape(2, -1, coordinates.size)
    watched = np.arange(0, coordinates.size, 1 + coordinates.size // 200)
    with np.errstate(all="ignore"):
        r_hats = np.nan_to_num(
            array_stats.rhat(draws[..., watched], chain_axis=0, draw_axis=1), nan=np.inf
        )
    problems, limit = [], 1.05 + 3 / draws.shape[1]
    if (r_hats > limit).any():
        names = listed(job.target.names(coordinates[watched[r_hats > limit]]))
        problems.append(
            f"The chains have not converged in {names} (R-hat {r_hats.max():.2f}). Sample for "
            "longer, or reparameterise."
        )
    if chains.n_divergent > 0.01 * chains.points[..., 0].size:
        problems.append(
            f"{chains.n_divergent} transitions diverged, so the draws may miss part of the "
            "posterior. Raise target_accept, or reparameterise."
        )
    return {"r_hat": float(r_hats.max(initial=1.0)), "n_divergent": chains.n_divergent}, tuple(
        problems
    )


def missed_mass(job: Job, proposal: Gaussian, log_evidence: float, mcse: float) -> tuple[str, ...]:
    """Compare with importance sampling around every mode, which does not depend on the chains."""
    d = job.integrand.dim
    if d > MAX_DIM:
        return ()
    modes = Mixture.around(job.modes)
    frame = (proposal.scale * proposal.stretch(np.eye(d), 1)).T
    shares = np.append(modes.shares, 1) / 2
    mixture = Mixture(
        np.vstack([modes.centres, proposal.mean]),
        np.concatenate([modes.frames, [frame]]),
        shares,
        modes.dof,
    )
    n = 2 ** int(np.clip(math.log2(job.affordable(0.5) / importance.N_COPIES), 6, 10))
    ratios = importance.weigh(job, mixture, Sobol(d + 2, importance.N_COPIES, job.rng).next(n))[1]
    check, error = log_mean(log_sum(ratios.reshape(-1, n), 1) - math.log(n))
    # Poor importance sampling errs low, so only an excess counts against the bridge.
    gap = (
        abs(check - log_evidence)
        if effective_size(ratios) > 0.1 * ratios.size
        else check - log_evidence
    )
    if gap < max(3.5 * math.hypot(mcse, min(error, 1.0)), 0.002):
        return ()
    return (
        f"Importance sampling gives {check:.3f}, against {log_evidence:.3f} from the bridge: the "
        "chains miss or misweigh part of the posterior, such as a second mode. Use method='auto'.",
    )


@finished
def estimate(job: Job) -> Estimate:
    job.require_smooth("Bridge sampling", MAX_BRIDGE_DIM)
    integrand, n_draws = job.integrand, 1000
    if integrand.dim <= MAX_DIM:
        job.modes  # noqa: B018 - also tunes the inner integrals
    chains = job.chains
    while True:
        if job.chains is None:
            if job.sample is None:
                raise UnsuitableError("Bridge sampling needs posterior draws.")
            job.report(f"Running NUTS for {n_draws:,} draws")
            chains = job.sample(n_draws, job.rng)
        assert chains is not None
        draws = chains.points[..., integrand.coordinates]
        if (
            draws.shape[1] < MIN_DRAWS
            or not np.isfinite(draws).all()
            or not draws[:, : draws.shape[1] // N_FOLDS].std((0, 1)).all()
        ):
            raise UnsuitableError(
                f"Bridge sampling needs at least {MIN_DRAWS} draws in each chain, moving, and "
                "none rounded onto a bound. Sample for longer, or use method='auto'."
            )
        job.report("Bridging")
        log_evidence, mcse, overlap, proposal = bridge(job, draws)
        diagnostics, warnings = convergence(job, chains)
        limit = int(min(16_000 * job.effort, 2**26 * job.effort / (len(draws) * job.target.dim)))
        if (
            job.chains is not None
            or mcse <= job.target_error
            or n_draws >= limit
            or diagnostics["r_hat"] > 1.3
        ):
            break
        n_draws = int(min(n_draws * max(2, 1.3 * (mcse / job.target_error) ** 2), limit))
    if overlap * draws[..., 0].size < 100:
        warnings += (
            f"The proposal barely overlaps the posterior ({overlap:.1%}). Sample for longer, or "
            "reparameterise.",
        )
    points = draws.reshape(-1, integrand.dim)
    return Estimate(
        log_evidence=log_evidence,
        mcse=mcse,
        method="bridge",
        how=f"by bridge sampling on {len(points):,} draws",
        warnings=warnings + missed_mass(job, proposal, log_evidence, mcse),
        diagnostics=diagnostics | {"overlap": overlap, "n_draws": len(points)},
        points=points,
        log_weights=np.zeros(len(points)),
    )
