"""Write a small expression as straight-line code on scalars, which Numba compiles at once."""

import numpy as np
from scipy import sparse

from bayesevidence.graph.expr import Expr, in_order
from bayesevidence.graph.program import kernel, unbatched

MAX_LINES = 3000
UNARY = "abs exp expm1 log log1p sqrt sign sin cos tan sinh cosh tanh arctan floor ceil"
TEMPLATES = {name: f"np.{name}({{}})" for name in UNARY.split()} | {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "div": "{} / {}",
    "pow": "{} ** {}",
    "neg": "-{}",
    "square": "{} ** 2",
    "sigmoid": "1 / (1 + np.exp(-{}))",
    "softplus": "np.logaddexp(0.0, {})",
    "logaddexp": "np.logaddexp({}, {})",
    "maximum": "np.maximum({}, {})",
    "minimum": "np.minimum({}, {})",
    "gt": "{} > {}",
    "ge": "{} >= {}",
    "eq": "{} == {}",
    "ne": "{} != {}",
    "and": "{} & {}",
    "or": "{} | {}",
    "switch": "{1} if {0} else {2}",
    "to_float": "1.0 * {}",
}
JOINERS = {"sum": " + ", "prod": " * "}


def literal(value: object) -> str:
    return f"({value})".replace("inf", "np.inf").replace("nan", "np.nan")


def formulas(node: Expr, args: list[np.ndarray]) -> list[str] | None:
    """One for each element, from the names of the arguments' elements."""
    name = node.data.name if node.op == "call" and node.data.core else node.op
    if name in TEMPLATES:
        elements = (np.broadcast_to(each, node.shape).flat for each in args)
        return list(map(TEMPLATES[name].format, *elements))
    if name == "reduce" and node.data[0] in JOINERS:
        axes = node.data[1]
        rows = np.moveaxis(args[0], axes, range(-len(axes), 0)).reshape(node.size, -1)
        return list(map(JOINERS[node.data[0]].join, rows))
    if name == "linear":
        rows = node.data.toarray() if sparse.issparse(node.data) else node.data
        products = (zip(row[row != 0], args[0].ravel()[row != 0], strict=True) for row in rows)
        return [" + ".join(f"{literal(a)} * {x}" for a, x in each) or "0.0" for each in products]
    if name == "matmul" and node.ndim == 2:
        pairs = (zip(row, column, strict=True) for row in args[0] for column in args[1].T)
        return [" + ".join(f"{a} * {b}" for a, b in each) for each in pairs]
    return None


def scalar_source(name: str, output: Expr) -> str | None:
    """A function of a point `x` that writes to `out`; None if some operation has no scalar form."""
    order = in_order([output])
    if sum(node.size for node in order) > MAX_LINES:
        return None
    lines: list[str] = []
    names: dict[Expr, np.ndarray] = {}
    for node in order:
        args = [names[arg] for arg in node.args]
        if node.op == "constant":
            own = list(map(literal, node.data.flat))
        elif node.op == "input":
            own = [f"x[{i}]" for i in range(node.data.start, node.data.stop)]
        elif node.op in ("take", "broadcast", "concat"):
            own = list(kernel(node)(*map(unbatched, args)).flat)
        elif (found := formulas(node, args)) is None:
            return None
        else:
            own = [f"v{len(lines) + i}" for i in range(node.size)]
            lines += map("{} = {}".format, own, found)
        names[node] = np.array(own, object).reshape(node.shape)
    lines += [f"out[{i}] = {each}" for i, each in enumerate(names[output].flat)]
    return "\n    ".join([f"def {name}(x, out):", *lines])
