"""Rewrite a walk that is written as a running sum of steps z, in terms of its positions w.

With z = diff(w), whose Jacobian is one, cumsum(s z + c) = s w + cumsum(c). Each row then reads one
position in place of all the steps before it.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from bayesevidence.elimination.base import Reduced
from bayesevidence.graph import Expr, apply
from bayesevidence.graph import expr as ex
from bayesevidence.target import Target


def summed(node: Expr, x: Expr) -> Expr | None:
    """cumsum(node), where x now holds its own running sum. None if that would not be simple."""
    if node is x:
        return x
    if not node.sources:
        return ex.constant(np.cumsum(node.data))
    if node.size == 1 or node.op == "broadcast":
        return None if node.sources & x.sources else node * ex.constant(1.0 + np.arange(node.size))
    if node.op in ("add", "sub"):
        first, second = (summed(ex.broadcast(each, node.shape), x) for each in node.args)
        return first and second and apply(node.op, first, second)
    if node.op == "mul":
        steps, scale = sorted(node.args, key=lambda each: -each.size)
        inner = summed(steps, x) if scale.size == 1 and not scale.sources & x.sources else None
        return inner and inner * scale
    if node.op == "concat":
        parts: list[Expr] = []
        for part in (summed(each, x) for each in node.args):
            if part is None:
                return None
            parts.append(
                part + ex.take(parts[-1], np.array([parts[-1].size - 1])) if parts else part
            )
        return ex.concat(parts)
    return None


def in_positions(target: Target, x: Expr) -> Target | None:
    """The target with a vector's coordinates standing for its running sum, if it has one."""
    exprs = [term.expr for term in target.terms]
    running = (
        node for node in ex.in_order(exprs) if node.sources & x.sources and ex.is_running_sum(node)
    )
    sums = {node: found for node in running if (found := summed(node.args[0], x))}
    if not sums:
        return None
    steps = ex.linear(
        sparse.csr_array(sparse.eye_array(x.size) - sparse.eye_array(x.size, k=-1)), x
    )
    exprs = ex.rewritten(exprs, lambda old, new: steps if old is x else sums.get(old, new))
    terms = [replace(term, expr=expr) for term, expr in zip(target.terms, exprs, strict=True)]

    def guess(n: int, rng: np.random.Generator) -> np.ndarray:
        points = target.guess(n, rng)
        points[:, x.data] = points[:, x.data].cumsum(1)
        return points

    return replace(Reduced.of(target, terms), guess=guess)
