"""Build elementwise expressions, simplifying as they are built.

The rules serve three ends: they remove work, they keep densities finite far into the
tails (log(sigmoid(x)) is x - softplus(x)), and they expose structure (log(exp(x)) is linear).
Each takes an operation's arguments, and gives None if it does not apply. `elementwise.FUNCTIONS`
says which operation it belongs to.
"""

import functools
import math
from collections.abc import Callable, Iterable

import numpy as np
from scipy import sparse

from bayesevidence import graph
from bayesevidence.graph import expr as ex
from bayesevidence.graph.expr import BOOL, Expr, Shape, broadcast, constant, reshape, take

# How many nodes back a rule looks. The limits keep building linear in the size of the graph.
FACTOR_DEPTH = 4
SUM_DEPTH = 8
MAX_DIFFERENCE_ENTRIES = 2**20  # Of the matrix that stands for a difference of running sums.
ROUNDING = 1e-15  # Constants such as sqrt(2) / sqrt(2) should cancel despite this.
MANY_ROWS = 16  # Enough to repay a search for the distinct ones.


def apply(op: str, *operands: Expr | float) -> Expr:
    """The elementwise operation `op`, with NumPy's broadcasting."""
    operation = graph.FUNCTIONS[op]
    args = [each if isinstance(each, Expr) else constant(each) for each in operands]
    shape = common_shape(args)
    if 0 in shape:
        return constant(np.zeros(shape, node(op, args).dtype))
    args = [narrowed(arg) for arg in args]
    varying = [arg for arg in args if arg.sources]
    if not varying:
        return broadcast(constant(operation.evaluate(*(arg.data for arg in args))), shape)
    gather = varying[0]
    alone = len(varying) == 1 and all(arg is gather or not arg.ndim for arg in args)
    if alone and gather.op == "take" and gather.args[0].size <= gather.size:
        # Work on the few values, then copy them out.
        inner = apply(op, *(gather.args[0] if arg is gather else arg for arg in args))
        return broadcast(take(inner, gather.data), shape)
    return broadcast(operation.simplify(*args) or node(op, args), shape)


def fold(op: str, args: Iterable[Expr]) -> Expr:
    """A binary operation over any number of arguments."""
    return functools.reduce(functools.partial(apply, op), args)


def common_shape(args: list[Expr]) -> Shape:
    shapes = {arg.shape for arg in args if arg.shape}
    return np.broadcast_shapes(*shapes) if len(shapes) > 1 else next(iter(shapes), ())


def narrowed(expr: Expr) -> Expr:
    """The least array that broadcasts to `expr`."""
    if expr.op == "broadcast":
        return expr.args[0]
    if not expr.sources and expr.ndim and expr.size and expr.bounds.low == expr.bounds.high:
        return constant(expr.data.flat[0], expr.bounds)
    return expr


def aligned(args: list[Expr]) -> list[Expr]:
    """Give the arguments that will carry batch axes the same number of axes."""
    ndim = max(arg.ndim for arg in args)
    return [ex.padded(arg, ndim) if arg.sources else arg for arg in args]


def node(op: str, args: list[Expr]) -> Expr:
    """The operation as it stands. A switch's type and bounds are those of its two branches."""
    operation = graph.FUNCTIONS[op]
    dtype = operation.dtype or np.result_type(*(arg.dtype for arg in args[-2:]))
    bounds = ex.hull(args[1:]) if op == "switch" else operation.bounds_of(args)
    return Expr(op, aligned(args), common_shape(args), dtype, bounds=bounds)


def equals(expr: Expr, value: float) -> bool:
    return not expr.sources and expr.bounds.low == expr.bounds.high == value


