"""Look along each axis for narrow modes that no climb can feel.

Under a vague prior, a mixture component that explains no data leaves the likelihood flat almost
everywhere. The best mode found is then as wide as the prior in that coordinate.
"""

import copy

import numpy as np

from bayesevidence.graph.expr import Expr, in_order
from bayesevidence.graph.program import Program
from bayesevidence.structure.integrand import SECOND, Integrand, Reduction
from bayesevidence.target import Target

PEAKS_KEPT = 4  # On each axis.


def mixes(target: Target) -> set[Expr]:
    """The nodes of the likelihood that add up a mixture's components."""
    nodes = set(in_order(each.log_likelihood for each in target.observations))
    nodes -= set(in_order(each.value for each in target.variables))
    return {
        each
        for each in nodes
        if each.op == "logaddexp" or (each.op == "reduce" and each.data[0] == "logsumexp")
    }


class Unmixed(Reduction):
    """A stand-in density in which every component must explain every row, so none lies idle."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        # The stand-in is climbed by its values, as the target's gradient is not its own.
        self.own_gradient, sums = False, mixes(target)
        copies: dict[Expr, Expr] = {}
        for node in in_order([target.density]):
            copies[node] = twin = copy.copy(node)
            twin.args = tuple(copies[arg] for arg in node.args)
            if node in sums:
                twin.op, twin.data = (
                    ("add", None) if node.op == "logaddexp" else ("reduce", ("sum", node.data[1]))
                )
        self._program = Program([copies[target.density]])

    def marginal(self, points: np.ndarray) -> np.ndarray:
        return self._program(points)[0][:, 0]


def hidden_peaks(
    integrand: Integrand,
    mode: np.ndarray,
    frame: np.ndarray,
    draws: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Starts and frames for further climbs, given the best mode and draws from the prior."""
    low, high = np.quantile(draws, [0.16, 0.84], axis=0)
    widths = np.linalg.norm(frame, axis=1)
    axes = np.flatnonzero(widths > (high - low) / 10)
    allowance = SECOND * (
        0.3 if mixes(integrand.target) or integrand.target.discrete.any() else 0.003
    )
    n = int(min(allowance / (integrand.work + 200) / max(axes.size, 1), 40_000))
    observed = np.concatenate(
        [
            np.zeros(0),
            *(
                np.ravel(each.values)
                for each in integrand.target.observations
                if each.values is not None
            ),
        ]
    )
    starts, frames = [], []
    for axis in axes if n >= 100 else ():
        # Evenly across the prior, at every scale near the initial point, and at the data's values.
        even = np.quantile(draws[:, axis], np.linspace(0, 1, n // 2))
        near = integrand.start[axis] + (even[::2] - integrand.start[axis]) * 10 ** -rng.uniform(
            0, 4, even[::2].size
        )
        seen = rng.permutation(observed[:: 1 + observed.size // n])[: n // 4]
        line = np.unique(np.concatenate([even, near, seen[(seen > even[0]) & (seen < even[-1])]]))
        points = np.tile(mode, (line.size, 1))
        points[:, axis] = line
        values = integrand(points)
        rise = np.minimum(values[1:-1] - values[:-2], values[1:-1] - values[2:])
        peaks = 1 + np.flatnonzero((rise > 1e-6) & (np.abs(line[1:-1] - mode[axis]) > 0))
        for peak in peaks[np.argsort(-values[peaks])[:PEAKS_KEPT]]:
            # Narrow peaks only: a broad one is the mode itself.
            nearby = np.abs(line - line[peak]) < widths[axis] / 2
            if values[nearby].min() < values[peak] - 1:
                starts.append(points[peak])
                frames.append(
                    np.diag(
                        np.where(
                            np.arange(mode.size) == axis,
                            (line[peak + 1] - line[peak - 1]) / 2,
                            widths / 10,
                        )
                    )
                )
    return np.reshape(starts, (-1, mode.size)), np.reshape(frames, (-1, mode.size, mode.size))
