"""Whatever is read off a graph must hold at any point. The graphs are seeded and random.

Their constants are small whole numbers, so that zeros, ties and repeated rows are common.
"""

import numpy as np
import pytensor.tensor as pt
import pytest

from bayesevidence.graph import expr as ex
from bayesevidence.graph.curvature import is_concave
from bayesevidence.graph.dependence import degrees, sparsity_patterns
from bayesevidence.graph.program import Program, evaluate
from bayesevidence.graph.selection import only
from bayesevidence.graph.signature import repeats
from bayesevidence.graph.sums import addends, weighted_sum
from bayesevidence.models.interpreter import Interpreter
from bayesevidence.models.translate import Translator

SHAPE = (12, 2)
N = 3
INPUTS = [ex.parameter(0, (N,), 0), ex.parameter(N, (N,), 1)]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


class Grammar:
    """Random arrays of one shape, as functions of two vectors."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.symbols = [pt.vector(shape=(N,)) for _ in INPUTS]

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def data(self, shape=SHAPE):
        low, high = self.pick([(0, 2), (0, 3), (1, 3), (-1, 2)])
        return self.rng.integers(low, high, shape).astype(float)

    def leaf(self):
        x = self.pick([lambda x: x, pt.exp, pt.sigmoid])(self.pick(self.symbols))
        index = self.rng.integers(N, size=(*SHAPE, 2))
        return self.pick(
            [
                lambda: x[index[..., 0]],
                lambda: x[index].sum(-1),
                lambda: pt.dot(self.data((*SHAPE, N)), x),
                lambda: (self.data((np.prod(SHAPE), N)) @ x).reshape(SHAPE),
                lambda: x[0] * self.data(),
                lambda: x[:2] * self.data((SHAPE[0], 1)),
            ]
        )()

    def array(self, depth):
        if not depth:
            return self.leaf()
        a = self.array(depth - 1)
        b = self.array(self.rng.integers(depth))
        c = self.data()
        axis = self.rng.integers(2)
        compare = self.pick([pt.gt, pt.ge, pt.lt, pt.le, pt.eq, pt.neq])
        reducer = self.pick([pt.sum, pt.max, pt.min, pt.prod, pt.logsumexp, pt.mean])
        return self.pick(
            [
                lambda: self.pick([pt.add, pt.sub, pt.mul, pt.maximum, pt.minimum])(a, b),
                lambda: self.pick([pt.add, pt.sub, pt.mul, pt.maximum, pt.logaddexp])(a, c),
                lambda: self.pick([pt.exp, pt.sigmoid, pt.softplus, pt.abs, pt.neg, pt.square])(a),
                lambda: self.pick([pt.log, pt.sqrt, pt.log1p, pt.reciprocal, pt.gammaln])(a),
                lambda: a ** self.pick([-2, -1, 0, 0.5, 1.5, 2, 3, c]),
                lambda: a / self.pick([b, c + 2, pt.exp(b), 1 + pt.exp(a)]),
                lambda: self.pick([1 - a, a * 0.5 + 0.5, -2 * a, pt.log(a + b), pt.log(a * b)]),
                lambda: pt.switch(compare(a, self.pick([0, 1, c])), a, b),
                lambda: pt.switch(c > 0, a, b),
                lambda: compare(a, self.pick([0, 1, -np.inf, np.inf])) * 1.0,
                lambda: pt.broadcast_to(reducer(a, axis, keepdims=True), SHAPE),
                lambda: b - reducer(a, axis, keepdims=True),
                lambda: pt.special.log_softmax(a, axis=1),
                lambda: pt.cumsum(a, axis),
                lambda: a[self.rng.integers(SHAPE[0], size=SHAPE[0])],
                lambda: pt.concatenate([a[:5], b[5:]]),
                lambda: a[1::2].inc(b[::2]),
                lambda: a @ b[:2],
            ]
        )()


def examples(seed, n=15):
    """Each graph as we read it, some points, and PyTensor's values there, NaN where unsteady."""
    grammar = Grammar(seed)
    rng = grammar.rng
    for _ in range(n):
        graph = grammar.array(rng.integers(1, 4))
        ours = Translator(dict(zip(grammar.symbols, INPUTS, strict=True)), np.zeros(2 * N))(graph)
        points = rng.normal(size=(3, 2 * N))
        values = []
        for point in points:
            known = dict(zip(grammar.symbols, np.split(point, 2), strict=True))
            runs = np.array([Interpreter(known, each)(graph) for each in (None, rng, rng)], float)
            steady = np.ptp(runs, axis=0) < 1e-9 * (1 + np.abs(runs[0]))
            values.append(np.where(steady & (np.abs(runs[0]) < 1e6), runs[0], np.nan).ravel())
        if ours.sources:
            yield ours, points, np.array(values), rng


