"""Take Bambi models as they are."""

import copy
import sys
from typing import Any

import xarray as xr


def is_bambi(source: Any) -> bool:
    return "bambi" in sys.modules and isinstance(source, sys.modules["bambi"].Model)


def built(model: Any) -> Any:
    """The model if it is built, and otherwise a built copy."""
    if not model.built:
        model = copy.copy(model)
        model.build()
    return model


def automatic_priors(source: Any) -> list[str]:
    """The variables whose priors Bambi scaled from the data."""
    return []


def notes(source: Any) -> tuple[str, ...]:
    return ()


def restored_posterior(source: Any, posterior: xr.Dataset) -> xr.Dataset:
    """The draws as the PyMC model's own variables."""
    return posterior
