"""Replicated data from a fitted model, for posterior predictive checks."""

import copy
from typing import Any

import pymc as pm
import xarray as xr

from bayesevidence.errors import EvidenceError

SAMPLING = {"draws": 500, "chains": 2, "cores": 1, "progressbar": False}


def posterior_predictive(model: Any, idata: Any = None, *, random_seed: int) -> xr.DataTree:
    """Replicate a PyMC or Bambi model's data, sampling its posterior if `idata` is None.

    The tree has the groups `posterior_predictive` and `observed_data`.
    """
    if isinstance(model, pm.Model):
        fit, group = _replicate_pymc(model, idata, random_seed)
    elif hasattr(model, "formula"):
        # Fitting and predicting build the model and store state on it.
        model = copy.copy(model)
        model.build()
        if idata is None:
            idata = model.fit(random_seed=random_seed, **SAMPLING)
        fit = model.predict(idata, kind="response", inplace=False, random_seed=random_seed)
        group = "posterior_predictive"
    else:
        raise EvidenceError(
            f"A predictive check needs the model itself, not a {type(model).__name__}. "
            "Pass the winner as a model or a (model, idata) pair."
        )
    groups = {"posterior_predictive": fit[group], "observed_data": fit["observed_data"]}
    return xr.DataTree.from_dict(
        {name: xr.Dataset(dict(g.data_vars)) for name, g in groups.items()}
    )


def _replicate_pymc(model: pm.Model, idata: Any, random_seed: int) -> tuple[Any, str]:
    if not model.observed_RVs:
        raise EvidenceError(
            "A predictive check needs an observed variable to replicate; a Potential has no draws."
        )
    if not model.free_RVs:
        return pm.sample_prior_predictive(1000, model, random_seed=random_seed), "prior_predictive"
    if idata is None:
        idata = pm.sample(model=model, random_seed=random_seed, **SAMPLING)
    fit = pm.sample_posterior_predictive(idata, model, random_seed=random_seed, progressbar=False)
    return fit, "posterior_predictive"
