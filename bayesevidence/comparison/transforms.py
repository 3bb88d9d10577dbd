"""Turn the evidence for a function of the data into evidence for the data.

If a model observed z = f(y), with f one-to-one, then log p(y) = log p(z) + sum log |f'(y)|.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_expit

from bayesevidence.errors import EvidenceError
from bayesevidence.results.fingerprint import Fingerprint, precision, same_values

Function = Callable[[np.ndarray], np.ndarray]
Transform = str | Function | Mapping[str, str]

# Undoing a transform magnifies its rounding error by about this much at most.
ROUNDING_GROWTH = 30
MAX_JACOBIAN_ERROR = 1e-3


class _Invertible(NamedTuple):
    """y, and log |dz/dy|, as functions of z."""

    inverse: Function
    log_slope: Function


INVERTIBLE = {
    "log": _Invertible(np.exp, np.negative),
    "log1p": _Invertible(np.expm1, np.negative),
    "log2": _Invertible(np.exp2, lambda z: -z * np.log(2) - np.log(np.log(2))),
    "log10": _Invertible(lambda z: 10**z, lambda z: -z * np.log(10) - np.log(np.log(10))),
    "sqrt": _Invertible(np.square, lambda z: -np.log(2 * z)),
    "logit": _Invertible(expit, lambda z: -log_expit(z) - log_expit(-z)),
}
NAMES = (*INVERTIBLE, "linear")


def check_transform(transform: object) -> None:
    """Refuse anything that is not a transform."""
    if isinstance(transform, Mapping):
        is_valid = all(isinstance(name, str) and name in INVERTIBLE for name in transform.values())
    else:
        is_valid = callable(transform) or (isinstance(transform, str) and transform in NAMES)
    if not is_valid:
        raise EvidenceError(
            f"Unknown transform {transform!r}. Give one of {', '.join(NAMES)}; a function; or a "
            f"mapping from observed variables to one of {', '.join(INVERTIBLE)}."
        )


def needs_original(transform: Transform) -> bool:
    """Whether the Jacobian can be found only from another model's copy of the data."""
    return callable(transform) or transform == "linear"


def tolerance(data: Fingerprint) -> float:
    """How closely data that went through a transform can be expected to match."""
    return ROUNDING_GROWTH * precision(data.pooled(discrete=False))


def undo(data: Fingerprint, transform: Transform) -> tuple[Fingerprint, float]:
    """The original data and the log Jacobian, for a named transform or a mapping to them."""
    continuous = [name for name in data.values if not data.discrete[name]]
    chosen = transform if isinstance(transform, Mapping) else dict.fromkeys(continuous, transform)
    if not chosen or not set(chosen) <= set(continuous):
        raise EvidenceError(
            f"A transform applies to continuous observed variables, and this model's are "
            f"{continuous}. Recoded discrete data need no Jacobian: pass assume_same_data=True."
        )
    values, log_jacobian = dict(data.values), 0.0
    for variable, name in chosen.items():
        inverse, log_slope = INVERTIBLE[str(name)]
        with np.errstate(all="ignore"):
            log_jacobian += float(np.sum(log_slope(values[variable])))
            values[variable] = np.sort(inverse(values[variable]))
        if not np.isfinite(log_jacobian):
            raise EvidenceError(
                f"The {name} transform has no finite slope at some values of {variable!r}, so "
                "they have no density on the original scale. Choose another transform."
            )
    return Fingerprint(values=values, discrete=data.discrete), log_jacobian


def log_jacobian_from(original: Fingerprint, data: Fingerprint, transform: Transform) -> float:
    """The log Jacobian of "linear" or a function, once it is seen to map `original` to `data`."""
    y, z = original.pooled(discrete=False), data.pooled(discrete=False)
    is_alike = y.size == z.size > 0 and np.array_equal(
        original.pooled(discrete=True), data.pooled(discrete=True)
    )
    rtol = max(tolerance(original), tolerance(data))
    with np.errstate(all="ignore"):
        if is_alike and callable(transform):
            if same_values(np.sort(np.asarray(transform(y), dtype=float)), z, rtol):
                return _numerical_log_jacobian(transform, y)
        elif is_alike and np.ptp(y) > 0 and np.ptp(z) > 0:
            slope = z.std() / y.std()
            noise = rtol / ROUNDING_GROWTH * (np.abs(z).max() + slope * np.abs(y).max())
            for line in (slope * (y - y.mean()), slope * (y.mean() - y[::-1])):
                if np.abs(z - z.mean() - line).max() <= noise:
                    return float(y.size * np.log(slope))
    raise EvidenceError(
        "The declared transform does not turn the other models' data into this model's. "
        "Check the transform, and that the rows are the same."
    )


def _numerical_log_jacobian(function: Function, y: np.ndarray) -> float:
    """Central differences, at the step where two neighbouring steps agree best."""
    half = (y.size + 1) // 2
    if not np.allclose(function(y[:half]), function(y)[:half], rtol=1e-9, atol=0):
        raise EvidenceError(
            "A transform must treat each value separately, but this one depends on the whole "
            'sample. For centring and scaling, declare "linear".'
        )
    steps = np.where(y == 0, np.abs(y).mean(), np.abs(y))
    best, error, previous = np.full(y.size, np.nan), np.full(y.size, np.inf), np.nan
    for shrink in 10.0 ** -np.arange(1, 12):
        above, below = y + shrink * steps, y - shrink * steps
        slope = (function(above) - function(below)) / (above - below)
        change = np.abs(previous / slope - 1)
        best, error = np.where(change < error, slope, best), np.fmin(change, error)
        previous = slope
    is_monotone = (np.all(best > 0) or np.all(best < 0)) and np.all(
        np.diff(function(y)) * best[0] >= 0
    )
    if not is_monotone or error.sum() > MAX_JACOBIAN_ERROR:
        raise EvidenceError(
            "The declared transform is not smooth and one-to-one over the data, so it has no "
            "Jacobian. Model the same quantity in every model."
        )
    return float(np.log(np.abs(best)).sum())
