"""Test directional, interval and order hypotheses."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from bayesevidence.arguments import Seed, seed_from
from bayesevidence.backends.draws import posterior_draws, prior_draws
from bayesevidence.backends.job import short_of_target
from bayesevidence.backends.region import EmptyRegionError, Region, probability
from bayesevidence.comparison.settings import Settings
from bayesevidence.errors import EvidenceError, warn
from bayesevidence.graph.program import Program
from bayesevidence.results.bayes_factor import BayesFactor
from bayesevidence.results.display import Summary, format_exp

if TYPE_CHECKING:
    from bayesevidence.models.problem import Problem

MAX_CHUNK = 2**22  # Numbers that the user's function is given at once.
_VIOLATIONS: ContextVar[list[xr.DataArray]] = ContextVar("violations")


@dataclass(frozen=True, kw_only=True)
class Restricted(BayesFactor):
    """The Bayes factor of a restricted model against the unrestricted one.

    Attributes
    ----------
    log_prior_probability, log_posterior_probability : float
        What the unrestricted model gives to the region. `log_bf` is their difference.
    """

    log_prior_probability: float
    log_posterior_probability: float

    def _summary(self) -> Summary:
        summary = super()._summary()
        before, after = self.log_prior_probability, self.log_posterior_probability
        row = f"prior {format_exp(before, 3)}, posterior {format_exp(after, 3)}"
        return replace(summary, rows=summary.rows | {"P(region)": row})


def restricted(
    model: Any,
    region: Callable[[Any], Any],
    *,
    name: str = "the restricted model",
    random_seed: Seed = None,
    **options: Any,
) -> Restricted:
    """The Bayes factor of a model with its prior confined to a region, against the model itself.

    It is the region's posterior probability over its prior probability (Klugkist, Kato and
    Hoijtink 2005). A rare region is integrated rather than counted, so either may be tiny.

    Parameters
    ----------
    model : pymc.Model or bambi.Model
    region : callable
        Takes ``p`` and returns one boolean per draw. ``p[name]`` is a DataArray of a free variable
        or Deterministic, with the dimension "draw" first and then the model's own.
    name : str
        What to call the hypothesis.
    random_seed : int or Generator, optional
    **options
        `target_error`, `potentials`, `marginalize` and `effort`, as in `evidence`.

    Returns
    -------
    Restricted
        A `BayesFactor`; above one, the data favour the restriction.

    Examples
    --------
    >>> import pymc as pm, bayesevidence as be
    >>> with pm.Model() as model:
    ...     y = pm.Normal("y", pm.Normal("delta"), 1, observed=[2.0])
    >>> round(be.restricted(model, lambda p: p["delta"] > 0, random_seed=1).bf, 1)
    1.8
    """
    from bayesevidence.models.audit import sources_of, with_ancestors

    settings, seed = Settings.of(options), seed_from(random_seed)
    if settings.method != "auto":
        raise EvidenceError("restricted chooses its own method, so leave `method` out.")
    if not callable(region):
        raise EvidenceError("Give the region as a function, as in lambda p: p['delta'] > 0.")
    rng = np.random.default_rng(seed)
    problem = settings.read(model, rng)
    whole, where = problem.target, _region(problem, region, rng)
    unnormalised = [each.input for each in whole.variables if each.name in problem.mass.names]
    in_prior = where.sources | sources_of([*unnormalised, *whole.penalties.values()])
    prior = replace(whole.over(with_ancestors(whole, in_prior)), observations=())
    posterior = whole.over(with_ancestors(whole, where.sources | problem.essential.sources))
    job = settings.job(problem, rng, target=posterior)
    try:
        before = probability(replace(job, target=prior, sample=None), where, prior_draws)
    except EmptyRegionError:
        raise EvidenceError(
            "No point was found that is in the region and that the prior allows. Check that the "
            "conditions can hold together, and write them with < and > on p[...]. For an "
            "equality, use point_null."
        ) from None
    try:
        after = probability(job, where, posterior_draws)
    except EmptyRegionError:
        raise EvidenceError(
            "The likelihood is zero at every point tried in the region, so the data rule it out."
        ) from None
    mcse = math.hypot(before.mcse, after.mcse)
    doubts = (*before.warnings, *after.warnings)
    result = Restricted(
        log_bf=after.log_value - before.log_value,
        mcse=mcse,
        numerator=str(name),
        denominator="the unrestricted model",
        method=" / ".join(dict.fromkeys((after.method, before.method))),
        kind="estimate",
        warnings=doubts or short_of_target(mcse, job),
        notes=problem.notes,
        diagnostics={"prior_mcse": before.mcse, "posterior_mcse": after.mcse},
        random_seed=seed,
        log_prior_probability=before.log_value,
        log_posterior_probability=after.log_value,
    )
    warn(*result.warnings)
    return result


class Compared(xr.DataArray):
    """Notes by how much each inequality fails, which guides the search for a rare region."""

    __slots__ = ()

    def _binary_op(self, other: Any, f: Any, reflexive: bool = False) -> Any:
        result = super()._binary_op(other, f, reflexive)
        sign = {"lt": 1, "le": 1, "gt": -1, "ge": -1}.get(getattr(f, "__name__", ""))
        if sign and self.dtype.kind in "fiu" and (found := _VIOLATIONS.get(None)) is not None:
            found.append(sign * (self - other))
        return result


class Parameters(Mapping):
    """Labelled draws by name, computed when they are asked for."""

    def __init__(self, names: list[str], lookup: Callable[[str], xr.DataArray]) -> None:
        self._names, self._lookup = names, lookup

    def __getitem__(self, name: str) -> xr.DataArray:
        return self._lookup(name)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def _region(problem: "Problem", function: Callable[[Any], Any], rng: np.random.Generator) -> Region:
    from bayesevidence.models import labels
    from bayesevidence.models.audit import sources_of

    programs: dict[str, Program] = {}
    names = labels.parameter_names(problem)

    def test_chunk(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        def lookup(name: str) -> xr.DataArray:
            if name not in programs:
                programs[name] = Program([labels.expression(problem, name)])
            return Compared(labels.labelled(problem.model, name, programs[name](points)[0]))

        violations: list[xr.DataArray] = []
        token = _VIOLATIONS.set(violations)
        try:
            with np.errstate(all="ignore"):
                inside = _answer(function, Parameters(names, lookup), len(points))
        finally:
            _VIOLATIONS.reset(token)
        shortfall = np.zeros(len(points))
        for each in violations:
            if "draw" in each.dims:
                amounts = np.moveaxis(each.to_numpy(), each.dims.index("draw"), 0)
                shortfall += amounts.clip(0, 1e300).reshape(len(points), -1).sum(1)
        return inside, shortfall

    def test(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if not len(points):
            return np.zeros(0, bool), np.zeros(0)
        width = sum(each.outputs[0].size for each in programs.values())
        chunks = np.array_split(points, min(1 + len(points) * width // MAX_CHUNK, len(points)))
        inside, shortfall = zip(*map(test_chunk, chunks), strict=True)
        return np.concatenate(inside), np.concatenate(shortfall)

    trial = problem.target.guess(101, rng)
    together = test(trial)[0]
    sources = sources_of([each.outputs[0] for each in programs.values()])
    if not sources:
        raise EvidenceError("The region must depend on a parameter, as in p['delta'] > 0.")
    apart = [test(part)[0] for part in np.array_split(trial, 34)]
    if not np.array_equal(together, np.concatenate(apart)):
        raise EvidenceError(
            "The region's answer for one draw depends on the other draws. Name the dimension in "
            "each reduction, as in p['mu'].mean('group')."
        )
    return Region(sources, test)


def _answer(function: Callable[[Any], Any], parameters: Parameters, n: int) -> np.ndarray:
    try:
        answer = function(parameters)
    except ValueError as error:
        if "truth value" not in str(error):
            raise
        raise EvidenceError(
            "The region gets many draws at once. Join conditions with & and |, each in brackets: "
            "(p['x'] > 0) & (p['x'] < 1)."
        ) from error
    inside = np.asarray(answer)
    if inside.dtype != bool or inside.shape[:1] != (n,) or inside.size != n:
        raise EvidenceError(
            f"The region must return one True or False for each draw, but for {n} draws it gave "
            f"{inside.dtype} of shape {inside.shape}. The draws come first, so pick elements with "
            "p['mu'].sel(...) or p['mu'][:, 0], and join them with .all('dimension')."
        )
    return inside.reshape(n)
