"""Turn a user's condition on labelled draws into a region of points."""

from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from bayesevidence.errors import EvidenceError
from bayesevidence.graph import Program, sources_of
from bayesevidence.sampling.region import Region

if TYPE_CHECKING:
    from bayesevidence.models.problem import Problem

MAX_CHUNK = 2**22  # Numbers that the user's function is given at once.
# The function is tried on these draws at once and in batches, and the answers must agree.
TRIAL_DRAWS = 101
TRIAL_BATCHES = 34
MAX_PIECES = 8


class Trace:
    """What a region's function has compared so far.

    Attributes
    ----------
    violations
        By how much each draw fails each inequality.
    pieces
        For each condition, by its identity: the condition, and the same for each way to meet it.
    ties
        For each inequality between two arrays of draws, the draws at which they are equal.
    """

    def __init__(self) -> None:
        self.violations: list[np.ndarray] = []
        self.ties: list[np.ndarray] = []
        self.pieces: dict[int, tuple[xr.DataArray, list[np.ndarray]]] = {}

    def pieces_of(self, condition: Any) -> list[np.ndarray]:
        return self.pieces.get(id(condition), (None, []))[1]

    def note(self, operation: str, left: xr.DataArray, right: Any, result: xr.DataArray) -> None:
        sign = {"lt": 1, "le": 1, "gt": -1, "ge": -1}.get(operation)
        first = self.pieces_of(left)
        second = self.pieces_of(right)
        if sign and left.dtype.kind in "fiu" and "draw" in result.dims:
            gaps = (sign * (left - right)).transpose("draw", ...).to_numpy()
            gaps = gaps.reshape(len(gaps), -1)
            self.violations.append(gaps.clip(0, 1e300).sum(1))
            # An element that is compared with itself, as on a diagonal, ties in every draw.
            is_tied = (gaps == 0) & (gaps != 0).any(0)
            self.ties += [is_tied.any(1)] * ("draw" in getattr(right, "dims", ()))
            self.pieces[id(result)] = result, self.violations[-1:]
        elif first and second and operation in ("and_", "or_"):
            both = [a + b for a in first for b in second]
            self.pieces[id(result)] = result, first + second if operation == "or_" else both


_TRACE: ContextVar[Trace] = ContextVar("trace")


class Compared(xr.DataArray):
    """Notes by how much each inequality fails, which guides the search for a rare region."""

    __slots__ = ()

    def _binary_op(self, other: Any, f: Any, reflexive: bool = False) -> Any:
        result = super()._binary_op(other, f, reflexive)
        if trace := _TRACE.get(None):
            trace.note(getattr(f, "__name__", ""), self, other, result)
        return result

    def __bool__(self) -> bool:
        if self.size != 1:
            raise EvidenceError(
                "The region gets many draws at once. Join conditions with & and |, each in "
                "brackets: (p['x'] > 0) & (p['x'] < 1)."
            )
        return super().__bool__()


class Parameters(Mapping):
    """Labelled draws by name, computed when they are asked for."""

    def __init__(self, names: list[str], lookup: Callable[[str], xr.DataArray]) -> None:
        self._names = names
        self._lookup = lookup

    def __getitem__(self, name: str) -> xr.DataArray:
        return self._lookup(name)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def region_of(
    problem: "Problem", function: Callable[[Any], Any], rng: np.random.Generator
) -> Region:
    from bayesevidence.models import labels

    programs: dict[str, Program] = {}
    names = labels.parameter_names(problem)

    def traced(points: np.ndarray) -> tuple[Any, Trace]:
        def lookup(name: str) -> xr.DataArray:
            if name not in programs:
                programs[name] = Program([labels.expression(problem, name)])
            return Compared(labels.labelled(problem.model, name, programs[name](points)[0]))

        trace = Trace()
        token = _TRACE.set(trace)
        try:
            with np.errstate(all="ignore"):
                return function(Parameters(names, lookup)), trace
        finally:
            _TRACE.reset(token)

    def rounded_ties(points: np.ndarray) -> np.ndarray:
        """Only smooth functions of continuous variables have no ties of their own."""
        can_tie = any(problem.target.jumps(each.outputs[0]) for each in programs.values())
        return np.any(
            [np.zeros(len(points), bool), *([] if can_tie else traced(points)[1].ties)], 0
        )

    def test_chunk(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        answer, trace = traced(points)
        pieces = trace.pieces_of(answer)
        if not 1 < len(pieces) <= MAX_PIECES:
            pieces = [sum(trace.violations, np.zeros(len(points)))]
        return _checked(answer, len(points)), np.stack(pieces, 1)

    def test(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if not len(points):
            return np.zeros(0, bool), np.zeros((0, 1))
        width = sum(each.outputs[0].size for each in programs.values())
        chunks = np.array_split(points, min(1 + len(points) * width // MAX_CHUNK, len(points)))
        inside, shortfall = zip(*map(test_chunk, chunks), strict=True)
        return np.concatenate(inside), np.concatenate(shortfall)

    trial = problem.target.guess(TRIAL_DRAWS, rng)
    together, shortfalls = test(trial)
    sources = sources_of([each.outputs[0] for each in programs.values()])
    if not sources:
        raise EvidenceError("The region must depend on a parameter, as in p['delta'] > 0.")
    apart = [test(part)[0] for part in np.array_split(trial, TRIAL_BATCHES)]
    if not np.array_equal(together, np.concatenate(apart)):
        raise EvidenceError(
            "The region's answer for one draw depends on the other draws. Name the dimension in "
            "each reduction, as in p['mu'].mean('group')."
        )
    return Region(sources, test, shortfalls.shape[1], rounded_ties)


def _checked(answer: Any, n: int) -> np.ndarray:
    inside = np.asarray(answer)
    if inside.dtype != bool or inside.shape[:1] != (n,) or inside.size != n:
        raise EvidenceError(
            f"The region must return one True or False for each draw, but for {n} draws it gave "
            f"{inside.dtype} of shape {inside.shape}. The draws come first, so pick elements with "
            "p['mu'].sel(...) or p['mu'][:, 0], and join them with .all('dimension')."
        )
    return inside.reshape(n)
