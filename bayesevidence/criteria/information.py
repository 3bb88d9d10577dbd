"""Information criteria. Lower is better, and each sums over a list of participants' models."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesevidence.arguments import Seed, check_choice, check_count, rng_from
from bayesevidence.backends.bic import penalty as bic_penalty
from bayesevidence.backends.counting import count_observations
from bayesevidence.backends.job import Job
from bayesevidence.backends.optimum import Optimum, maximum_likelihood
from bayesevidence.criteria import inputs
from bayesevidence.criteria.inputs import Potentials
from bayesevidence.criteria.posterior import MAX_DRAWS, Posterior, posterior
from bayesevidence.errors import EvidenceError, warn
from bayesevidence.estimate import evidence
from bayesevidence.structure.integrand import listed

if TYPE_CHECKING:
    from bayesevidence.models.problem import Problem

DRAWS = 16_000
Scored = tuple[float, tuple[str, ...]]  # A value, and the reasons to doubt it.


@dataclass
class Scorer:
    """One model's criteria, which share its fits."""

    problem: "Problem"
    rng: np.random.Generator
    n_observations: int | None = None
    draws: int = DRAWS

    @property
    def n(self) -> int:
        return self.n_observations or count_observations(self.problem.target)

    @cached_property
    def optimum(self) -> Optimum:
        return maximum_likelihood(self.problem.essential, self.rng)

    @cached_property
    def posterior(self) -> Posterior:
        return posterior(self.problem.job(self.rng, target=self.problem.essential), self.draws)

    def penalised(self, penalty: float) -> Scored:
        return float(penalty - 2 * self.optimum.peak.value), self.optimum.warnings

    def aic(self) -> Scored:
        return self.penalised(2 * self.optimum.n_parameters)

    def aicc(self) -> Scored:
        k, n = self.optimum.n_parameters, self.n
        if k and n <= k + 1:
            raise EvidenceError(
                f"AICc needs more than k + 1 observations, but k = {k} and n = {n}. Use "
                "be.evidence or be.criteria.cross_validate."
            )
        return self.penalised(k and 2 * k * n / (n - k - 1))

    def bic(self) -> Scored:
        return self.penalised(bic_penalty(self.optimum.n_parameters, self.n))

    def dic(self, penalty: str = "plug_in") -> Scored:
        target, sample = self.problem.essential, self.posterior
        deviances = -2 * target.log_likelihood(sample.points)
        mean = float(sample.mean(deviances))
        by_variance = float(sample.mean((deviances - mean) ** 2)) / 2
        if penalty == "variance" or not target.variables:
            return mean + by_variance, sample.warnings
        if discrete := [each.name for each in target.variables if each.support]:
            raise EvidenceError(
                f"DIC plugs in the posterior mean, which is not a possible value of "
                f"{listed(discrete)}. Pass penalty='variance', or use cross_validate."
            )
        values = self.problem.target.constrain(sample.points)
        centre = self.problem.reading.unconstrain(
            {name: sample.mean(each)[None] for name, each in values.items()}
        )
        effective = mean + 2 * float(target.log_likelihood(centre)[0])
        if not effective > -0.05:
            raise EvidenceError(
                f"DIC's effective number of parameters is {effective:.3g}: the posterior mean "
                "fits worse than a typical draw, as between two modes. Pass penalty='variance', "
                "or use cross_validate."
            )
        return mean + effective, sample.warnings

    def wbic(self) -> Scored:
        if self.n < 3:
            raise EvidenceError(
                f"WBIC needs at least 3 observations, not {self.n}. If the likelihood stands for "
                "more, pass `n_observations`; otherwise use the evidence itself."
            )
        target = self.problem.essential
        tempered = target.with_weights(1 / math.log(self.n))
        sample = posterior(Job(target=tempered, rng=self.rng), self.draws)
        return -float(sample.mean(target.log_likelihood(sample.points))), sample.warnings


def summed(
    criterion: Callable[[Scorer], Scored],
    model: Any,
    potentials: Potentials,
    random_seed: Seed,
    n_observations: int | None = None,
    draws: int = DRAWS,
) -> float:
    if n_observations is not None:
        check_count("n_observations", n_observations, 1)
    check_count("draws", draws, 100, MAX_DRAWS)
    rng, total = rng_from(random_seed), 0.0
    for name, each in inputs.participants(model).items():
        about = None if name is None else f"Participant {name!r}"
        try:
            scorer = Scorer(inputs.read(each, rng, potentials), rng, n_observations, draws)
            value, doubts = criterion(scorer)
        except EvidenceError as error:
            if about is None:
                raise
            raise EvidenceError(f"{about}: {error}") from None
        warn(*(doubt if about is None else f"{about}: {doubt}" for doubt in doubts))
        total += value
    return total


