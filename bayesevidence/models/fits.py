"""Read posterior draws, and check that they belong to the model."""

from typing import Any

import numpy as np
import xarray as xr

from bayesevidence.backends.job import Chains
from bayesevidence.errors import EvidenceError
from bayesevidence.graph.program import Program
from bayesevidence.graph.sums import addends, weighted_sum
from bayesevidence.models.reading import Reading
from bayesevidence.results.fingerprint import same_values

REFIT = "Sample this model again, or leave `idata` out."
N_CHECKED = 200


def group(idata: Any, name: str) -> xr.Dataset:
    """A group of a DataTree or InferenceData; empty if it is absent."""
    found = getattr(idata, name, xr.Dataset())
    return found.to_dataset() if isinstance(found, xr.DataTree) else found


def posterior_of(idata: Any) -> xr.Dataset:
    posterior = group(idata, "posterior")
    if not {"chain", "draw"} <= set(getattr(posterior, "dims", ())):
        raise EvidenceError(
            f"`idata` ({type(idata).__name__}) has no posterior group with chains and draws. Pass "
            "what pm.sample returned."
        )
    return posterior


def values_of(reading: Reading, posterior: xr.Dataset) -> dict[str, np.ndarray]:
    """Each free variable's draws, chain after chain, in the model's own order of dimensions."""
    values = {}
    for variable in reading.target.variables:
        name, shape = variable.name, variable.value.shape
        if name not in posterior:
            raise EvidenceError(f"`idata` has no draws of {name}. {REFIT}")
        dims = reading.symbols.model.named_vars_to_dims.get(name, ())
        named = dims if set(dims) <= set(posterior[name].dims) else ()
        draws = posterior[name].transpose("chain", "draw", *named, ...).to_numpy()
        if [n for n in draws.shape[2:] if n != 1] != [n for n in shape if n != 1]:
            raise EvidenceError(
                f"{name} has shape {draws.shape[2:]} in `idata` but {shape} in the model. {REFIT}"
            )
        values[name] = draws.reshape(draws.shape[0] * draws.shape[1], *shape)
    return values


def check_data(reading: Reading, idata: Any) -> None:
    stored = group(idata, "observed_data")
    for each in reading.target.observations:
        if (
            each.values is not None
            and each.name in stored
            and stored[each.name].dtype.kind in "fiub"
        ):
            old, new = (
                np.sort(np.ravel(values).astype(float))
                for values in (stored[each.name], each.values)
            )
            if not same_values(old, new):
                raise EvidenceError(
                    f"`idata` was fitted to other values of {each.name}, perhaps before "
                    f"pm.set_data. {REFIT}"
                )


def check_density(reading: Reading, points: np.ndarray, stored: np.ndarray) -> None:
    """Draws from another posterior have another log density, by more than a constant."""
    symbols, target = reading.symbols, reading.target
    chosen = np.flatnonzero(np.isfinite(points).all(1) & np.isfinite(stored))
    chosen = chosen[:: 1 + chosen.size // N_CHECKED]
    if not chosen.size:
        return
    # Where we integrate under another transform than the sampler's, the Jacobians differ.
    surplus = []
    for rv, variable in zip(symbols.free, target.variables, strict=True):
        theirs, inputs = symbols.model.rvs_to_transforms[rv], rv.owner.inputs
        if theirs is not symbols.transforms[rv]:
            surplus.append(addends(variable.log_jacobian))
            if theirs:
                jacobian = theirs.log_jac_det(theirs.forward(rv, *inputs), *inputs)
                surplus.append(addends(reading.translate(jacobian), -1.0))
    added = Program([weighted_sum(surplus)])(points[chosen])[0][:, 0]
    with np.errstate(invalid="ignore"):
        gaps = np.nan_to_num(
            target.log_density(points[chosen]) - added - stored[chosen], nan=np.inf, posinf=np.inf
        )
        spread = np.nan_to_num(np.median(np.abs(gaps - np.median(gaps))), nan=np.inf)
    single = any(rv.dtype == "float32" for rv in symbols.free)
    if spread > (1e-3 if single else 1e-6) * (1 + 1e-3 * np.abs(stored[chosen]).mean()):
        raise EvidenceError(
            "`idata` does not belong to this model: its stored log density is off by "
            f"{np.median(gaps):.3g} ± {spread:.2g}. It comes from other data, other priors or "
            f"another model. {REFIT}"
        )


def read_fit(reading: Reading, posterior: xr.Dataset, idata: Any) -> Chains:
    shape = (posterior.sizes["chain"], posterior.sizes["draw"])
    check_data(reading, idata)
    if not reading.target.variables or not all(shape):
        return Chains(np.zeros((*shape, reading.target.dim)))
    points = reading.unconstrain(values_of(reading, posterior))
    stats = group(idata, "sample_stats")
    if {"chain", "draw"} <= set(stats.dims):
        # The posterior may have been thinned or sliced on its own.
        stats = stats.reindex(chain=posterior["chain"], draw=posterior["draw"])
    stored = stats.get("lp", stats.get("logp"))
    # Between the steps of a compound sampler, the stored density goes stale.
    if stored is not None and stored.ndim == 2 and not reading.target.discrete.any():
        check_density(reading, points, stored.transpose("chain", "draw").to_numpy().ravel())
    n_divergent = int(stats["diverging"].sum()) if "diverging" in stats else 0
    return Chains(points.reshape(*shape, -1), n_divergent)
