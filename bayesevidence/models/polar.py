"""Transforms of LKJ variables, under which their densities have no funnel and no long tail."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform


def log_sech(value: Any) -> Any:
    return np.log(2) - value - pt.softplus(-2 * value)


class SinhRows(Transform):
    """PyMC's transform of a correlation's factor, after a sinh. Alone, it gives power-law tails."""

    name = "sinh-rows"

    def __init__(self, own: Transform) -> None:
        self.own = own

    def forward(self, value: Any, *inputs: Any) -> Any:
        return pt.arcsinh(self.own.forward(value, *inputs))

    def backward(self, value: Any, *inputs: Any) -> Any:
        return self.own.backward(pt.sinh(value), *inputs)

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return self.own.log_jac_det(pt.sinh(value), *inputs) - log_sech(value).sum(-1)


class PolarRows(Transform):
    """Each row becomes its log length, on the diagonal, and its direction, off it.

    PyMC leaves the off-diagonal entries as they are, so they shrink with the row's standard
    deviation and form a funnel. The directions here do not. They are the inverse tanh of the
    canonical partial correlations, which are independent under an LKJ prior (Lewandowski et al.
    2009), and each correlation rises with its own.
    """

    name = "polar-rows"

    def __init__(self, n: int) -> None:
        rows, columns = np.tril_indices(n)
        self.rows = rows
        self.on_diagonal = rows == columns
        self.diagonal = np.flatnonzero(self.on_diagonal)
        same_row = rows[:, None] == rows
        self.earlier = (same_row & (columns[:, None] < columns)).astype(float)
        self.later_in_row = rows - columns

    def _log_sech(self, value: Any) -> Any:
        return pt.switch(self.on_diagonal, 0.0, log_sech(value))

    def forward(self, value: Any, *inputs: Any) -> Any:
        log_lengths = pt.log(value**2 + pt.dot(value**2, self.earlier)) / 2
        rest = pt.switch(self.on_diagonal, 1.0, pt.dot(value**2, self.earlier.T))
        return pt.switch(self.on_diagonal, log_lengths, pt.arcsinh(value / pt.sqrt(rest)))

    def backward(self, value: Any, *inputs: Any) -> Any:
        log_left = value[..., self.diagonal[self.rows]] + pt.dot(
            self._log_sech(value), self.earlier
        )
        return pt.switch(self.on_diagonal, 1.0, pt.tanh(value)) * pt.exp(log_left)

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        log_lengths = value[..., self.diagonal[self.rows]]
        return (log_lengths + self.later_in_row * self._log_sech(value)).sum(-1)
