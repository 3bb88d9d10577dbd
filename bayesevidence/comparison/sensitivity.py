"""How the evidence depends on the prior."""

import inspect
import math
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from bayesevidence.backends.reweighting import Sketch, reweighted, sketch
from bayesevidence.comparison.incomplete import IncompleteError, Interrupted
from bayesevidence.comparison.parallel import Seed, child_seeds, root_seed, run_jobs
from bayesevidence.comparison.prior_grid import Grid, Index, conclusions
from bayesevidence.comparison.same_data import on_same_data
from bayesevidence.comparison.settings import Settings, pooled_doubts, warn_of
from bayesevidence.errors import EvidenceError
from bayesevidence.estimate import METHODS
from bayesevidence.results.bayes_factor import ratio_kind
from bayesevidence.results.evidence import Evidence
from bayesevidence.results.versions import installed_versions

if TYPE_CHECKING:
    from bayesevidence.models.problem import Problem
    from bayesevidence.models.template import Template

Key = tuple[str, tuple[tuple[str, Any], ...]]  # "model" or "against", and its hyperparameters.


def sensitivity(
    model: Any,
    grid: Mapping[str, Any] | str,
    *,
    against: Any = None,
    executor: Executor | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    **options: Any,
) -> xr.Dataset:
    """The evidence, and a Bayes factor, over a grid of priors.

    Parameters
    ----------
    model : callable, pymc.Model or bambi.Model
        A function that takes the grid's names as keywords and returns a model, or a model.
    grid : mapping or str
        Values for one or two names. For a model, a name is a `pm.Data`, or a free variable whose
        prior is widened by each value as a factor. A free variable's name alone stands for
        factors from 1/8 to 8.
    against : model, callable, Evidence or mapping, optional
        The Bayes factor's denominator; a mapping such as ``{"delta": 0}`` is a point null of
        `model`. It varies too, over those of the grid's names that it has.
    executor : concurrent.futures.Executor, optional
        Where to integrate. The numbers do not depend on it.
    random_seed : int or Generator, optional
    progressbar : bool
    **options
        `method`, `target_error`, `potentials`, `marginalize` and `effort`, as in `evidence`.

    Returns
    -------
    xarray.Dataset
        `log_evidence`, `mcse`, `method` and `reliable` over the grid. With `against`, also
        `log_bf`, `log_bf_mcse` and `conclusion`, and the attributes `summary`, `changes` and
        `reverses_at`.

    Raises
    ------
    IncompleteError
        If some points fail. Its `finished` has the `Evidence` of the others.

    Examples
    --------
    >>> curve = sensitivity(build, {"scale": [0.5, 1, 2]}, against=null)  # doctest: +SKIP
    >>> sensitivity(model, "delta", against={"delta": 0}).summary  # doctest: +SKIP
    """
    settings, seed, whole = Settings.of(options), root_seed(random_seed), Grid.of(grid)
    families = {"model": Family.of(model, whole, settings)}
    families["model"].require(whole, named_alone=isinstance(grid, str))
    if isinstance(against, Mapping):
        families["against"] = families["model"].with_null(against)
    elif against is not None and not isinstance(against, Evidence):
        families["against"] = Family.of(against, whole, settings)
    found = _integrate(families, whole, seed, executor, progressbar)

    def over_grid(role: str) -> list[Evidence]:
        if role not in families:
            return [against] * len(whole.indices)
        return [found[role, whole.values(at, families[role].names)] for at in whole.indices]

    named = {_described(key): evidence for key, evidence in found.items()}
    named |= {"against": against} if isinstance(against, Evidence) else {}
    try:
        notes = list(on_same_data(named, {})[1])
    except EvidenceError as error:
        raise IncompleteError(str(error), named) from None
    notes += families["model"].notes()
    if "against" in families and (shared := families["against"].names):
        notes.append(f"The denominator varies with {' and '.join(shared)} too.")
    dataset = _dataset(whole, over_grid("model"), None if against is None else over_grid("against"))
    doubts = pooled_doubts(named)
    dataset.attrs |= {"notes": notes, "warnings": list(doubts), "random_seed": seed}
    dataset.attrs["versions"] = installed_versions()
    for name in families["model"].widened:
        dataset[name].attrs["long_name"] = f"Prior width of {name} (× the model's own)"
    warn_of(doubts)
    return dataset


