"""Evaluate expressions at many points at once.

Every array has two batch axes. One runs over points. The other runs over alternative values of a
few *varied* coordinates at each point, such as quadrature nodes; whatever does not depend on those
is computed once per point.

Callers and opaque operations see the batch axes first. In between they come last, so that NumPy's
innermost loop is long whatever the model's shapes, and a gather copies whole rows.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from scipy import sparse

from bayesevidence.budget import spend
from bayesevidence.graph.elementwise import FUNCTIONS
from bayesevidence.graph.expr import REDUCERS, Expr, Shape, in_order, is_run

Kernel = Callable[..., np.ndarray]
CHUNK = 100_000  # Elements in the largest intermediate array, so that it stays in the cache.
STEP_WORK = 2500  # Rough nanoseconds to call NumPy once.
# Rough nanoseconds for each entry of a matrix product, and for each element of a log-sum-exp.
DENSE_WORK = 0.2
SPARSE_WORK = 2
LOGSUMEXP_WORK = 12
BATCHED = 0.5  # The share of those costs that is left in a batch that fits the cache.
# A long program, or a large constant matrix, costs as much for one point as for many, so its chunks
# are larger.
CHUNK_PER_STEP = 600
OVERHEAD_RATIO = 10  # Of the work on a chunk to that of calling the steps.
MAX_CHUNK = 10 * CHUNK
# NumPy broadcasts slowly along so short a batch, so with arrays this wide it is taken one by one.
SHORT_BATCH = 6
WIDE = 4000
SHORT_PRODUCT = 4  # Terms in each entry of a matrix product that is quicker without BLAS.
SMALL_ARRAY = 64  # Constants and indices up to this size are compared by value.

# glibc hands freed memory back to the system beyond twice the largest block, of under 32 MB, that
# it has freed. Without this one, each chunk is paged in anew, which can double the time.
np.empty(31 * 2**20, np.uint8)


def batch_last(x: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(x.transpose(*range(2, x.ndim), 0, 1))


def batch_first(x: np.ndarray) -> np.ndarray:
    return x.transpose(-2, -1, *range(x.ndim - 2))


def unbatched(x: np.ndarray) -> np.ndarray:
    """One array, in the form that kernels take. Only opaque operations read sparse ones."""
    return x if sparse.issparse(x) else x[..., None, None]


def taker(index: np.ndarray, shape: Shape) -> Kernel:
    """Takes these elements of the flattened array, without a copy if they are consecutive."""
    if is_run(index):
        span = slice(int(index.flat[0]), int(index.flat[-1]) + 1)
        return lambda x: x.reshape(-1, *x.shape[-2:])[span].reshape(shape + x.shape[-2:])
    index = index.reshape(shape)
    return lambda x: x.reshape(-1, *x.shape[-2:]).take(index, 0, mode="wrap")


def kernel(expr: Expr) -> Kernel:
    """The NumPy function that computes a node from its arguments, with the batch axes last."""
    op = expr.op
    shape = expr.shape
    data = expr.data
    if op in FUNCTIONS:
        return FUNCTIONS[op].evaluate
    if op == "take":
        return taker(data, shape)
    if op == "broadcast":
        return lambda x: np.broadcast_to(x, shape + x.shape[-2:])
    if op == "reduce":
        return lambda x: REDUCERS[data[0]](x, data[1])
    if op == "linear":
        return lambda x: (data @ x.reshape(len(x), -1)).reshape(shape + x.shape[-2:])
    if op == "concat":
        return concatenate
    if op == "matmul" and expr.args[0].shape[-1] <= SHORT_PRODUCT:
        return lambda a, b: np.einsum("...ikpv,...kjpv->...ijpv", a, b)
    if op == "matmul":
        return lambda *pair: batch_last(np.matmul(*(batch_first(x).copy() for x in pair)))

    return opaque(expr)


def opaque(call: Expr) -> Kernel:
    """An elementwise function takes arrays in any order of memory, but compiled code may not."""
    order: Literal["K", "C"] = "K" if call.data.is_elementwise else "C"

    def run(*values: np.ndarray) -> np.ndarray:
        given = (
            np.asarray(batch_first(value), order=order) if arg.sources else arg.data
            for arg, value in zip(call.args, values, strict=True)
        )
        return batch_last(call.data.run(*given))

    return run


def concatenate(*parts: np.ndarray) -> np.ndarray:
    batch = np.broadcast_shapes(*{part.shape[1:] for part in parts})
    joined = np.empty((sum(map(len, parts)), *batch), np.result_type(*{x.dtype for x in parts}))
    start = 0
    for part in parts:
        joined[start : start + len(part)] = part
        start += len(part)
    return joined


def work(expr: Expr) -> float:
    """Rough nanoseconds to compute a node at one point."""
    return expr.data.work if expr.op == "call" else BATCHED * plain_work(expr)


def plain_work(expr: Expr) -> float:
    if expr.op == "linear":
        per_entry = SPARSE_WORK if sparse.issparse(expr.data) else DENSE_WORK
        return expr.data.size * per_entry + expr.size
    if expr.op == "reduce":
        return expr.args[0].size * (LOGSUMEXP_WORK if expr.data[0] == "logsumexp" else 1)
    if expr.op == "matmul":
        return expr.size * (2 + DENSE_WORK * expr.args[0].shape[-1])
    return expr.size * (FUNCTIONS[expr.op].work if expr.op in FUNCTIONS else 1)


def spreads(expr: Expr) -> bool:
    return expr.op == "take" and expr.args[0].ndim == 1 and expr.size > expr.args[0].size > 0


def spends_itself(expr: Expr) -> bool:
    return expr.op == "call" and expr.data.spends


class Program:
    """Computes the outputs in chunks that keep memory bounded.

    Parameters
    ----------
    outputs
        What to compute.
    varied
        Coordinates that take several values at each point.
    """

    def __init__(self, outputs: Sequence[Expr], varied: np.ndarray | None = None) -> None:
        self.outputs = outputs
        # A result that repeats a few values is spread out once the batch axes are first again.
        self._spreads = [x.data if spreads(x) else None for x in outputs]
        self._computed = outputs = [x.args[0] if spreads(x) else x for x in outputs]
        order = in_order(outputs)
        # The first two slots are for the points and the values, which the inputs' steps read.
        self._slots: list[Any] = [None, None]
        self._steps: list[tuple[Kernel, tuple[int, ...], int, list[int]]] = []
        varied = np.zeros(0, int) if varied is None else varied
        varied_sources = 0
        slot_of: dict[Expr, int] = {}
        known: dict[Any, int] = {}
        computed = []
        for expr in order:
            args = tuple(slot_of[arg] for arg in expr.args)
            key = identity(expr, args)
            if key not in known:
                slot = known[key] = len(self._slots)
                self._slots.append(unbatched(expr.data) if expr.op == "constant" else None)
                if expr.op == "input":
                    inside = np.flatnonzero((varied >= expr.data.start) & (varied < expr.data.stop))
                    varied_sources |= expr.sources if inside.size else 0
                    self._steps.append((reader(expr, varied[inside], inside), (0, 1), slot, []))
                elif expr.op != "constant":
                    self._steps.append((kernel(expr), args, slot, []))
                    computed.append(expr)
            slot_of[expr] = known[key]
        self._results = [slot_of[output] for output in outputs]
        last_use = {arg: spent for _, args, _, spent in self._steps for arg in args}
        for slot, spent in last_use.items():
            if slot not in self._results:
                spent.append(slot)

        inner = [expr for expr in computed if expr.sources & varied_sources]
        copying = varied.size + sum(index.size for index in self._spreads if index is not None)
        self.work_per_value = sum(map(work, inner)) + copying
        self.work = sum(map(work, computed)) + copying + 10
        self.work_per_call = STEP_WORK * len(self._steps)
        self._spent_per_point = self.work - sum(map(work, filter(spends_itself, computed)))
        self._spent_per_value = self.work_per_value - sum(map(work, filter(spends_itself, inner)))
        self._widest = max((expr.size for expr in computed), default=1)
        self._widest_varied = max((expr.size for expr in inner), default=1)
        heavy = max((expr.data.size for expr in computed if expr.op == "linear"), default=0)
        n_points = OVERHEAD_RATIO * self.work_per_call / self.work
        long = min(max(heavy // 4, int(n_points * self._widest)), MAX_CHUNK)
        self._chunk = max(CHUNK, CHUNK_PER_STEP * len(computed), long)

    def __call__(self, points: np.ndarray, values: np.ndarray | None = None) -> list[np.ndarray]:
        """Each output, shaped (point, ...), or (point, value, ...) when given `values`."""
        n_points = len(points)
        n_values = 1 if values is None else values.shape[1]
        results = [np.empty((n_points, n_values, *out.shape), out.dtype) for out in self._computed]
        value_step = max(1, min(n_values, self._chunk // self._widest_varied))
        point_step = max(1, self._chunk // max(self._widest, self._widest_varied * n_values))
        if self._widest > WIDE and min(point_step, n_points) < SHORT_BATCH:
            point_step = 1
        if self._widest_varied > WIDE and max(point_step, value_step) < SHORT_BATCH:
            value_step = 1
        with np.errstate(all="ignore"):
            for row in range(0, n_points, point_step):
                rows = slice(row, row + point_step)
                for column in range(0, n_values, value_step):
                    block = (rows, slice(column, column + value_step))
                    found = self._run(points[rows, None], None if values is None else values[block])
                    for result, own in zip(results, found, strict=True):
                        result[block] = own
        results = [
            x if index is None else x.take(index, -1, mode="wrap")
            for x, index in zip(results, self._spreads, strict=True)
        ]
        return results if values is not None else [result[:, 0] for result in results]

    def _run(self, points: np.ndarray, values: np.ndarray | None) -> list[np.ndarray]:
        n_values = 0 if values is None else values.shape[1] - 1
        per_point = self._spent_per_point + n_values * self._spent_per_value
        spend(self.work_per_call + len(points) * per_point)
        # The longer batch axis goes innermost.
        order = (0, 1) if values is None or n_values >= len(points) else (1, 0)
        slots = self._slots.copy()
        slots[:2] = (None if x is None else x.transpose(2, *order) for x in (points, values))
        for function, args, slot, spent in self._steps:
            slots[slot] = function(*[slots[arg] for arg in args])
            for arg in spent:
                slots[arg] = None
        return [batch_first(slots[each]).swapaxes(0, order[0]) for each in self._results]


def evaluate(expr: Expr, points: np.ndarray) -> np.ndarray:
    """One expression's value at each point."""
    return Program([expr])(points)[0]


def identity(expr: Expr, args: tuple[int, ...]) -> Any:
    """A key for common subexpression elimination: equal for nodes that compute the same thing."""
    if (
        expr.op in ("constant", "take")
        and expr.size <= SMALL_ARRAY
        and not sparse.issparse(expr.data)
    ):
        return expr.op, args, expr.shape, expr.dtype, expr.data.tobytes()
    return expr.op, args, expr.shape, expr.data if expr.op == "reduce" else id(expr.data)


def reader(expr: Expr, coordinates: np.ndarray, columns: np.ndarray) -> Kernel:
    """Reads an input from the points, with `columns` of the values at its varied coordinates."""
    span = expr.data
    shape = expr.shape
    if not coordinates.size:
        return lambda points, values: points[span].copy().reshape(shape + points.shape[1:])
    if coordinates.size == expr.size:
        take = taker(columns[np.argsort(coordinates)], shape)
        return lambda points, values: np.ascontiguousarray(take(values))

    def read(points: np.ndarray, values: np.ndarray) -> np.ndarray:
        mixed = np.empty((expr.size, *values.shape[1:]))
        mixed[:] = points[span]
        mixed[coordinates - span.start] = values[columns]
        return mixed.reshape(shape + values.shape[1:])

    return read
