"""What is known about PyMC's distributions and transforms."""

import functools
import inspect
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions import transforms
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable
from scipy import special

from bayesevidence.models.polar import PolarRows
from bayesevidence.models.translate import Translator

VERSION = tuple(int(part) for part in pm.__version__.split(".")[:2])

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
if VERSION >= (6, 4):
    NORMALISED |= {*LKJ, "Wishart"}
IMPROPER = {"Flat", "HalfFlat"}
COUNTS = {
    "Poisson",
    "NegativeBinomial",
    "Geometric",
    "DiscreteWeibull",
    "HyperGeometric",
    "Multinomial",
}


@functools.cache
def distributions() -> dict[type, Any]:
    """PyMC's distribution classes, by the type of operation that each makes."""
    classes = [getattr(pm, name) for name in pm.distributions.__all__]
    return {each.rv_type: each for each in classes if getattr(each, "rv_type", None)}


def family(rv: Variable) -> str:
    """The distribution's name in PyMC. One defined elsewhere is never mistaken for PyMC's own."""
    kind = type(getattr(rv.owner.op, "core_op", rv.owner.op))
    if kind in distributions():
        return distributions()[kind].__name__
    name = kind.__name__.strip("_").removesuffix("RV")
    built_in = kind.__module__.split(".")[0] in ("pymc", "pytensor") and not name.startswith(
        "Custom"
    )
    return name if built_in else "CustomDist"


def is_random(var: Variable) -> bool:
    made_by = var.owner and var.owner.op
    return isinstance(made_by, RandomVariable | pm.SymbolicRandomVariable) and hasattr(
        var.type, "dtype"
    )


def components(rv: Variable, model: pm.Model) -> list[Variable]:
    """The unnamed distributions that a variable is built from, such as a mixture's."""
    named = set(model.basic_RVs)
    return [
        var
        for var in ancestors(rv.owner.inputs, blockers=named)
        if is_random(var) and var not in named
    ]


def is_discrete(rv: Variable) -> bool:
    return np.dtype(rv.type.dtype).kind in "iub"


def default_transform(rv: Variable) -> Any:
    return None if is_discrete(rv) else transforms._default_transform(rv.owner.op, rv)


def working_transform(rv: Variable, model: pm.Model) -> Any:
    """The transform to integrate under, which covers the same values as the model's own."""
    transform = model.rvs_to_transforms[rv] or default_transform(rv)
    if isinstance(transform, transforms.CholeskyCovPacked) and family(rv) == "LKJCholeskyCov":
        return PolarRows(int(Translator({}, np.zeros(0))(parameters(rv)[0]).data.item()))
    # PyMC's circular transform repeats the density along the whole line.
    return (
        transforms.Interval(-np.pi, np.pi)
        if isinstance(transform, transforms.CircularTransform)
        else transform
    )


def keeps_whole_support(rv: Variable, model: pm.Model) -> bool:
    """Whether the variable's transform is its default one, and so cuts nothing away."""
    chosen, default = model.rvs_to_transforms[rv], default_transform(rv)
    if chosen is None or chosen is default:
        return True

    def settings(transform: Any) -> dict[str, Any]:
        return {
            key: getattr(value, "__code__", None) or str(value)
            for key, value in vars(transform).items()
        }

    return type(chosen) is type(default) and settings(chosen) == settings(default)


def parameters(rv: Variable) -> list[Variable]:
    op = rv.owner.op
    return list(op.dist_params(rv.owner)) if getattr(op, "extended_signature", True) else []


def lkj_log_mass(rv: Variable, translate: Translator) -> float | None:
    """The log mass of the installed PyMC's LKJ density, where that is known."""
    if VERSION >= (6, 4):
        return 0.0
    n, eta = (translate(each) for each in parameters(rv)[:2])
    if eta.sources or eta.size > 1 or (family(rv) == "LKJCorr" and VERSION >= (6, 0)):
        return None
    # PyMC multiplies by the kernel's integral (Lewandowski et al. 2009) instead of dividing.
    k = np.arange(1, int(n.data.item()))
    integral = (k * special.betaln(0.5, eta.data.item() + (k - 1) / 2)).sum()
    return float(2 * integral * np.prod(translate(rv).shape[:-1]))


def support(rv: Variable, translate: Translator) -> tuple[float, float] | None:
    """Bounds on a discrete variable's values."""
    if not is_discrete(rv):
        return None
    name = family(rv)
    if name in ("Bernoulli", "Categorical"):
        return 0, 1 if name == "Bernoulli" else translate(parameters(rv)[0]).shape[-1] - 1
    if name in ("Binomial", "BetaBinomial", "Multinomial"):
        return 0, translate(parameters(rv)[0]).facts.high
    if name == "DiscreteUniform":
        return translate(parameters(rv)[0]).facts.low, translate(parameters(rv)[1]).facts.high
    return 0 if name in COUNTS else -np.inf, np.inf


def describe(rv: Variable, translate: Translator, names: dict[int, str]) -> str:
    """The prior as text. `names` gives the variable for each of an expression's source bits."""

    def text(parameter: Variable) -> str:
        if is_random(parameter) and parameter not in translate.known:
            return describe(parameter, translate, names)
        expr = translate(parameter)
        if expr.sources:
            parents = [name for bit, name in names.items() if expr.sources & bit]
            return parameter.name or f"f({', '.join(parents)})"
        if expr.facts.low == expr.facts.high:
            return f"{expr.facts.low:.6g}"
        return np.array2string(
            expr.data.squeeze(), threshold=8, separator=", ", formatter={"all": "{:.6g}".format}
        ).replace("\n", "")

    known = distributions().get(type(rv.owner.op))
    values = [text(each) for each in parameters(rv)]
    # The density's own argument names tell a rate from a scale.
    labels = (
        list(inspect.signature(known.logp).parameters)[1:]
        if known and hasattr(known, "logp")
        else []
    )
    if len(labels) == len(values):
        values = [f"{label}={value}" for label, value in zip(labels, values, strict=True)]
    return f"{family(rv)}({', '.join(values)})"