@dataclass(frozen=True)
class Family:
    """Models that differ in the hyperparameters `names`, of which `widened` are free variables."""

    settings: Settings
    source: "Template | Callable[..., Any]"
    names: tuple[str, ...]
    widened: tuple[str, ...] = ()
    null: Mapping[str, Any] | None = None

    @classmethod
    def of(cls, model: Any, grid: Grid, settings: Settings) -> "Family":
        from bayesevidence.models.template import Template, data_names, is_model

        if callable(model) and not is_model(model):
            accepted = inspect.signature(model).parameters
            takes_any = any(each.kind is each.VAR_KEYWORD for each in accepted.values())
            return cls(settings, model, tuple(n for n in grid.axes if takes_any or n in accepted))
        template = Template(model, settings.potentials)
        free = [each.name for each in template.problem.target.variables]
        known = [*free, *data_names(template.problem.model)]
        names = tuple(name for name in grid.axes if name in known)
        return cls(settings, template, names, tuple(name for name in names if name in free))

    def require(self, grid: Grid, named_alone: bool) -> None:
        """Refuse a grid that this family cannot follow."""
        from bayesevidence.models.labels import free_variable
        from bayesevidence.models.template import data_names

        if callable(self.source):
            if named_alone or (missing := [n for n in grid.axes if n not in self.names]):
                wanted = list(grid.axes) if named_alone else missing
                raise EvidenceError(
                    f"Give values for keywords that the function takes; {wanted} has none, or is "
                    f"not in its signature {inspect.signature(self.source)}."
                )
            return
        problem = self.source.problem
        for name, values in grid.axes.items():
            if name in data_names(problem.model):
                if named_alone:
                    raise EvidenceError(f"{name} is a pm.Data. Give values: {{{name!r}: [...]}}.")
                continue
            free_variable(problem, name)
            if values.dtype.kind not in "fiu" or (values <= 0).any():
                raise EvidenceError(f"Values for {name} multiply its prior's width: give them > 0.")

    def with_null(self, null: Mapping[str, Any]) -> "Family":
        from bayesevidence.models.labels import fixed_values

        if callable(self.source):
            return Family(self.settings, self.source, self.names, (), null)
        fixed = fixed_values(self.source.problem, null)
        gone = [name for name, values in fixed.items() if not np.isnan(values).any()]
        names, widened = ([n for n in each if n not in gone] for each in (self.names, self.widened))
        return Family(self.settings, self.source, tuple(names), tuple(widened), null)

    def notes(self) -> list[str]:
        from bayesevidence.models.edits import widening

        if callable(self.source):
            return []
        problem = self.source.problem
        priors = problem.reading.priors()
        how = [f"{n} ~ {priors[n]} is widened: {widening(problem, n)}." for n in self.widened]
        return [*how, *problem.notes]

    def problem(self, values: Mapping[str, Any], rng: np.random.Generator) -> "Problem":
        from bayesevidence.models.edits import edited
        from bayesevidence.models.labels import fixed_values

        error = self.settings.target_error
        widths = {name: values[name] for name in self.widened}
        if callable(self.source):
            problem = self.settings.build(self.source, rng, **values)
        else:
            problem = self.source.problem
            data = {
                name: np.full(problem.model[name].get_value().shape, value)
                for name, value in values.items()
                if name not in widths
            }
            if data or not widths:
                problem = self.source.with_data(data, rng, error)
        fixed = None if self.null is None else fixed_values(problem, self.null)
        return edited(problem, rng, error, fixed=fixed, widths=widths)


