"""The estimators that the planner may use."""

from bayesevidence.backends import (
    advi,
    bic,
    bridge,
    collapsed,
    conjugate,
    dequantised,
    evaluation,
    flow,
    gauss_hermite,
    importance,
    kriging,
    laplace,
    monte_carlo,
    network,
    quadrature,
    smc,
    surrogate,
    tempered_importance,
    transport,
)
from bayesevidence.backends.base import Estimator

# Among those that cost next to nothing the earlier is tried first, so the more precise lead.
ESTIMATORS: list[Estimator] = [
    evaluation.ESTIMATOR,
    conjugate.ESTIMATOR,
    gauss_hermite.ESTIMATOR,
    quadrature.ESTIMATOR,
    collapsed.ESTIMATOR,
    kriging.ESTIMATOR,
    network.ESTIMATOR,
    surrogate.ESTIMATOR,
    importance.ESTIMATOR,
    flow.ESTIMATOR,
    flow.ON_THE_WHOLE,
    transport.ESTIMATOR,
    dequantised.ESTIMATOR,
    tempered_importance.ESTIMATOR,
    bridge.ESTIMATOR,
    bridge.ON_THE_FIT,
    bridge.ON_NEW_DRAWS,
    smc.ESTIMATOR,
    monte_carlo.FOR_WEAK_DATA,
    monte_carlo.ESTIMATOR,
    laplace.ESTIMATOR,
    bic.ESTIMATOR,
    advi.MEAN_FIELD,
    advi.FULL_RANK,
]


def by_method() -> dict[str, Estimator]:
    """The estimators that users can ask for."""
    return {each.method: each for each in ESTIMATORS if each.method}
