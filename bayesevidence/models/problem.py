"""A user's model, audited and ready to integrate."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor

from bayesevidence.chains import pay_for_long_trees
from bayesevidence.errors import EvidenceError, UnsuitableError, first_line
from bayesevidence.graph import Shape, sources_of
from bayesevidence.graph.expr import in_order
from bayesevidence.models import audit, bambi_data, bambi_models, fits
from bayesevidence.models.compat import copy_of, explained
from bayesevidence.models.fingerprinting import read_fingerprint
from bayesevidence.models.likelihood_mass import TAKEN_AS_WRITTEN
from bayesevidence.models.observed import check_observed
from bayesevidence.models.prior_mass import PriorMass, prior_mass
from bayesevidence.models.reading import CHECK_INPUTS, Reading, Symbols
from bayesevidence.models.upstream_faults import refuse_known_faults
from bayesevidence.models.validity import with_nan_ruled_out
from bayesevidence.planner.job import Chains, Job
from bayesevidence.quiet import quiet
from bayesevidence.results.fingerprint import Fingerprint
from bayesevidence.target import Observation, Target
from bayesevidence.wording import listed

# A prior's log mass is noted if it is further from zero than both of these.
NOTED_ERRORS = 3
NOTED_MASS = 1e-6


@dataclass(frozen=True, kw_only=True, eq=False)
class Problem:
    """A `Target` with a normalised prior, and the services that need the PyMC model.

    Attributes
    ----------
    source
        The PyMC or Bambi model as the user gave it.
    mass
        What PyMC's prior density integrates to, which `target` has divided out.
    is_edited
        Whether the graphs differ from the PyMC model's, so that neither NUTS nor forward
        simulation applies.
    """

    source: Any
    reading: Reading
    roles: Mapping[str, str]
    mass: PriorMass
    data: Mapping[str, Any]
    is_edited: bool = False

    @property
    def model(self) -> pm.Model:
        return self.reading.model

    @cached_property
    def target(self) -> Target:
        # A value imputed within a vector has no prior of its own: its density is in the likelihood.
        imputed = any(
            each.input.size and not each.log_prior.size for each in self.reading.target.variables
        )
        draw_prior = None if self.mass.names or imputed or self.is_edited else self.reading.simulate
        # What the mass leaves out must not return when a mixture is split into its components.
        variables = tuple(
            with_nan_ruled_out(x, self.reading.start) if x.name in self.mass.names else x
            for x in self.reading.target.variables
        )
        return replace(
            self.reading.target,
            variables=variables,
            log_prior_mass=self.mass.log_mass,
            draw_prior=draw_prior,
        )

    @cached_property
    def essential(self) -> Target:
        """The target without variables that nothing observed depends on, which integrate to one."""
        return self.restricted_to(audit.likelihood_sources(self.target))

    def restricted_to(self, sources: int) -> Target:
        """The target over these inputs, those that the prior's mass depends on, and ancestors."""
        target = self.target
        unnormalised = [each.input for each in target.variables if each.name in self.mass.names]
        read = sources_of([*unnormalised, *target.penalties.values()])
        return target.over(audit.with_ancestors(target, read | sources))

    @property
    def row_shapes(self) -> set[Shape]:
        """The first axis of each likelihood term, which an array with a value per row shares."""
        return {each.log_likelihood.shape[:1] for each in self.target.observations} - {()}

    @property
    def likelihood_potentials(self) -> list[Observation]:
        return [each for each in self.target.observations if each.values is None]

    @property
    def fingerprint(self) -> Fingerprint:
        return read_fingerprint(self.reading)

    @cached_property
    def doubts(self) -> tuple[str, ...]:
        """About the columns of a Bambi model's data."""
        return tuple(bambi_data.doubts(self.source)) if bambi_models.is_bambi(self.source) else ()

    @property
    def notes(self) -> tuple[str, ...]:
        notes = []
        if abs(self.mass.log_mass) > max(NOTED_ERRORS * self.mass.mcse, NOTED_MASS):
            notes.append(
                f"The prior density of {listed(list(self.mass.names))} has log mass "
                f"{self.mass.log_mass:.4f} in PyMC, so it does not integrate to one. It was "
                "normalised before the evidence was computed."
            )
        notes += [TAKEN_AS_WRITTEN.format(each.name) for each in self.likelihood_potentials]
        calls = (each.data for each in in_order([self.essential.density]) if each.op == "call")
        if slow := sorted({call.name for call in calls if call.point_by_point}):
            notes.append(f"PyTensor ran {listed(slow)} one point at a time, which is slow.")
        return (*notes, *bambi_models.notes(self.source))

    def chains(self, idata: Any) -> Chains | None:
        """A user's fit, if there is one, as points, once it is shown to belong to this model."""
        if idata is None:
            return None
        posterior = bambi_models.restored_posterior(self.source, fits.posterior_of(idata))
        return fits.read_fit(self.reading, posterior, idata)

    def sample(self, draws: int, max_depth: int, rng: np.random.Generator) -> Chains:
        """Run PyMC's default sampler, which is nutpie where that is installed and PyMC uses it."""
        model = self.model
        if self.data:
            model = copy_of(model)
            pm.set_data(dict(self.data), model=model)
        try:
            with quiet():
                idata = pm.sample(
                    draws,
                    model=model,
                    chains=4,
                    cores=1,
                    nuts={"max_treedepth": max_depth},
                    random_seed=int(rng.integers(2**31)),
                    progressbar=False,
                    compute_convergence_checks=False,
                    var_names=[rv.name for rv in model.free_RVs],
                )
        except RuntimeError as error:  # How both samplers say that they cannot start.
            raise UnsuitableError(
                f"NUTS failed ({first_line(error)}). Give the variables initial values, or pass a "
                "fit as `idata`."
            ) from error
        if "n_steps" in (stats := fits.group(idata, "sample_stats")):
            pay_for_long_trees(self.target, draws, float(stats["n_steps"].mean()))
        return fits.read_fit(self.reading, fits.posterior_of(idata), idata)


