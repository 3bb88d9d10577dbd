"""Whether a prior can be given invalid parameters by its parents, and so fall short of mass."""

from dataclasses import replace

import numpy as np

from bayesevidence.budget import SECOND
from bayesevidence.graph import Expr, Program, apply, sources_of
from bayesevidence.graph.algebra import fold
from bayesevidence.graph.expr import called, constant, in_order, is_matrix_algebra, reduce
from bayesevidence.graph.selection import substituted
from bayesevidence.models.audit import childless
from bayesevidence.models.reading import Reading
from bayesevidence.numerics import linalg
from bayesevidence.target import Variable

N_DRAWS = (16, 4000)  # The fewest and the most, within the work and the values that follow.
WORK = SECOND / 100
MAX_DRAWN = 2**20
FARTHEST = 15  # On a transformed scale. Beyond it, rounding breaks conditions that hold exactly.
PARTIAL = ("log", "log1p", "sqrt", "pow")  # Like many special functions, these can give NaN.
ROUNDING = 1e-7  # Of each diagonal entry of a matrix.


def is_nearly_definite(matrices: np.ndarray) -> np.ndarray:
    """One or zero for each. A kernel that is only singular to rounding is not the prior's fault."""
    factors = linalg.cholesky(matrices * (1 + ROUNDING * np.eye(matrices.shape[-1])))
    has_overflowed = ~np.isfinite(matrices).all((-2, -1))
    return (np.isfinite(factors[..., 0, 0]) | has_overflowed).astype(float)


def has_no_nan(x: Expr) -> Expr:
    return reduce("all", apply("eq", x, x), tuple(range(x.ndim)))


def is_a_number(variable: Variable, start: np.ndarray) -> list[Expr]:
    """That no step from its parents makes its density NaN, if any could."""
    nodes = in_order([variable.log_prior])
    steps = (x for x in nodes if x.op in PARTIAL or (x.op == "call" and x.data.is_elementwise))
    own = variable.input
    risky = [x for x in steps if not (x.bounds.finite or x.sources & own.sources)]
    if not risky:
        return []
    # A NaN is harmless in a branch that is not taken, as in a truncated normal's constant.
    value = constant(start[variable.coordinates].reshape(own.shape).astype(own.dtype))
    (density,) = substituted([variable.log_prior], {own: value})
    return [apply("or", fold("and", list(map(has_no_nan, risky))), has_no_nan(density))]


def with_nan_ruled_out(variable: Variable, start: np.ndarray) -> Variable:
    """A sampler rejects such parameters, as it does invalid ones."""
    if not (condition := is_a_number(variable, start)):
        return variable
    return replace(variable, log_prior=apply("check", variable.log_prior, *condition))


def conditions_of(variable: Variable, start: np.ndarray) -> list[Expr]:
    """That its parameters pass PyMC's checks, are numbers, and have any factor that is taken."""
    nodes = [each for each in in_order([variable.log_prior]) if each.sources]
    checks = [each.args[1] for each in nodes if each.op == "check"] + is_a_number(variable, start)
    # Rounding alone can fail a check on the result of matrix algebra.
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
    conditions = conditions_of(variable, reading.start)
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
