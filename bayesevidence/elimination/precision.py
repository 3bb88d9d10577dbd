"""Factorise the precision of a block of variables: minus the Hessian of a log density in them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import sparse

from bayesevidence.budget import SECOND, spend
from bayesevidence.elimination.base import columns
from bayesevidence.graph import expr as ex
from bayesevidence.graph.dependence import degrees, sparsity_patterns
from bayesevidence.graph.expr import Expr
from bayesevidence.graph.gradient import gradient
from bayesevidence.graph.jacobian import TooDenseError, jacobian_products
from bayesevidence.graph.program import Program
from bayesevidence.graph.sums import Addends, decompose
from bayesevidence.numerics.banded import DENSE_UP_TO, Factor, Layout, choose_layout
from bayesevidence.numerics.low_rank import Root
from bayesevidence.numerics.matrix_basis import MatrixBasis
from bayesevidence.target import GRADIENT_WORK, Target

MAX_BASIS = 8
FEWEST_PROBES_FOR_BASIS = 4 * MAX_BASIS
ASSEMBLE_FROM = 50e-6 * SECOND  # Probing that costs less does not repay a search for sparsity.
MAX_ASSEMBLED = 3e7  # Matrix entries handled in that search.


class Derivatives:
    """Expressions for the derivatives of a target's density in some of its `inputs`."""

    def __init__(self, target: Target, inputs: Sequence[Expr]) -> None:
        self.target = target
        self.inputs = inputs
        self.sources = ex.sources_of(inputs)
        self.coordinates = columns(inputs)

    def extra_inputs(self, number: int) -> list[Expr]:
        """A set of inputs shaped like the block's, whose coordinates follow the target's own."""
        bit = self.target.unused_bit + number * len(self.inputs)
        offset = (1 + number) * self.target.dim
        return [
            ex.parameter(offset + x.data.start, x.shape, bit + i) for i, x in enumerate(self.inputs)
        ]

    @cached_property
    def scores(self) -> list[Expr]:
        """The gradient in each input."""
        return gradient([self.target.density], [ex.constant(1.0)], self.inputs)

    @cached_property
    def hessian_products(self) -> list[Expr]:
        """The Hessian times a direction, which is the first set of extra inputs."""
        return gradient(self.scores, self.extra_inputs(0), self.inputs)

    def by_input(self, directions: np.ndarray | sparse.csr_array) -> dict[Expr, np.ndarray]:
        """Directions over all the inputs, cut into the part for each."""
        ends = ex.starts_of(self.inputs)
        return {x: directions[:, ends[i] : ends[i + 1]] for i, x in enumerate(self.inputs)}


def curved_leaves(terms: Sequence[Addends], sources: int) -> list[Expr]:
    """The addends that have a second derivative in these sources."""
    leaves = list({part.expr: None for part in decompose(terms)[0]})
    found = degrees(ex.in_order(leaves), sources)
    return [leaf for leaf in leaves if found[leaf] > 1]


def banded_layout(derivatives: Derivatives) -> Layout:
    target = derivatives.target
    inner = derivatives.coordinates
    hubs = np.zeros(inner.size, bool)
    pattern = sparse.eye_array(inner.size, dtype=bool, format="csr")
    if inner.size > DENSE_UP_TO:
        leaves = curved_leaves(target.terms, derivatives.sources)
        for reach in sparsity_patterns(leaves, derivatives.sources, target.dim):
            hubs |= reach.shared[inner]
            if reach.local is not None:
                local = reach.local[:, inner]
                pattern = pattern + local.T @ local
    sizes = [x.size for x in derivatives.inputs]
    owners = np.repeat(np.arange(len(sizes)), sizes)
    return choose_layout(sparse.csr_array(pattern), hubs, owners, target.work)


