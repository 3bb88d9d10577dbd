"""Tell which sums are the same function, by hashing the graph behind them.

Comparing values at some points would not do, as a threshold or a saturated link can hide a
difference at all of them. So each constant is replaced by a hash of it, and each nonlinear
operation by a wave that loses nothing.
"""

import copy
import zlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from bayesevidence.graph.elementwise import FUNCTIONS
from bayesevidence.graph.expr import Expr, Shape, in_order
from bayesevidence.graph.program import kernel, unbatched

if TYPE_CHECKING:
    from bayesevidence.graph.sums import Addends

DECIMALS = 11  # To which two signatures must agree, since sums round differently.
MIXER = np.uint64(0x9E3779B97F4A7C15)


def hashed(values: np.ndarray) -> np.ndarray:
    """A number in [0, 1) for each distinct value. Zero stays zero."""
    bits = (np.array(values, float, ndmin=1) + 0.0).view(np.uint64)
    for _ in range(2):
        bits = (bits ^ (bits >> np.uint64(32))) * MIXER
    return (bits / 2.0**64).reshape(np.shape(values))


def wave(name: str, args: list[np.ndarray]) -> np.ndarray:
    """Stands for the elementwise function of this name."""
    phase = zlib.crc32(name.encode()) / 2**32
    return np.sin(phase + sum(each * np.sqrt(2 + i) for i, each in enumerate(args)))


def unrelated(shape: Shape, number: int) -> np.ndarray:
    """Hashes that agree with no others, for a node that has this number."""
    return unbatched(np.random.default_rng([number, 1]).random(shape))


def hash_of_call(node: Expr, args: list[np.ndarray], number: int) -> np.ndarray:
    """No two calls are taken to agree, nor two elements of one unless it is elementwise."""
    if node.data.is_elementwise:
        return np.broadcast_to(wave(f"call {number}", args), (*node.shape, 1, 1))
    return unrelated(node.shape, number)


def hash_of(node: Expr, args: list[np.ndarray]) -> np.ndarray:
    if node.op in FUNCTIONS:
        return wave(node.op, args)
    twin = copy.copy(node)
    if node.op == "reduce" and not node.is_sum:
        # Only a sum may move terms between its elements and stay the same.
        twin.data = "sum", node.data[1]
        return wave(node.data[0], [kernel(twin)(wave(node.data[0], args))])
    if node.op == "linear" and sparse.issparse(node.data):
        twin.data = node.data.astype(float)
        twin.data.data = hashed(twin.data.data)
    elif node.op == "linear":
        twin.data = hashed(node.data)
    return kernel(twin)(*args)


def hashes(exprs: Sequence[Expr], inputs: np.ndarray) -> dict[Expr, np.ndarray]:
    """Those of every node's elements, given one for each coordinate."""
    found: dict[Expr, np.ndarray] = {}
    for number, node in enumerate(in_order(exprs)):
        if node.op == "constant" and node.dtype.kind in "fib":
            found[node] = unbatched(hashed(node.data))
        elif node.op == "constant":
            found[node] = unrelated(node.shape if node.dtype != object else (), number)
        elif node.op == "call":
            found[node] = hash_of_call(node, [found[arg] for arg in node.args], number)
        elif node.op == "input":
            found[node] = unbatched(inputs[node.data].reshape(node.shape))
        else:
            found[node] = hash_of(node, [found[arg] for arg in node.args])
    return found


def signatures(parts: Sequence["Addends"], n_rows: int, inputs: np.ndarray) -> np.ndarray:
    """One for each row of a sum."""
    found = hashes([part.expr for part in parts], inputs)
    terms = (
        (part.rows, hashed(part.weights) * np.sin(number + found[part.expr].ravel()[part.columns]))
        for number, part in enumerate(parts)
    )
    return sum((np.bincount(*each, n_rows) for each in terms), np.zeros(n_rows))


def same_rows(parts: Sequence["Addends"], n_rows: int, inputs: np.ndarray) -> np.ndarray:
    """Labels from zero up, which agree for rows that are the same at every row of `inputs`."""
    found = np.transpose([signatures(parts, n_rows, each) for each in inputs])
    return np.unique(found.round(DECIMALS), axis=0, return_inverse=True)[1].ravel()


def repeats(expr: Expr, most: float) -> tuple[np.ndarray, np.ndarray] | None:
    """One place for each distinct element, and which each is, if there are at `most` so many."""
    dim = max(node.data.stop for node in in_order([expr]) if node.op == "input")
    keys = np.zeros(expr.size, complex)
    for unit, inputs in zip((1, 1j), np.random.default_rng(0).random((2, dim)), strict=True):
        found = hashes([expr], inputs)
        own = np.broadcast_to(found[expr], (*expr.shape, 1, 1)).ravel().round(DECIMALS)
        if np.count_nonzero(np.diff(np.sort(own))) > most:
            return None
        keys += unit * own
    return np.unique(keys, return_index=True, return_inverse=True)[1:]