def alike(a: Expr, b: Expr, depth: int = SUM_DEPTH) -> bool:
    """Whether two expressions are one, or were written out twice in the same way."""
    if a is b or not depth or (a.op, a.shape, len(a.args)) != (b.op, b.shape, len(b.args)):
        return a is b
    dense = isinstance(a.data, np.ndarray) and isinstance(b.data, np.ndarray)
    same_data = np.array_equal(a.data, b.data) if dense else a.data is b.data
    return same_data and all(alike(*pair, depth - 1) for pair in zip(a.args, b.args, strict=True))


def add(a: Expr, b: Expr) -> Expr | None:
    if not a.sources:
        return b + a
    if equals(b, 1) and a.op == "erf":
        return apply("ndtr", a.args[0] * math.sqrt(2)) * 2.0
    if equals(b, 0.5) and a.op == "mul" and equals(a.args[1], 0.5):
        return (a.args[0] + 1.0) * 0.5
    return a if equals(b, 0) else None


def has_link_in_a_branch(p: Expr) -> bool:
    """Whether this chooses between probabilities, of which one would round to zero or one."""
    return p.op == "switch" and any(each.op in ("sigmoid", "ndtr") for each in p.args[1:])


def scaled_by_zeros(x: Expr) -> Expr | None:
    """A constant such as an exposure, which may be zero, if it multiplies something positive."""
    if (
        x.op == "mul"
        and x.args[0].bounds.positive
        and x.args[0].bounds.finite
        and not x.args[1].sources
    ):
        return x.args[1] if x.args[1].bounds.low >= 0 and x.args[1].bounds.finite else None
    return None


def complement(p: Expr) -> Expr | None:
    """1 - p, where that can be had without cancellation."""
    if p.op in ("sigmoid", "ndtr"):
        return apply(p.op, -p.args[0])
    if has_link_in_a_branch(p):
        return apply("switch", p.args[0], *(1.0 - each for each in p.args[1:]))
    if p.op == "exp":
        return -apply("expm1", p.args[0])
    if p.op == "neg" and p.args[0].op == "expm1":
        return apply("exp", p.args[0].args[0])
    if p.op == "div" and p.args[1].op == "add":
        part, whole = p.args
        for own, other in (whole.args, whole.args[::-1]):
            if alike(own, part):
                return other / whole
    if p.op == "call" and p.data.complement:
        return Expr("call", p.args, p.shape, data=p.data.complement)
    return None


def between(a: Expr, b: Expr) -> Expr | None:
    """A difference of running sums as the sum of what lies between, which does not cancel."""
    (running,) = a.args
    summed = ex.is_running_sum(running)
    paired = b.args == a.args and a.shape == b.shape
    if not (summed and paired) or a.size * running.size > MAX_DIFFERENCE_ENTRIES:
        return None
    place = np.arange(running.size)
    inside = (place <= a.data.reshape(-1, 1)).astype(float) - (place <= b.data.reshape(-1, 1))
    return reshape(ex.linear(sparse.csr_array(inside), running.args[0]), a.shape)


def sub(a: Expr, b: Expr) -> Expr | None:
    if a.op == b.op == "take":
        return between(a, b)
    if equals(a, 0):
        return -b
    return a if equals(b, 0) else complement(b) if equals(a, 1) else None


def zeros_outside(op: str, a: Expr, b: Expr) -> Expr | None:
    """(x c) b as (x b) c, so that a logarithm can split it even where the constant c is zero."""
    factor = scaled_by_zeros(a)
    if factor and not factor.bounds.positive and b.bounds.positive and b.bounds.finite:
        return apply(op, a.args[0], b) * factor
    return None


def mul(a: Expr, b: Expr) -> Expr | None:
    if not a.sources:
        return b * a
    if b.sources:
        return zeros_outside("mul", a, b) or zeros_outside("mul", b, a)
    if a.op == "neg":
        return a.args[0] * -b
    if a.op == "mul" and not a.args[1].sources:
        factor = a.args[1] * b
        cancels = factor.bounds.low > 1 - ROUNDING and factor.bounds.high < 1 + ROUNDING
        return a.args[0] if cancels else a.args[0] * factor
    return a if equals(b, 1) else b if equals(b, 0) else -a if equals(b, -1) else None


