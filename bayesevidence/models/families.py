"""What is known about PyMC's distributions and transforms."""

import inspect
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions import transforms
from pytensor.tensor.random.op import RandomVariable
from scipy import sparse, special

from bayesevidence.models.compat import (
    MENDED,
    VERSION,
    Symbol,
    ancestors,
    class_of,
    classes,
    made_by,
    transform_by_default,
)
from bayesevidence.models.polar import PolarRows, SinhRows
from bayesevidence.models.translate import RandomGraphError, Translator

# Densities that have mass one under their default transform, whatever their parameters.
NORMALISED = {
    *("Bernoulli", "BetaBinomial", "Binomial", "Categorical", "DirichletMultinomial", "Poisson"),
    *("DiscreteUniform", "DiscreteWeibull", "Geometric", "HyperGeometric", "NegativeBinomial"),
    *("AsymmetricLaplace", "Beta", "Cauchy", "ExGaussian", "Exponential", "Gamma", "Gumbel"),
    *("HalfCauchy", "HalfNormal", "HalfStudentT", "Interpolated", "InverseGamma", "Kumaraswamy"),
    *("Laplace", "LogNormal", "Logistic", "LogitNormal", "Moyal", "Normal", "Pareto", "Rice"),
    *("SkewNormal", "SkewStudentT", "StudentT", "Triangular", "TruncatedNormal", "Uniform"),
    *("VonMises", "Wald", "Weibull", "Dirichlet", "KroneckerNormal", "MatrixNormal", "Multinomial"),
    *("MvNormal", "MvStudentT", "PrecisionMvNormal", "StickBreakingWeights", "ZeroSumNormal"),
    *("AR", "EulerMaruyama", "GARCH11", "RandomWalk", "Mixture", "PartialObserved", "Truncated"),
}
LKJ = {"LKJCorr", "LKJCholeskyCov"}
# Before 6.4 the LKJ constant was inverted, and Wishart had no transform.
if MENDED:
    NORMALISED |= {*LKJ, "Wishart"}
IMPROPER = {"Flat", "HalfFlat"}
# Forward draws are missing, or do not follow the density's own term.
NOT_SIMULATED = IMPROPER | {"ICAR", "CustomDist", "CAR"}
# Their elements obey a constraint, which PyMC's imputation of some of them ignores.
CONSTRAINED = {"Dirichlet", "StickBreakingWeights", "ZeroSumNormal", "Wishart", *LKJ}
POINT_MASSES = {"Censored", "DiracDelta", "Hurdle"}
ROUNDINGS = {"Floor", "Ceil", "RoundHalfToEven", "RoundHalfAwayFromZero"}
COUNTS = {
    "Poisson",
    "NegativeBinomial",
    "Geometric",
    "DiscreteWeibull",
    "HyperGeometric",
    "Multinomial",
}


# PyMC's distribution classes, by the type of operation that each makes.
DISTRIBUTIONS = {
    each.rv_type: each
    for each in (getattr(pm, name) for name in pm.distributions.__all__)
    if getattr(each, "rv_type", None)
}


def unwrapped(rv: Symbol) -> Symbol:
    """The random variable behind `total_size`, or behind a reordering of named dimensions."""
    while class_of(rv.owner.op) in ("MinibatchRandomVariable", "Transpose"):
        rv = rv.owner.inputs[0]
    return rv


def family(rv: Symbol) -> str:
    """The distribution's name in PyMC. One defined elsewhere is never mistaken for PyMC's own."""
    return name_of(unwrapped(rv).owner.op) if is_random(unwrapped(rv)) else "CustomDist"


def name_of(op: Any) -> str:
    op = getattr(op, "core_op", op)
    if type(op) in DISTRIBUTIONS:
        return DISTRIBUTIONS[type(op)].__name__
    # PyMC 6.5 writes this one as a custom distribution, with no transform.
    if type(op).__name__ == "LogitNormal" and any(
        made_by(x) == "Sigmoid" for x in op.inner_outputs
    ):
        return "LogitNormal"
    name = class_of(op).strip("_").removesuffix("RV").removeprefix("Dim")
    return name if name and not name.startswith("Custom") else "CustomDist"


def before_truncation(rv: Symbol) -> Any:
    """The operation that draws the variable, or the distribution that it truncates."""
    op = unwrapped(rv).owner.op
    return getattr(op, "base_rv_op", op)