def pymc_model(source: Any) -> pm.Model:
    """The PyMC model behind what the user passed."""
    if bambi_models.is_bambi(source):
        return bambi_models.built(source).backend.model
    model = pm.Model.get_context(error_if_none=False) if source is None else source
    if not isinstance(model, pm.Model):
        got = (
            "No model was given"
            if source is None
            else f"Got {type(source).__name__} in place of a model"
        )
        raise EvidenceError(
            f"{got}. Pass a PyMC or Bambi model first, or call this inside `with model:`."
        )
    return model


def audited(
    source: Any,
    symbols: Symbols,
    roles: Mapping[str, str],
    data: Mapping[str, Any],
    rng: np.random.Generator,
    target_error: float,
    improper: bool = False,
) -> Problem:
    with explained("Cannot evaluate the model's variables", CHECK_INPUTS):
        reading = Reading(symbols, roles, data)
    audit.check_observations(reading)
    check_observed(source, reading, data)
    audit.check_priors(reading, improper)
    reading.cross_check.where_indices_are_extreme()
    if not reading.target.n_observations:
        raise EvidenceError(
            "The observed data are empty, so the model has no evidence.", code="no-data"
        )
    mass = PriorMass()
    if not improper:
        mass = prior_mass(reading, Job(target=reading.target, rng=rng, target_error=target_error))
    return Problem(source=source, reading=reading, roles=roles, mass=mass, data=data)


def read_model(
    source: Any,
    rng: np.random.Generator,
    *,
    potentials: Mapping[str, str] | None = None,
    target_error: float = 0.01,
    improper: bool = False,
) -> Problem:
    """Audit a PyMC or Bambi model.

    With `improper`, the prior's mass is neither checked nor divided out. Roles may be given for
    potentials that this model lacks, so that one mapping serves a whole comparison.
    """
    if bambi_models.is_bambi(source):
        bambi_data.check_columns(source)
        source = bambi_models.built(source)
    if not isinstance(potentials, Mapping | None):
        raise EvidenceError(
            "`potentials` must map each potential's name to 'prior' or 'likelihood'."
        )
    model = pymc_model(source)
    roles = dict(potentials or {})
    audit.check_roles(model, roles)
    audit.check_likelihood(model, roles)
    # Recording where each node was made is a sixth of the cost of building the graphs.
    with (
        quiet(),
        pytensor.config.change_flags(traceback__limit=0),
        explained(
            "PyMC cannot build this model's graphs",
            "Check that model.initial_point() and model.debug() run.",
        ),
    ):
        symbols = Symbols(model)
    refuse_known_faults(model, symbols.graphs())
    return audited(source, symbols, roles, {}, rng, target_error, improper)
