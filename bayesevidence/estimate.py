"""`evidence()` and `explain()`: read → normalise the prior → plan → run → verify → report."""

from collections.abc import Mapping
from concurrent.futures import Executor
from typing import Any

import numpy as np

from bayesevidence.arguments import check_executor, seed_from
from bayesevidence.budget import Budget, seconds
from bayesevidence.errors import warn
from bayesevidence.planner import explanation
from bayesevidence.progress import progress
from bayesevidence.results.evidence import Evidence
from bayesevidence.results.explanation import Explanation
from bayesevidence.settings import Settings
from bayesevidence.wording import listed


def evidence(
    model: Any = None,
    idata: Any = None,
    *,
    method: str = "auto",
    target_error: float = 0.01,
    potentials: Mapping[str, str] | None = None,
    marginalize: bool = True,
    effort: float = 1.0,
    time_limit: float | None = None,
    cores: int | None = None,
    executor: Executor | None = None,
    random_seed: int | np.random.Generator | None = None,
    progressbar: bool = True,
) -> Evidence:
    """Compute a model's log marginal likelihood, log ∫ p(data | θ) p(θ) dθ.

    Parameters
    ----------
    model : pymc.Model or bambi.Model, optional
        Defaults to the model of the enclosing ``with`` block. It is not changed.
    idata : DataTree or InferenceData, optional
        A fit of this model. It is checked against the model, and used if the method needs draws.
    method : str
        "auto" takes the cheapest route to an exact value or an estimate with a known error.
        The others are "conjugate", "quadrature", "importance", "flow", "transport", "bridge",
        "smc", "monte_carlo", "laplace", "bic", "advi" (mean-field) and "fullrank_advi".
    target_error : float
        The standard error to work towards, in nats.
    potentials : mapping of str to {"prior", "likelihood"}, optional
        The role of each ``pm.Potential``.
    marginalize : bool
        Whether Gaussian blocks, independent groups and discrete variables are integrated out
        before quadrature, importance sampling, transport maps, bridge sampling or SMC does the
        rest.
    effort : float
        Multiplies the budget, which is about a minute of CPU. When it is spent, the call gives its
        best estimate, or refuses with the predicted cost.
    time_limit : float, optional
        Seconds on the clock, after which the call stops in the same way. The result then depends
        on the machine as well as the seed.
    cores : int, optional
        How many threads share the work. By default a call that lasts over several seconds takes
        up to four. The result is the same with any number.
    executor : concurrent.futures.Executor, optional
        Where to call any Python function that the model wraps, such as a simulator. For Dask, pass
        ``client.get_executor()``. The result does not depend on it.
    random_seed : int or Generator, optional
        The same seed gives the same number.
    progressbar : bool
        Whether to show progress when the work takes more than a second.

    Returns
    -------
    Evidence
        The log marginal likelihood and its numerical error, with the method, and any warnings and
        notes.

    Raises
    ------
    EvidenceError
        If the model has no evidence, `idata` is not its fit, the method does not suit it, or no
        estimate can be had within the budget.

    Warns
    -----
    EvidenceWarning
        If the value is doubtful. The result then has ``reliable=False``.

    References
    ----------
    Kass and Raftery (1995). Bayes factors. Journal of the American Statistical Association 90,
    773-795.

    Examples
    --------
    >>> import pymc as pm, bayesevidence as be
    >>> with pm.Model():
    ...     heads = pm.Binomial("heads", n=10, p=pm.Beta("p", 1, 1), observed=7)
    ...     result = be.evidence()
    >>> round(result.log_evidence, 4)  # log(1 / 11)
    -2.3979
    """
    settings = Settings(method, target_error, potentials, marginalize, effort, time_limit, cores)
    check_executor(executor)
    with progress(progressbar) as report:
        result = settings.of_model(model, idata, seed_from(random_seed), report, executor)
    warn(*result.warnings)
    return result


def explain(
    model: Any = None,
    *,
    target_error: float = 0.01,
    potentials: Mapping[str, str] | None = None,
    marginalize: bool = True,
    effort: float = 1.0,
) -> Explanation:
    """Show how `evidence` would integrate a model, and at what cost, without doing it.

    Parameters
    ----------
    model : pymc.Model or bambi.Model, optional
        Defaults to the model of the enclosing ``with`` block.
    target_error, potentials, marginalize, effort
        As for `evidence`.

    Returns
    -------
    Explanation
        The steps in words, their predicted CPU time, and what makes a slow model slow.

    Raises
    ------
    EvidenceError
        If the model has no evidence.

    Examples
    --------
    >>> import pymc as pm, bayesevidence as be
    >>> with pm.Model():
    ...     effects = pm.Normal("effects", 0, pm.HalfNormal("spread"), shape=4)
    ...     y = pm.Normal("y", effects, 1, observed=[0.3, -1.2, 2.1, 0.8])
    ...     plan = be.explain()
    >>> plan.steps[:2]
    ('Integrate out 4 Gaussian values (effects) exactly.', 'That leaves 1 parameter (spread).')
    """
    settings = Settings("auto", target_error, potentials, marginalize, effort)
    rng = np.random.default_rng(0)
    problem = settings.read(model, rng)
    job = settings.job(problem, rng)
    beyond = (
        "That is more than this effort allows, so `evidence` will miss `target_error` or raise an "
        "error. Raise `effort`, or accept a larger `target_error`."
    )
    unnormalised = listed(list(problem.mass.names))
    normalising = [f"Normalise the prior of {unnormalised}."] if unnormalised else []
    return Explanation(
        steps=(*normalising, *explanation.steps(job.plan)),
        seconds=seconds(job.plan.work),
        obstacles=tuple(explanation.obstacles(job.plan)),
        warnings=(beyond,) if job.plan.work > Budget(effort).allowance else (),
    )
