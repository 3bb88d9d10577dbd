"""PSIS leave-one-out and WAIC, which estimate predictive accuracy from one posterior."""

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from bayesevidence.arguments import Seed, check_count, rng_from
from bayesevidence.backends.draws import posterior_draws
from bayesevidence.criteria import inputs
from bayesevidence.criteria.inputs import Potentials
from bayesevidence.criteria.posterior import CHUNK, MAX_DRAWS
from bayesevidence.criteria.splitting import Folds, split_of
from bayesevidence.errors import EvidenceError, warn
from bayesevidence.structure.integrand import log_sum

if TYPE_CHECKING:
    from bayesevidence.models.problem import Problem

DRAWS = 4000
MAX_TABLE = 2**29  # Draws times observations: 4 GB.


def pointwise_draws(
    problem: "Problem", idata: Any, draws: int, var_name: str | None, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, tuple[str, ...]]:
    """Points, and each row's log density given the others, by chain and draw; and any doubts."""
    split, doubts = split_of(problem, var_name), tuple[str, ...]()
    chains = None if idata is None else problem.chains(idata).points
    count = draws if chains is None else chains.shape[0] * chains.shape[1]
    if count * split.n_rows > MAX_TABLE:
        raise EvidenceError(
            f"{count:,} draws of {split.n_rows:,} observations need over 4 GB. Use fewer draws, or "
            "cross_validate, which does not store them."
        )
    if chains is None:
        drawn = posterior_draws(problem.job(rng, target=problem.essential), draws)
        chains, doubts = drawn.resampled(draws, rng)[None], drawn.warnings
    points, singles = np.concatenate(chains), Folds(list(np.arange(split.n_rows)[:, None]))
    table, step = np.empty((count, split.n_rows)), max(1, CHUNK // split.width)
    for start in range(0, count, step):
        table[start : start + step] = split.scores(points[start : start + step], singles)[1]
    return chains, table.reshape(*chains.shape[:2], -1), doubts


def waic_of(table: np.ndarray) -> tuple[float, tuple[str, ...]]:
    table = table.reshape(-1, table.shape[-1])
    spread = table.var(0)
    value = -2 * float((log_sum(table, 0) - np.log(len(table)) - spread).sum())
    doubt = (
        f"WAIC is unreliable: the log likelihood of {np.sum(spread > 0.4)} of {spread.size} "
        "observations has a posterior variance above 0.4. Use cross_validate(model, 'loo')."
    )
    return value, (doubt,) if (spread > 0.4).any() else ()


def psis_loo(
    model: Any = None,
    idata: Any = None,
    *,
    var_name: str | None = None,
    draws: int = DRAWS,
    potentials: Potentials = None,
    random_seed: Seed = 0,
) -> Any:
    """ArviZ's Pareto-smoothed leave-one-out, with the log likelihood worked out for it.

    Parameters
    ----------
    model, var_name, potentials, random_seed
        As in `cross_validate`. A marginal Gaussian process is split by conditioning.
    idata : DataTree or InferenceData, optional
        A fit of this model. Without one, `draws` posterior draws are made.
    draws : int

    Returns
    -------
    arviz_stats.ELPDData
        With pointwise values, so that ``arviz_stats.compare`` accepts it.
    """
    import arviz_stats

    check_count("draws", draws, 100, MAX_DRAWS)
    rng = rng_from(random_seed)
    problem = inputs.read(model, rng, potentials)
    chains, table, doubts = pointwise_draws(problem, idata, draws, var_name, rng)
    if not np.ptp(table, axis=(0, 1)).all():
        raise EvidenceError(
            "Some observations' density does not depend on any parameter, so their weights have "
            "no tail to smooth. Use cross_validate(model, 'loo')."
        )
    groups = {
        "posterior": xr.Dataset({"point": (("chain", "draw", "coordinate"), chains)}),
        "log_likelihood": xr.Dataset({"y": (("chain", "draw", "row"), table)}),
    }
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        result = arviz_stats.loo(xr.DataTree.from_dict(groups), pointwise=True)
    if n_bad := int((result.pareto_k > result.good_k).sum()):
        doubts += (
            f"PSIS is unreliable for {n_bad} of {table.shape[-1]} observations, whose Pareto k is "
            f"above {result.good_k:.2f}. cross_validate(model, 'loo') refits those.",
        )
    warn(*doubts)
    return result


def waic(
    model: Any = None,
    idata: Any = None,
    *,
    var_name: str | None = None,
    draws: int = DRAWS,
    potentials: Potentials = None,
    random_seed: Seed = 0,
) -> float:
    """Watanabe's widely applicable information criterion, on the deviance scale.

    Parameters
    ----------
    model, idata, var_name, draws, potentials, random_seed
        As in `psis_loo`.
    """
    check_count("draws", draws, 100, MAX_DRAWS)
    rng = rng_from(random_seed)
    _, table, doubts = pointwise_draws(
        inputs.read(model, rng, potentials), idata, draws, var_name, rng
    )
    value, more = waic_of(table)
    warn(*doubts, *more)
    return value