def parts_of(rv: Symbol, model: pm.Model) -> set[str]:
    """The families of a variable and of all that it is built from."""
    parts = [rv, *components(rv, model)]
    return {*map(family, parts), *map(name_of, map(before_truncation, parts))}


def is_random(var: Symbol) -> bool:
    if var.owner is None or not hasattr(var.type, "dtype"):
        return False
    op = var.owner.op
    with_dimensions = {"XRV", "DimSymbolicRandomVariable"}.intersection(classes(op))
    return isinstance(op, RandomVariable | pm.SymbolicRandomVariable) or bool(with_dimensions)


def components(rv: Symbol, model: pm.Model) -> list[Symbol]:
    """The unnamed distributions that a variable is built from, such as a mixture's."""
    named = set(model.basic_RVs)
    return [
        var
        for var in ancestors(unwrapped(rv).owner.inputs, blockers=named)
        if is_random(var) and var not in named
    ]


def is_discrete(rv: Symbol) -> bool:
    """Truncation and censoring can give a discrete distribution a floating-point type."""
    if is_discrete_type(rv):
        return True
    node = unwrapped(rv).owner
    name = family(rv)
    if name == "Truncated":
        return str(getattr(node.op.base_rv_op, "dtype", "")).startswith("int")
    if name in ("Censored", "PartialObserved"):
        return is_discrete(node.inputs[0]) and (name != "Censored" or has_whole_bounds(rv))
    if name == "Mixture":
        return all(map(is_discrete, node.inputs[2:]))
    return False


def bounds(rv: Symbol) -> list[Symbol]:
    """The lower and upper bound of a censored or truncated distribution."""
    node = unwrapped(rv).owner
    return [each for each in node.inputs if hasattr(each.type, "dtype")][-2:]


def has_whole_bounds(rv: Symbol, translate: Translator | None = None) -> bool:
    """Whether the bounds of a censored or truncated distribution are whole or infinite."""
    translate = translate or Translator({})
    for bound in bounds(rv):
        if not is_discrete_type(bound):
            try:
                ends = translate(bound)
            except RandomGraphError:
                return False
            if ends.sources or (ends.data != np.round(ends.data)).any():
                return False
    return True


def is_discrete_type(var: Symbol) -> bool:
    return np.dtype(var.type.dtype).kind in "iub"


def has_fractional_bounds(rv: Symbol, translate: Translator) -> bool:
    """Whether this is a count truncated between whole numbers, which PyMC scales wrongly."""
    return family(rv) == "Truncated" and is_discrete(rv) and not has_whole_bounds(rv, translate)


def is_plain(rv: Symbol, model: pm.Model) -> bool:
    """Whether PyMC has a formula for this distribution, which is built from no other."""
    # An Interpolated's formula needs its table folded into a constant first.
    is_known = type(rv.owner.op) in DISTRIBUTIONS and family(rv) != "Interpolated"
    return is_known and not is_derived(rv) and not components(rv, model)


def is_derived(rv: Symbol) -> bool:
    """Whether PyMC derives the density from a graph of other distributions."""
    return getattr(before_truncation(rv), "inline_logprob", False) or not is_random(unwrapped(rv))


def is_rounded(rv: Symbol) -> bool:
    """Whether it rounds another distribution's draws, and yet has a floating-point type."""
    outputs = getattr(before_truncation(rv), "inner_outputs", []) if is_derived(rv) else []
    return not is_discrete(rv) and any(
        made_by(var) in ROUNDINGS and any(map(is_random, ancestors([var])))
        for var in ancestors(outputs)
    )


def may_be_unnormalised(rv: Symbol, model: pm.Model, translate: Translator) -> bool:
    """Whether any part of the density is the user's own formula, or one that is scaled wrongly."""
    return any(
        has_fractional_bounds(part, translate)
        or (name_of(before_truncation(part)) == "CustomDist" and not is_derived(part))
        for part in (rv, *components(rv, model))
    )


def default_transform(rv: Symbol) -> Any:
    if family(rv) == "LogitNormal":
        return transforms.logodds
    return None if is_discrete(rv) else transform_by_default(rv.owner.op, rv)