def aic(model: Any = None, *, potentials: Potentials = None, random_seed: Seed = 0) -> float:
    """Akaike's information criterion, -2 max log likelihood + 2k.

    As in R, k counts an estimated variance and leaves out redundant coefficients. A simplex of
    K shares counts K - 1.

    Parameters
    ----------
    model : pymc.Model or bambi.Model, or a list or dict of them, optional
        Several are taken as one for each participant, and their values are added.
        Defaults to the model of the enclosing ``with`` block. Priors may be improper.
    potentials : mapping of str to {"prior", "likelihood"}, optional
        The role of each ``pm.Potential``.
    random_seed : int or Generator, optional
        Chooses where the searches start.

    Raises
    ------
    EvidenceError
        If the count has no meaning, as with latent group effects.

    Examples
    --------
    >>> import pymc as pm, bayesevidence as be
    >>> with pm.Model() as model:
    ...     y = pm.Normal("y", pm.Flat("mu"), 1, observed=[0.5, 1.5, 1, 2, 0, 1])
    >>> round(be.criteria.aic(model), 3)
    15.527
    """
    return summed(Scorer.aic, model, potentials, random_seed)


def aicc(
    model: Any = None,
    *,
    n_observations: int | None = None,
    potentials: Potentials = None,
    random_seed: Seed = 0,
) -> float:
    """AIC + 2k(k + 1)/(n - k - 1), the small-sample form that is exact for Gaussian regression.

    Parameters
    ----------
    model, n_observations, potentials, random_seed
        As in `bic`.
    """
    return summed(Scorer.aicc, model, potentials, random_seed, n_observations)


def bic(
    model: Any = None,
    *,
    n_observations: int | None = None,
    potentials: Potentials = None,
    random_seed: Seed = 0,
) -> float:
    """Schwarz's criterion, -2 max log likelihood + k log n, which approximates -2 log evidence.

    Parameters
    ----------
    model, potentials, random_seed
        As in `aic`.
    n_observations : int, optional
        Overrides n, for each participant. By default n counts rows, as in R, so a multivariate
        or binomial row is one. A variable with only one row counts its values or trials.
    """
    return summed(Scorer.bic, model, potentials, random_seed, n_observations)


def dic(
    model: Any = None,
    *,
    penalty: str = "plug_in",
    draws: int = DRAWS,
    potentials: Potentials = None,
    random_seed: Seed = 0,
) -> float:
    """The deviance information criterion: the posterior mean deviance, plus a penalty.

    Parameters
    ----------
    model, potentials, random_seed
        As in `aic`. Latent effects are allowed, and the deviance is conditional on them.
    penalty : {"plug_in", "variance"}
        The mean deviance less the deviance at the free variables' posterior mean, or half the
        deviance's variance, which does not depend on how the model is written.
    draws : int
        Effective posterior draws, for more than two parameters. With k effective parameters the
        plug-in form has a Monte Carlo error of at most about √(8k / draws).
    """
    check_choice("penalty", penalty, ("plug_in", "variance"))
    return summed(lambda each: each.dic(penalty), model, potentials, random_seed, draws=draws)


def wbic(
    model: Any = None,
    *,
    n_observations: int | None = None,
    draws: int = DRAWS,
    potentials: Potentials = None,
    random_seed: Seed = 0,
) -> float:
    """Watanabe's widely applicable BIC, which approximates -log evidence in nats.

    It is the mean of minus the log likelihood under the posterior tempered by 1 / log n, and
    holds for mixtures and other singular models. Double it to set it beside BIC.

    Parameters
    ----------
    model, n_observations, potentials, random_seed
        As in `bic`. Latent effects are allowed.
    draws : int
        Effective posterior draws, for more than two parameters.
    """
    return summed(Scorer.wbic, model, potentials, random_seed, n_observations, draws)


def description_length(
    model: Any = None,
    *,
    code: str = "mixture",
    precision: float = 1.0,
    potentials: Potentials = None,
    random_seed: Seed = 0,
) -> float:
    """How many bits it takes to transmit the data with the model's help.

    Parameters
    ----------
    model, potentials, random_seed
        As in `aic`.
    code : {"mixture", "two_part"}
        The Bayesian mixture code takes -log₂ evidence bits. The two-part code sends each
        parameter in ½ log₂ n bits and then the data, which is BIC / (2 log 2).
    precision : float
        The step to which continuous values are recorded, such as 0.01. It adds the same to every
        model. The total is a true length only if the step is small beside the noise.
    """
    check_choice("code", code, ("mixture", "two_part"))
    inputs.check_between("precision", precision, 0, math.inf)

    def bits(scorer: Scorer) -> Scored:
        if code == "mixture":
            found = evidence(scorer.problem.source, potentials=potentials, random_seed=scorer.rng)
            deviance, doubts = -2 * found.log_evidence, tuple[str, ...]()
        else:
            deviance, doubts = scorer.bic()
        if (data := scorer.problem.fingerprint) is None and precision != 1:
            raise EvidenceError("`precision` needs observed variables: a potential hides its data.")
        n_continuous = data.pooled(discrete=False).size if data else 0
        return deviance / math.log(4) - n_continuous * math.log2(precision), doubts

    return summed(bits, model, potentials, random_seed)
