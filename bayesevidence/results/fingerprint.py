"""What a model observed, in a form that ignores names, order and dtype."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

SINGLE_PRECISION = 4 * float(np.finfo(np.float32).eps)
DOUBLE_PRECISION = 1e-12


@dataclass(frozen=True, kw_only=True, eq=False)
class Fingerprint:
    """Each observed variable's values, sorted, and whether they have a mass or a density.

    The values are kept, not hashed: a hash could neither forgive rounding nor give the
    Jacobian of a transform that is declared after the evidence was computed.
    Two fingerprints are equal when they hold the same observations.
    """

    values: dict[str, np.ndarray]
    discrete: dict[str, bool]

    @property
    def size(self) -> int:
        """The number of observed values."""
        return sum(values.size for values in self.values.values())

    def pooled(self, *, discrete: bool | None = None) -> np.ndarray:
        """The sorted values of the discrete variables, the continuous ones, or (None) all."""
        chosen = [v for name, v in self.values.items() if discrete in (None, self.discrete[name])]
        return np.sort(np.concatenate([np.empty(0), *chosen]), kind="stable")

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Fingerprint):
            return NotImplemented
        return np.array_equal(
            self.pooled(discrete=True), other.pooled(discrete=True)
        ) and same_values(self.pooled(discrete=False), other.pooled(discrete=False))

    def __repr__(self) -> str:
        return f"Fingerprint({self.size} values of {', '.join(self.values)})"


def fingerprint(observed: Mapping[str, np.ndarray], discrete: Mapping[str, bool]) -> Fingerprint:
    """Record a model's observations. Masked and NaN entries are not observations."""
    values = {}
    for name, array in observed.items():
        flat = np.ma.asarray(array, dtype=np.float64).compressed()
        values[name] = np.sort(flat[~np.isnan(flat)])
    return Fingerprint(values=values, discrete={name: bool(discrete[name]) for name in values})


def precision(values: np.ndarray) -> float:
    """The relative rounding error that these values may have been through."""
    with np.errstate(over="ignore"):
        is_single = np.array_equal(values, values.astype(np.float32))
    is_whole = np.array_equal(values, np.round(values)) and np.all(np.abs(values) < 2**24)
    return SINGLE_PRECISION if is_single and not is_whole else DOUBLE_PRECISION


def same_values(first: np.ndarray, second: np.ndarray, rtol: float = 0.0) -> bool:
    """Whether two sorted arrays differ by no more than rounding."""
    if first.size != second.size or first.size == 0:
        return first.size == second.size
    rtol = max(rtol, precision(first), precision(second))
    # Centring leaves values near zero with the rounding error of typical ones.
    typical = np.median(np.abs(first[np.isfinite(first)])) if np.isfinite(first).any() else 0.0
    return bool(np.allclose(first, second, rtol=rtol, atol=rtol * typical))