def working_transform(rv: Symbol, model: pm.Model) -> Any:
    """The transform to integrate under, which covers the same values as the model's own."""
    if is_discrete(rv):
        return None
    transform = model.rvs_to_transforms[rv] or default_transform(rv)
    if isinstance(transform, transforms.CholeskyCovPacked) and family(rv) == "LKJCholeskyCov":
        return PolarRows(int(Translator({})(parameters(rv)[0]).data.item()))
    if getattr(transform, "name", "") == "cholesky_corr":
        return SinhRows(transform)
    # PyMC's circular transform repeats the density along the whole line.
    return (
        transforms.Interval(-np.pi, np.pi)
        if isinstance(transform, transforms.CircularTransform)
        else transform
    )


def keeps_whole_support(rv: Symbol, model: pm.Model) -> bool:
    """Whether the variable's transform is its default one, and so cuts nothing away."""
    chosen = model.rvs_to_transforms[rv]
    default = default_transform(rv)
    if chosen is None or chosen is default or is_discrete(rv):
        return True
    if core := getattr(unwrapped(rv).owner.op, "core_op", None):
        # With named dimensions a transform is of another class, under the same name.
        return "interval" != chosen.name == getattr(transform_by_default(core, rv), "name", None)

    def settings(transform: Any) -> dict[str, Any]:
        return {
            key: getattr(value, "__code__", None) or str(value)
            for key, value in vars(transform).items()
        }

    return type(chosen) is type(default) and settings(chosen) == settings(default)


def parameters(rv: Symbol) -> list[Symbol]:
    node = unwrapped(rv).owner
    listed = hasattr(node.op, "dist_params") and getattr(node.op, "extended_signature", True)
    return list(node.op.dist_params(node)) if listed else []


def lkj_log_mass(rv: Symbol, translate: Translator) -> float | None:
    """The log mass of the installed PyMC's LKJ density, where that is known."""
    if MENDED:
        return 0.0
    n, eta = map(translate, parameters(rv)[:2])
    if eta.sources or eta.size > 1 or (family(rv) == "LKJCorr" and VERSION >= (6, 0)):
        return None
    # PyMC multiplies by the kernel's integral (Lewandowski et al. 2009) instead of dividing.
    k = np.arange(1, int(n.data.item()))
    integral = (k * special.betaln(0.5, eta.data.item() + (k - 1) / 2)).sum()
    return float(2 * integral * np.prod(translate(rv).shape[:-1]))


def support(rv: Symbol, translate: Translator) -> tuple[float, float] | None:
    """Bounds on a discrete variable's values."""
    if not is_discrete(rv):
        return None
    name = family(rv)
    given = map(translate, parameters(rv))
    if name in ("Bernoulli", "Categorical"):
        return 0, 1 if name == "Bernoulli" else next(given).shape[-1] - 1
    if name in ("Binomial", "BetaBinomial", "Multinomial"):
        return 0, next(given).bounds.high
    if name == "DiscreteUniform":
        return next(given).bounds.low, next(given).bounds.high
    if name in ("Truncated", "Censored"):
        lower, upper = (translate(each).bounds for each in bounds(rv))
        return np.floor(lower.low), np.ceil(upper.high)
    return 0 if name in COUNTS else -np.inf, np.inf


def describe(rv: Symbol, translate: Translator, names: dict[int, str]) -> str:
    """The prior as text. `names` gives the variable for each of an expression's source bits."""

    def text(parameter: Symbol) -> str:
        if is_random(parameter) and parameter not in translate.known:
            return describe(parameter, translate, names)
        expr = translate(parameter)
        if expr.sources:
            parents = [name for bit, name in names.items() if expr.sources & bit]
            return parameter.name or f"f({', '.join(parents)})"
        if sparse.issparse(expr.data):
            return f"a sparse matrix of shape {expr.shape}"
        if expr.bounds.low == expr.bounds.high:
            return f"{expr.bounds.low:.6g}"
        return np.array2string(
            expr.data.squeeze(), threshold=8, separator=", ", formatter={"all": "{:.6g}".format}
        ).replace("\n", "")

    known: Any = DISTRIBUTIONS.get(type(rv.owner.op))
    values = [text(each) for each in parameters(rv)]
    # The density's own argument names tell a rate from a scale.
    labels = list(inspect.signature(known.logp).parameters)[1:] if hasattr(known, "logp") else []
    if len(labels) == len(values):
        values = [f"{label}={value}" for label, value in zip(labels, values, strict=True)]
    return f"{family(rv)}({', '.join(values)})"
