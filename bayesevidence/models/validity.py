"""Whether a prior can be given invalid parameters by its parents, and so fall short of mass."""

import numpy as np

from bayesevidence.budget import SECOND
from bayesevidence.graph import Expr, Program, sources_of
from bayesevidence.graph.expr import called, in_order
from bayesevidence.models.audit import childless
from bayesevidence.models.reading import Reading
from bayesevidence.numerics import linalg
from bayesevidence.target import Variable

N_DRAWS = (16, 4000)  # The fewest and the most, within the work and the values that follow.
WORK = SECOND / 100
MAX_DRAWN = 2**20
FARTHEST = 15  # On a transformed scale. Beyond it, rounding breaks conditions that hold exactly.
ROUNDING = 1e-7  # Of a matrix's largest entry.


def is_nearly_definite(matrices: np.ndarray) -> np.ndarray:
    """One or zero for each. A kernel that is only singular to rounding is not the prior's fault."""
    sizes = np.abs(matrices).max((-2, -1), keepdims=True)
    factors = linalg.cholesky(matrices + ROUNDING * sizes * np.eye(matrices.shape[-1]))
    return (np.isfinite(factors[..., 0, 0]) | ~np.isfinite(sizes[..., 0, 0])).astype(float)


def is_matrix_algebra(node: Expr) -> bool:
    """Rounding alone can make a condition on its result fail."""
    return node.op == "call" and max(node.data.core or [0]) > 1


def conditions_of(log_prior: Expr) -> list[Expr]:
    """The checks on its parameters, and that each matrix which it factorises has a factor."""
    nodes = [each for each in in_order([log_prior]) if each.sources]
    checks = (each.args[1] for each in nodes if each.op == "check")
    plain = [x for x in checks if x.sources and not any(map(is_matrix_algebra, in_order([x])))]
    factors = (each for each in nodes if each.op == "call" and each.data.name == "cholesky")
    return plain + [called(is_nearly_definite, x.args, x.shape[:-2], x.data.work) for x in factors]


def is_imputed(variable: Variable, reading: Reading) -> bool:
    """PyMC names the two parts of a variable with missing values so."""
    twin = variable.name.removesuffix("_unobserved") + "_observed"
    return variable.name.endswith("_unobserved") and any(
        each.name == twin for each in reading.target.observations
    )


def can_be_invalid(variable: Variable, reading: Reading) -> bool:
    """At draws of the parents. Missing and predicted values belong with the likelihood."""
    target = reading.target
    conditions = conditions_of(variable.log_prior)
    if not conditions or variable.name in childless(target) or is_imputed(variable, reading):
        return False
    parents = [each for each in target.variables if each.input.sources & sources_of(conditions)]
    coordinates = np.concatenate([each.coordinates for each in parents])
    program = Program(conditions, coordinates)
    n = int(np.clip(min(WORK / program.work, MAX_DRAWN / coordinates.size), *N_DRAWS))
    draws = reading.guess_some(coordinates, n)
    is_transformed = np.concatenate([[bool(x.transform)] * x.input.size for x in parents])
    start = reading.start[coordinates]
    draws = np.where(is_transformed, draws.clip(start - FARTHEST, start + FARTHEST), draws)
    return not all(valid.all() for valid in program(reading.start[None], draws[None]))
