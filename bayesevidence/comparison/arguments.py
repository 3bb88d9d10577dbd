"""Checks on what users pass to `compare`, made before any model is integrated."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesevidence.errors import EvidenceError
from bayesevidence.quiet import SETTINGS_LOCK
from bayesevidence.results.bayes_factor import BayesFactor
from bayesevidence.results.evidence import Evidence

Potentials = Mapping[str, str] | None  # The role, "prior" or "likelihood", of each pm.Potential.

NAMES = ("model 1", "model 2")
FORMS = "a PyMC or Bambi model, a (model, idata) pair, or an Evidence"


def check_models(models: Any, *, ratios: bool = False) -> None:
    """Refuse anything but a mapping from distinct names to things with an evidence, or `ratios`."""
    if not isinstance(models, Mapping) or not models:
        found = "an empty mapping" if isinstance(models, Mapping) else type(models).__name__
        raise EvidenceError(
            f"Pass models by name, as in {{'a': model_a, 'b': model_b}}, not {found}. "
            f"Each may be {FORMS}."
        )
    if odd := [name for name in models if not pd.api.types.is_scalar(name) or pd.isna(name)]:
        raise EvidenceError(f"Model names must be strings or numbers, not {odd}.")
    printed = pd.Index([str(name) for name in models])
    with SETTINGS_LOCK:  # pandas changes the warning filters here.
        is_unique = printed.is_unique
    if not is_unique:
        repeated = list(printed[printed.duplicated()])
        raise EvidenceError(f"Model names must differ when printed, but these repeat: {repeated}.")
    for name, entry in () if ratios else models.items():
        if isinstance(entry, BayesFactor | pd.DataFrame | pd.Series):
            raise EvidenceError(
                f"{name!r} is a {type(entry).__name__}. Ratios against another model cannot be "
                f"mixed with evidences: pass {FORMS}. Default tests compare only with each other."
            )
        is_pair = isinstance(entry, tuple | list)
        if is_pair and (len(entry) != 2 or isinstance(entry[0], Evidence)):
            raise EvidenceError(f"{name!r} is not a (model, idata) pair. Pass {FORMS}.")
        model = entry[0] if is_pair else entry
        # None would otherwise mean the model in the current context.
        if model is None or np.isscalar(model) or hasattr(model, "posterior"):
            raise EvidenceError(f"{name!r} has {type(model).__name__} for a model. Pass {FORMS}.")


def model_and_fit(entry: Any) -> tuple[Any, Any]:
    """A model and its `idata`, which is None if the model came alone."""
    return (entry[0], entry[1]) if isinstance(entry, tuple | list) else (entry, None)


def check_names(given: Iterable[Any], names: Sequence[Any], argument: str) -> None:
    """Refuse an argument that mentions models that are not there."""
    known = set(names)
    if unknown := [name for name in given if name not in known]:
        raise EvidenceError(f"{argument} names {unknown}, but the models are {list(names)}.")


def check_pair(names: Sequence[str]) -> None:
    """Refuse anything but names for a numerator and a denominator."""
    if not isinstance(names, list | tuple) or len(names) != 2 or names[0] == names[1]:
        raise EvidenceError(f"names must be two different names, not {names!r}.")


def require_models(models: Mapping[Any, Any], job: str) -> None:
    """Refuse finished results, for a job that needs the posterior."""
    check_models(models)
    if finished := [name for name, entry in models.items() if isinstance(entry, Evidence)]:
        raise EvidenceError(f"{job} needs the models themselves, but {finished} are results.")


def prior_probabilities(prior_probs: Any, names: Sequence[Any]) -> np.ndarray:
    """Prior model probabilities in the order of `names`, summing to one."""
    if prior_probs is None:
        return np.full(len(names), 1 / len(names))
    if not isinstance(prior_probs, Mapping | pd.Series):
        raise EvidenceError(f"prior_probs must map each of {list(names)} to its probability.")
    check_names(prior_probs.keys(), names, "prior_probs")
    if missing := [name for name in names if name not in prior_probs]:
        raise EvidenceError(f"prior_probs lacks {missing}. Give one for each of {list(names)}.")
    try:
        prior = np.array([float(prior_probs[name]) for name in names])
    except (TypeError, ValueError):
        prior = np.array([np.nan])
    if not (np.isfinite(prior) & (prior >= 0)).all() or prior.sum() == 0:
        raise EvidenceError(
            f"prior_probs must be finite numbers, none negative and not all zero, for each of "
            f"{list(names)}; got {dict(prior_probs)}."
        )
    return prior / prior.sum()
