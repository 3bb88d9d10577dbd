"""What hypotheses need of the unconstrained model that they are about."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from bayesevidence.comparison.constraints.text import Contrast, Element
from bayesevidence.graph.expr import Bounds, Expr
from bayesevidence.progress import Report, silent
from bayesevidence.results.evidence import Evidence
from bayesevidence.sampling.region import Counter, Region
from bayesevidence.settings import Settings

ROUNDING = 1e-12  # Relative.
SPARE_DRAWS = 50  # More than there are elements, to find the relations among them.
IMPOSSIBLE = (
    "Its conditions cannot hold together within the parameters' range. Check their directions."
)


class Conditioned(ABC):
    """The model given some equalities, which is all that hypotheses with those equalities share."""

    @abstractmethod
    def evidence(self) -> tuple[Evidence, float]:
        """Its evidence, and the log prior density of the equalities' contrasts at zero."""

    @abstractmethod
    def values(self, contrasts: Sequence[Contrast]) -> Expr:
        """The contrasts, as a vector that depends on the point."""

    @abstractmethod
    def prior(self, regions: Sequence[Region]) -> Counter: ...

    @abstractmethod
    def posterior(self, regions: Sequence[Region]) -> Counter: ...


@dataclass(frozen=True, kw_only=True, eq=False)
class Encompassing(ABC):
    """A model whose parameters have names, and the options for its integrals."""

    settings: Settings
    rng: np.random.Generator
    report: Report = silent

    @property
    @abstractmethod
    def names(self) -> Sequence[str]: ...

    @abstractmethod
    def contrasts(self, name: str, label: str | None) -> list[Contrast]:
        """The element with that label, or all the elements."""

    @abstractmethod
    def bounds(self, name: str) -> Bounds: ...

    @abstractmethod
    def relations(self, elements: Sequence[Element]) -> list[Contrast]:
        """Contrasts of these elements that are always zero, as a sum of shares less one is."""

    @abstractmethod
    def can_tie(self, contrast: Contrast) -> bool:
        """Whether it is zero with a positive probability. Raises if it has no prior at all."""

    def unit(self, contrast: Contrast, can_tie: bool) -> float:
        """A size of the contrast, beside which its rounding error is judged."""
        return 1.0

    @abstractmethod
    def given(self, equalities: Sequence[Contrast], others: Sequence[Contrast]) -> Conditioned:
        """The model where the `equalities` are zero, for questions about the `others`."""


def always_zero(elements: Sequence[Element], draws: np.ndarray) -> list[Contrast]:
    """A basis for the contrasts that vanish in all these draws of the elements."""
    columns = np.column_stack([draws, np.ones(len(draws))])
    units = np.median(np.abs(columns), axis=0)
    units[units == 0] = 1.0
    scaled = columns / units
    basis = linalg.null_space(scaled / np.abs(scaled).max(1, keepdims=True), ROUNDING).T
    basis[np.abs(basis) < ROUNDING] = 0.0
    return [
        Contrast({e: w for e, w in zip(elements, weights, strict=True) if w}, constant)
        for *weights, constant in basis / units
    ]


def as_matrix(contrasts: Sequence[Contrast]) -> tuple[list[Element], sparse.csr_array, np.ndarray]:
    """The elements that are read, in order, with each contrast's weights and constant."""
    elements = sorted({element for each in contrasts for element in each.weights})
    column = {element: place for place, element in enumerate(elements)}
    matrix = sparse.dok_array((len(contrasts), len(elements)))
    for row, each in enumerate(contrasts):
        for element, weight in each.weights.items():
            matrix[row, column[element]] = weight
    return elements, matrix.tocsr(), np.array([each.constant for each in contrasts])