def _point(
    family: Family, values: Mapping[str, Any], seed: int, neighbours: list[Sketch | None] | None
) -> tuple[Evidence, Sketch | None]:
    """One model's evidence. Without `neighbours` it is an anchor, and leaves a sketch."""
    rng, method = np.random.default_rng(seed), family.settings.method
    problem = family.problem(values, rng)
    job = family.settings.job(problem, rng)
    result = (reweighted(job, neighbours) if neighbours else None) or METHODS[method](job)
    evidence = Evidence(
        log_evidence=float(result.log_evidence),
        mcse=math.hypot(result.mcse, problem.mass.mcse),
        method=result.method,
        kind="estimate" if result.kind == "exact" and problem.mass.mcse else result.kind,
        warnings=result.warnings,
        data=problem.fingerprint,
    )
    return evidence, sketch(job, result) if neighbours is None and method == "auto" else None


def _integrate(
    families: Mapping[str, Family],
    grid: Grid,
    seed: int,
    executor: Executor | None,
    progressbar: bool,
) -> dict[Key, Evidence]:
    """Integrate anchors from scratch, and then the points between them with their help."""
    around: dict[Key, list[Key]] = {}
    for role, family in families.items():
        for at in grid.indices:
            anchors: list[Index] = grid.anchors_around(at, whole_numbers=callable(family.source))
            keys = [(role, grid.values(each, family.names)) for each in (at, *anchors)]
            around[keys[0]] = list(dict.fromkeys(keys[1:]))
    seeds = dict(zip(around, child_seeds(seed, len(around)), strict=True))
    done: dict[Key, tuple[Evidence, Sketch | None]] = {}
    failure: IncompleteError | None = None
    for are_anchors in (True, False):
        jobs = {}
        for key, anchors_of in around.items():
            if (anchors_of == [key]) == are_anchors:
                sketches = [done[each][1] if each in done else None for each in anchors_of]
                arguments = (dict(key[1]), seeds[key], None if are_anchors else sketches)
                jobs[key] = partial(_point, families[key[0]], *arguments)
        try:
            done |= run_jobs(jobs, executor=executor, progressbar=progressbar, description="Priors")
        except (IncompleteError, Interrupted) as error:
            done |= error.finished
            error.finished = {_described(key): pair[0] for key, pair in done.items()}
            error.failures = {_described(key): each for key, each in error.failures.items()}
            error.failures |= failure.failures if failure else {}
            if isinstance(error, Interrupted):
                raise
            failure = error
    if failure:
        failure.finished = {_described(key): pair[0] for key, pair in done.items()}
        name, first = next(iter(failure.failures.items()))
        raise IncompleteError(
            f"{name} failed: {first}\n{len(done)} of {len(around)} finished, and are in this "
            "exception's `finished`.",
            failure.finished,
            failure.failures,
        ) from first
    return {key: done[key][0] for key in around}


def _described(key: Key) -> str:
    return f"{key[0]}({', '.join(f'{name}={value!r}' for name, value in key[1])})"


def _dataset(grid: Grid, top: list[Evidence], bottom: list[Evidence] | None) -> xr.Dataset:
    def field(evidences: list[Evidence], name: str) -> xr.DataArray:
        values = np.reshape([getattr(each, name) for each in evidences], grid.shape)
        return xr.DataArray(values, grid.axes, list(grid.axes))

    names = ("log_evidence", "mcse", "method", "reliable")
    dataset = xr.Dataset({name: field(top, name) for name in names})
    dataset.attrs["kind"] = ratio_kind(each.kind for each in (*top, *(bottom or ())))
    if bottom:
        dataset["log_bf"] = dataset["log_evidence"] - field(bottom, "log_evidence")
        dataset["log_bf_mcse"] = np.hypot(dataset["mcse"], field(bottom, "mcse"))
        dataset["reliable"] &= field(bottom, "reliable")
        dataset["conclusion"], findings = conclusions(dataset["log_bf"])
        dataset.attrs |= findings
    return dataset