def div(a: Expr, b: Expr) -> Expr | None:
    if not b.sources:
        return a * (1.0 / b)
    if b.op == "add" and equals(b.args[1], 1) and b.args[0].op == "exp":
        odds = b.args[0]
        if equals(a, 1) or alike(a, odds):
            return apply("sigmoid", odds.args[0] if a.sources else -odds.args[0])
    if a.bounds.positive and b.bounds.positive and is_sum_of_exponentials(b):
        # A softmax written by hand, which would overflow.
        return apply("exp", apply("log", a) - apply("log", b))
    return zeros_outside("div", a, b)


def is_exponential(x: Expr, depth: int = FACTOR_DEPTH) -> bool:
    """Whether a factor is exp(...) of more than a variable's own transform, and so may overflow."""
    if x.op in ("mul", "div", "take", "broadcast", "concat"):
        return depth > 0 and any(is_exponential(arg, depth - 1) for arg in x.args)
    if x.op != "exp":
        return False
    exponent = x.args[0].args[0] if x.args[0].op == "take" else x.args[0]
    return exponent.op != "input"


def is_sum_of_exponentials(x: Expr, depth: int = SUM_DEPTH) -> bool:
    if x.op == "take":
        return is_sum_of_exponentials(x.args[0], depth)
    if not ((x.op == "add" or x.is_sum) and depth and all(arg.bounds.positive for arg in x.args)):
        return False
    return any(is_exponential(arg) or is_sum_of_exponentials(arg, depth - 1) for arg in x.args)


def power(a: Expr, b: Expr) -> Expr | None:
    if equals(b, 2) or equals(b, 0.5):
        return apply("square" if equals(b, 2) else "sqrt", a)
    if any(equals(b, exponent) for exponent in (-0.5, -1, -2)):
        return 1.0 / apply("pow", a, -b)
    return a if equals(b, 1) else constant(1.0) if equals(b, 0) else None


def log(x: Expr) -> Expr | None:
    if not x.args:
        return None
    a = x.args[0]
    b = x.args[-1]
    if x.op == "exp":
        return a
    if x.op == "sigmoid":
        # Both log(p) and log(1 - p) are written with the same softplus, which is computed once.
        if a.op == "neg":
            return -apply("softplus", a.args[0])
        return a - apply("softplus", a)
    if x.op == "ndtr":
        return apply("log_ndtr", a)
    if has_link_in_a_branch(x):
        return apply("switch", a, *(apply("log", each) for each in x.args[1:]))
    if scaled_by_zeros(x):
        return apply("log", a) + apply("log", b)
    if x.op == "neg" and a.op == "expm1":
        return apply("log1mexp", a.args[0])
    if x.is_sum and (a.op == "exp" or is_sum_of_exponentials(x)):
        return ex.reduce("logsumexp", apply("log", a), x.data[1])
    if x.op == "add" and a.op == "exp" and (equals(b, 1) or b.op == "exp"):
        return (
            apply("logaddexp", a.args[0], b.args[0]) if b.sources else apply("softplus", a.args[0])
        )
    if x.op == "add" and is_sum_of_exponentials(x):
        return apply("logaddexp", apply("log", a), apply("log", b))
    if x.op in ("mul", "div") and a.bounds.positive and b.bounds.positive:
        return apply("add" if x.op == "mul" else "sub", apply("log", a), apply("log", b))
    if x.op in ("sqrt", "square", "pow") and a.bounds.positive:
        return apply("log", a) * {"sqrt": 0.5, "square": 2.0}.get(x.op, b)
    if x.op == "take" and a.bounds.positive:
        return take(apply("log", a), x.data)
    if x.op == "concat" and x.bounds.positive and is_exponential(x):
        return ex.concat([apply("log", part) for part in x.args])
    return None