class Precision(ABC):
    """Factorises the precision, with the block's coordinates in a good `order`.

    Attributes
    ----------
    size
        The numbers that one factor holds.
    is_triangular
        Whether the factors are.
    tolerance
        How far a log determinant may be out, where that saves much time.
    """

    size: int
    tolerance = 0.0
    is_triangular = True

    def __init__(self, derivatives: Derivatives, order: np.ndarray) -> None:
        self.derivatives = derivatives
        self.order = order
        self.inner = derivatives.coordinates[order]

    @property
    @abstractmethod
    def work(self) -> float:
        """The cost of one factor."""

    @property
    @abstractmethod
    def solve_work(self) -> float:
        """The cost of whitening or colouring one vector of many."""

    @abstractmethod
    def factor(self, points: np.ndarray, ridges: Sequence[float] = ()) -> Root:
        """Where a matrix is indefinite, these multiples of its diagonal are added in turn."""

    def ordered(self, by_input: Sequence[Expr]) -> Expr:
        return ex.take(ex.concat(by_input), self.order)

    @cached_property
    def _products(self) -> Program:
        directions = self.derivatives.target.dim + self.inner
        return Program([self.ordered(self.derivatives.hessian_products)], directions)

    def _times(self, points: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """The Hessian at each point, times each vector."""
        shape = (len(points), *vectors.shape[-2:])
        return self._products(points, np.broadcast_to(vectors, shape))[0]


class BandedPrecision(Precision):
    """A band with a dense border, which is known by its products with a few probes."""

    def __init__(self, derivatives: Derivatives, layout: Layout) -> None:
        super().__init__(derivatives, layout.order)
        self.layout = layout
        self.size = layout.n_probes * layout.order.size

    @cached_property
    def _probes(self) -> np.ndarray:
        """Negated, since the precision is minus the Hessian."""
        return -self.layout.probes()

    @property
    def _probing_work(self) -> float:
        return self._products.work + self._products.work_per_value * self.layout.n_probes

    @cached_property
    def _assembled(self) -> Program | None:
        """Computes the precision from its nonzero entries alone, if that is the quicker way."""
        if self._probing_work < ASSEMBLE_FROM:
            return None
        directions = self.derivatives.by_input(self._probes[:, np.argsort(self.order)])
        allowance = min(1e5 + 5 * self._probing_work, MAX_ASSEMBLED)
        try:
            scores = self.ordered(self.derivatives.scores)
            values, which, places = jacobian_products(scores, directions, allowance)
        except TooDenseError:
            return None
        index = np.zeros(self._probes.shape, int)
        index.flat[places] = 1 + which
        program = Program([ex.take(ex.concat([ex.constant(0.0), values]), index)])
        return program if program.work < self._probing_work else None

    @cached_property
    def _basis(self) -> MatrixBasis | None:
        """A precision such as I + X'X / σ² is a combination of a few fixed matrices."""
        if self._assembled or self.layout.n_probes <= FEWEST_PROBES_FOR_BASIS:
            return None
        target = self.derivatives.target
        if ex.sources_of(self.derivatives.hessian_products) & self.derivatives.sources:
            return None
        points = target.start + np.random.default_rng(0).normal(size=(MAX_BASIS + 1, target.dim))
        points = np.where(target.discrete, target.start, points)
        basis = MatrixBasis(self._times, self._probes)
        return basis if basis.spans(points) else None

    @property
    def work(self) -> float:
        quick = self._assembled or (self._basis and self._products)
        return (quick.work if quick else self._probing_work) + self.layout.work

    @property
    def gradient_work(self) -> float:
        """The cost of a `LogDetGradient`."""
        products = self._assembled.work if self._assembled else self._probing_work
        return GRADIENT_WORK * (products + self.layout.work)

    @property
    def solve_work(self) -> float:
        return self.size / 4 + 10 * self.order.size

    def factor(self, points: np.ndarray, ridges: Sequence[float] = ()) -> Factor:
        spend(len(points) * self.layout.work)
        if self._assembled:
            (products,) = self._assembled(points)
        elif self._basis:
            products = self._basis.products(points)
        else:
            products = self._times(points, self._probes)
        factor = Factor(self.layout, products)
        for ridge in ridges:
            if not (bad := factor.failed & np.isfinite(products).all((1, 2))).any():
                break
            diagonal = np.abs(products[bad] * self._probes)
            typical = diagonal.sum(1, keepdims=True).mean(2, keepdims=True)
            products[bad] -= ridge * self._probes * (diagonal + typical)
            factor = Factor(self.layout, products)
        return factor


class LogDetGradient:
    """d log |P| = tr(P⁻¹ dP), which needs only the entries of P⁻¹ that P has."""

    def __init__(self, precision: BandedPrecision, neighbours: Sequence[Expr]) -> None:
        self.layout = precision.layout
        derivatives = precision.derivatives
        target = derivatives.target
        self._is_assembled = bool(precision._assembled)
        if precision._assembled:
            products = list(precision._assembled.outputs)
            weights = [ex.parameter(target.dim, products[0].shape, target.unused_bit)]
            varied = target.dim + np.arange(products[0].size)
        else:
            products = derivatives.hessian_products
            weights = derivatives.extra_inputs(1)
            varied = np.append(target.dim + precision.inner, 2 * target.dim + precision.inner)
        found = gradient(products, weights, [*neighbours, *derivatives.inputs])
        outputs = [ex.concat(found[: len(neighbours)]), precision.ordered(found[len(neighbours) :])]
        self._program = Program(outputs, varied)

    def __call__(self, points: np.ndarray, factor: Factor) -> list[np.ndarray]:
        """The gradients of -log |P| / 2, in the neighbours and in the block."""
        spend(len(points) * GRADIENT_WORK * self.layout.work)
        weights = -factor.trace_weights(self.layout) / 2
        if self._is_assembled:
            values = weights.reshape(len(points), 1, -1)
        else:
            values = np.dstack([np.broadcast_to(-self.layout.probes(), weights.shape), weights])
        return [x.sum(1) for x in self._program(points, values)]
