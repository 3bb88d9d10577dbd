"""Refuse models that have no evidence, naming the variable and the fix."""

from collections.abc import Mapping

import pymc as pm
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from bayesevidence.errors import EvidenceError
from bayesevidence.graph import sources_of
from bayesevidence.models import families
from bayesevidence.models.compat import Symbol, made_by, operations_behind
from bayesevidence.models.families import parts_of
from bayesevidence.models.reading import Reading
from bayesevidence.target import Target

ROLES = ("prior", "likelihood")
USE_PROPER = (
    "Give it a proper prior, such as a Normal or HalfNormal on the scale of the data, or use a "
    "fractional or partial Bayes factor (be.criteria.fractional_bayes_factor, "
    "partial_bayes_factor)."
)


def check_roles(model: pm.Model, potentials: Mapping[str, str]) -> None:
    for name in (each.name for each in model.potentials):
        if potentials.get(name) not in ROLES:
            given = f" ({potentials[name]!r} is neither)" if name in potentials else ""
            raise EvidenceError(
                f"The potential {name} may be part of the prior or of the likelihood{given}, and "
                f"the evidence differs. Say which: potentials={{{name!r}: 'prior'}} for a "
                "constraint or penalty on the parameters, or "
                f"potentials={{{name!r}: 'likelihood'}} for a term in the data.",
                code="potential-role",
            )


def check_likelihood(model: pm.Model, potentials: Mapping[str, str]) -> None:
    if not model.observed_RVs and not any(
        potentials[each.name] == "likelihood" for each in model.potentials
    ):
        raise EvidenceError(
            "Nothing is observed, so the model has no evidence. Pass the data with `observed=`.",
            code="no-data",
        )
    for rv in model.observed_RVs:
        behind = operations_behind([rv, model.rvs_to_values[rv]])
        if any("Minibatch" in name for name in behind - {"MinibatchRandomVariable"}):
            raise partly_seen(rv)
        name = families.family(rv)
        joint = [each.name for each in model.free_RVs if each.owner is rv.owner]
        if joint and name != "PartialObserved":
            raise EvidenceError(
                f"{rv.name} and {joint[0]} share one density, as after pymc_extras.marginalize, so "
                "the likelihood cannot be told from the prior. Pass the model as it was before: "
                "discrete variables are summed out for you.",
                code="unsupported-likelihood",
            )
        if name in families.IMPROPER | {"CAR", "ICAR", "Simulator"} | (
            families.LKJ - families.NORMALISED
        ):
            raise EvidenceError(
                f"{rv.name} is observed under {name}, for which PyMC has no normalised density. "
                "Use a distribution that has one; for a CAR, an MvNormal with the same precision.",
                code="unsupported-likelihood",
            )


def partly_seen(rv: Symbol) -> EvidenceError:
    return EvidenceError(
        f"{rv.name} uses a minibatch or `total_size`, which stand in for rows that the "
        "model does not see. Observe all the rows, without `total_size`.",
        code="unsupported-likelihood",
    )


def check_observations(reading: Reading) -> None:
    """Refuse rows that stand for more than themselves, and values that PyMC imputes wrongly."""
    for rv, observation in reading.observations.items():
        if made_by(rv) == "MinibatchRandomVariable":
            totals = (reading.translate(each).data for each in rv.owner.inputs[1:])
            lengths = zip(totals, reading.translate(rv).shape, strict=False)
            if any(total is not None and total != length for total, length in lengths):
                raise partly_seen(rv)
        if observation.family == "PartialObserved" and (
            constrained := parts_of(rv, reading.model) & families.CONSTRAINED
        ):
            raise EvidenceError(
                f"{rv.name} has values missing from a {min(constrained)} vector, whose elements "
                "constrain one another, and PyMC imputes them as if they did not. Drop those "
                "rows, or observe the marginal distribution of the values that you have.",
                code="unsupported-likelihood",
            )


def likelihood_sources(target: Target) -> int:
    """The inputs that the likelihood reads."""
    return sources_of(each.log_likelihood for each in target.observations)


def childless(target: Target) -> set[str]:
    """The variables that no other term reads, such as imputed responses."""
    read = likelihood_sources(target) | sources_of(target.penalties.values())
    for each in target.variables:
        read |= (each.log_prior.sources | each.value.sources) & ~each.input.sources
    return {each.name for each in target.variables if not each.input.sources & read}


def check_priors(reading: Reading, improper: bool) -> None:
    """Refuse priors that are not densities, or that have no finite mass."""
    model = reading.model
    target = reading.target
    penalised = sources_of(target.penalties.values())
    observed = likelihood_sources(target)
    unread = childless(target)
    for rv, variable in reading.variables.items():
        parts = parts_of(rv, model)
        if not variable.support and parts & families.POINT_MASSES and rv.name not in unread:
            raise EvidenceError(
                f"The prior of {rv.name} puts mass on single points, which an integral would "
                "miss. Write it with an explicit indicator or pm.math.maximum of an uncensored "
                "variable, or use pm.Truncated.",
                code="unsupported-prior",
            )
        if families.is_rounded(rv) and rv.name not in unread:
            raise EvidenceError(
                f"The prior of {rv.name} takes whole numbers, but PyMC treats it as continuous. "
                "Give the variable the unrounded distribution, and round it where it is used.",
                code="unsupported-prior",
            )
        if variable.family == "Wishart" and not variable.transform:
            raise EvidenceError(
                f"{rv.name} is a Wishart, which this PyMC cannot keep positive definite. Use "
                "pm.LKJCholeskyCov, or PyMC 6.5.",
                code="unsupported-prior",
            )
        if improper:
            continue
        if parts & families.IMPROPER and not penalised & variable.input.sources:
            raise EvidenceError(
                f"{rv.name} has an improper prior, whose arbitrary height would set the evidence. "
                f"{USE_PROPER}",
                code="improper-prior",
            )
        cut = variable.transform == "interval" and not families.keeps_whole_support(rv, model)
        has_parents = variable.log_prior.sources != variable.input.sources
        if cut and has_parents and rv.name not in with_ancestors(target, observed):
            raise EvidenceError(
                f"{rv.name} is held to an interval, and nothing observed depends on it. If it "
                "stands for censored data, observe those with pm.Censored. If it is a truncated "
                "prior, use pm.Truncated.",
                code="unsupported-prior",
            )
        if variable.family == "ICAR":
            graph, *scales = reading.parameters(rv)
            if connected_components(csr_array(graph.data.reshape(graph.shape[-2:]) != 0))[0] > 1:
                raise EvidenceError(
                    f"{rv.name} is an ICAR on a disconnected graph, which is improper. "
                    f"{USE_PROPER}",
                    code="improper-prior",
                )
            if sources_of(scales):
                raise EvidenceError(
                    f"PyMC's ICAR density for {rv.name} omits a power of sigma, which distorts "
                    "sigma's prior. Use sigma=1 and multiply the result by the scale.",
                    code="unsupported-prior",
                )


def with_ancestors(target: Target, sources: int) -> list[str]:
    """The variables among the sources, and those that their priors depend on."""
    while True:
        chosen = [each for each in target.variables if each.input.sources & sources]
        wider = sources | sources_of(
            [term for each in chosen for term in (each.log_prior, each.value)]
        )
        if wider == sources:
            return [each.name for each in chosen]
        sources = wider