def assert_agrees(found, expected):
    compared = np.isfinite(expected)
    np.testing.assert_allclose(
        np.reshape(found, expected.shape)[compared], expected[compared], 1e-6, 1e-6
    )


seeds = pytest.mark.parametrize("seed", range(6))


@seeds
def test_values_selections_and_sums_are_pytensors(seed):
    for ours, points, values, rng in examples(seed):
        assert_agrees(evaluate(ours, points), values)
        index = rng.integers(ours.size, size=5)
        assert_agrees(evaluate(only(ours, index), points), values[:, index])
        weights = rng.integers(-1, 3, ours.size) * 1.0
        rows = rng.integers(3, size=ours.size)
        sums = np.array([np.bincount(rows, weights * each, 3) for each in values])
        assert_agrees(evaluate(weighted_sum([addends(ours, weights, rows)], 3), points), sums)


@seeds
def test_elements_that_are_merged_are_equal(seed):
    for ours, _, values, _ in examples(seed):
        first, which = repeats(ours, np.inf)
        merged = values[:, first[which]]
        assert_agrees(np.where(np.isnan(merged), values, merged), values)


@seeds
def test_bounds_hold(seed):
    for ours, points, _, _ in examples(seed):
        nodes = [each for each in ex.in_order([ours]) if each.sources]
        for node, values in zip(nodes, Program(nodes)(points), strict=True):
            low, high = node.bounds.low, node.bounds.high
            assert not ((values < low - 1e-9) | (values > high + 1e-9)).any(), node.op
            assert not (node.bounds.positive and (values < 0).any()), node.op


@seeds
def test_an_element_ignores_the_coordinates_that_it_is_said_to(seed):
    for ours, points, _, _ in examples(seed):
        (pattern,) = sparsity_patterns([ours], 0b11, 2 * N)
        read = pattern.shared | (False if pattern.local is None else pattern.local.toarray())
        moved = points[0] + np.eye(2 * N + 1, 2 * N, -1)
        values = evaluate(ours, moved).reshape(len(moved), -1).astype(float)
        assert not ((np.abs(values[1:] - values[0]) > 1e-9).T & ~read).any()


@seeds
def test_degrees_and_curvature_hold_along_lines(seed):
    for ours, points, _, rng in examples(seed):
        for sources in (0b01, 0b11):
            direction = rng.normal(size=2 * N) * np.repeat([1, sources >> 1], N)
            line = points[0] + np.linspace(-1, 1, 21)[:, None] * direction
            values = evaluate(ours, line).reshape(len(line), -1).astype(float)
            values[:, ~(np.abs(values) < 1e4).all(0)] = 0.0
            degree = degrees(ex.in_order([ours]), sources)[ours]
            if degree <= 2:
                np.testing.assert_allclose(np.diff(values, int(degree) + 1, 0), 0, atol=1e-8)
            for sign in (-1.0, 1.0):
                if is_concave([addends(ours, sign)], sources):
                    assert (sign * np.diff(values.sum(1), 2) < 1e-8).all()