def log1p(x: Expr) -> Expr | None:
    if x.op == "exp":
        return apply("softplus", x.args[0])
    if x.op == "neg" and (rest := complement(x.args[0])):
        return apply("log", rest)
    return None


def log1mexp(x: Expr) -> Expr | None:
    """A log survival function from a log CDF, which has rounded to zero far into the tail."""
    a = x.args[0] if x.args else x
    if x.op == "switch":
        return apply("switch", a, *(apply("log1mexp", each) for each in x.args[1:]))
    if x.op == "check":
        return apply("switch", x.args[1], apply("log1mexp", a), 0.0)
    if x.op == "log1mexp":
        return a
    if x.op == "log_ndtr":
        return apply("log_ndtr", -a)
    if x.op == "neg" and a.op == "softplus":
        return -apply("softplus", -a.args[0])
    if x.op == "log1p":
        return apply("log", -a)
    rest = complement(a) if x.op == "log" else None
    return rest and apply("log", rest)


def log_gamma(x: Expr) -> Expr | None:
    """Of counts plus one parameter, it is computed once for each distinct count."""
    if x.op != "add" or x.args[0].size > 1 or x.args[1].sources or x.size < MANY_ROWS:
        return None
    counts, index = np.unique(x.args[1].data, return_inverse=True)
    if 2 * counts.size > x.size:
        return None
    distinct = apply("gammaln", reshape(x.args[0], ()) + constant(counts))
    return take(distinct, index.reshape(x.shape))


def greater(a: Expr, b: Expr) -> Expr | None:
    above = a.bounds.low > b.bounds.high or (a.bounds.positive and b.bounds.high <= 0)
    if a.bounds.finite and (above or equals(b, -math.inf)):
        return constant(True)
    return constant(False) if a.bounds.high <= b.bounds.low else None


def at_least(a: Expr, b: Expr) -> Expr | None:
    # Judged from the opposite comparison, which is sound only without NaN.
    defined = all(x.bounds.finite or x.bounds.low == x.bounds.high for x in (a, b))
    opposite = greater(b, a) if defined else None
    return opposite and apply("not", opposite)


def equal(a: Expr, b: Expr) -> Expr | None:
    infinite = equals(b, math.inf) or equals(b, -math.inf)
    if equals(b, 0) and (factor := scaled_by_zeros(a)):
        return apply("eq", factor, b)
    if infinite and a.op == "add" and a.args[0].bounds.finite and not a.args[1].sources:
        return apply("eq", a.args[1], b)
    apart = (infinite and a.bounds.finite) or (a.bounds.positive and equals(b, 0))
    return constant(False) if apart else None


def connective(identity: bool) -> Callable:
    def rule(a: Expr, b: Expr) -> Expr | None:
        if a.dtype == b.dtype == BOOL:
            for one, other in ((a, b), (b, a)):
                if not one.sources and not one.ndim:
                    return other if one.data == identity else one
        return None

    return rule


def switch(condition: Expr, a: Expr, b: Expr) -> Expr | None:
    return (a if condition.data else b) if not condition.sources and not condition.ndim else None


def extreme(larger: bool) -> Callable:
    def rule(a: Expr, b: Expr) -> Expr | None:
        for high, low in ((a, b), (b, a)):
            if high.bounds.low >= low.bounds.high:
                return high if larger else low
        return None

    return rule


def unequal(a: Expr, b: Expr) -> Expr | None:
    same = equal(a, b)
    return same and apply("not", same)


def not_finite(x: Expr) -> Expr | None:
    return constant(False) if x.bounds.finite else None


def sign(x: Expr) -> Expr | None:
    return constant(1.0) if x.bounds.positive else None


def chain(adjoint: Expr, partial: Expr) -> Expr | None:
    return adjoint * partial if partial.bounds.finite or equals(adjoint, 0) else None
