"""Integrate out independent groups of latent values, all groups at once.

Within a group, discrete coordinates are summed, continuous ones get a quadrature rule centred
and scaled at the group's own mode, and one that is conditionally Gaussian is done exactly.
This is adaptive Gauss–Hermite quadrature (Liu and Pierce 1994), with trapezoid rules for groups
that are far from Gaussian: log m(θ) = Σ_groups log Σ_nodes weight × exp(terms(θ, node)).

Unless a group's density is provably log-concave, its modes are searched for. Each gets
a rule of its own, and a partition of unity shares the density out among them.
"""

import copy
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Self

import numpy as np
from scipy import special

from bayesevidence.budget import SECOND, spend
from bayesevidence.elimination.base import BLOCK, Elimination, chunks
from bayesevidence.elimination.discrete import TAILS_CHECK, States
from bayesevidence.elimination.groups_predictive import LatentGroups
from bayesevidence.elimination.partition import GroupSet, find_groups
from bayesevidence.elimination.predictive import Predictive, Rows
from bayesevidence.elimination.shared_grid import SharedGrid, weighted_gradient
from bayesevidence.elimination.state_sums import StateSum
from bayesevidence.elimination.warm_start import WarmStart
from bayesevidence.graph import expr as ex
from bayesevidence.graph.curvature import is_concave
from bayesevidence.graph.dependence import degrees
from bayesevidence.graph.gradient import gradient
from bayesevidence.graph.program import Program
from bayesevidence.graph.signature import same_rows
from bayesevidence.graph.sums import Addends, weighted_sum
from bayesevidence.numerics import rules
from bayesevidence.numerics.logs import log_sum_exp
from bayesevidence.numerics.modes import Modes, log_volume
from bayesevidence.numerics.newton import HUGE, along, newton_ascent
from bayesevidence.target import Target
from bayesevidence.wording import counted, listed

MAX_GROUP_STATES = 2**13
NODE_WORK = 15  # Rough nanoseconds to place one coordinate of one node.
NEWTON_WORK = 300  # The same to solve for one entry of one group's curvature.
MAX_NEWTON_STEPS = 25
RESCALINGS_IF_CONCAVE = 8
MAX_WORK = SECOND / 4  # At one point. A dearer rule is never used.
NEAR_MODE = 5  # Standard deviations, within which a NaN matters.
LOOSER_IN_SEVERAL = 10  # Multiplies the tolerance, as a finer rule then costs far more.
BIAS_ALLOWED = 3  # In tolerances. Gauss–Hermite rules err smoothly, so theirs can be larger.
HERMITE_BIAS_ALLOWED = 30
RESOLUTION = 1e-13  # The least width of a mode, relative to its place.
# A mode is unresolved if it falls by so many nats, on both sides, within this much of its width.
UNRESOLVED_FALL = 10
UNRESOLVED_STEP = 1e-3
N_STARTS = (8, 64)  # For each group: at first, and if those end in several places.
DRAWS_PER_START = 64
SEARCH_WORK = SECOND / 400  # For each start, to find good draws.
MAX_MODES = 8
N_BARREN = (4, 10)
N_SEARCHED = 40  # Prior draws of the other parameters, at which modes are sought.
MODERATE = 2.0  # On a transformed scale, they stay this near the initial point.
VALLEY_PROBES = (0.2, 0.5, 0.77)  # Uneven, in case the density is periodic.
VALLEY_DEPTH = 0.3  # Nats. A lattice is refined until it covers modes that are less separate.
FEWEST_TO_MERGE = 40
MOST_DISTINCT = 0.6  # The share of the groups above which merging does not repay.
GRID_GAIN = 1.5  # A shared grid must be so many times cheaper, as it will not suit every point.
NO_TAILS = 2e-5  # Nats, by which a rule that reaches ten times as far may differ.
NEGLIGIBLE_MODE = 14.0  # Nats below the heaviest of its group.
LEAST_WEIGHT = 1e-12  # A lighter node may overflow, and is left out of a gradient.


class GroupIntegral:
    """The integral over each group of one set."""

    def __init__(self, target: Target, groups: GroupSet) -> None:
        self.target = target
        members = groups.members
        self.groups = groups
        self.n_groups = len(members)
        discrete = target.discrete[members[0]]
        self.states = States(target, members[:, discrete], groups.counts)
        self.density = density = weighted_sum(groups.terms, self.n_groups)
        self.smooth = members[:, ~discrete]
        self.gaussian = members[:, :0]
        outputs = self._split_off_gaussian(density) if members.shape[1] > 1 else []
        self.varied = varied = np.hstack([self.smooth, self.gaussian]).T.ravel()
        self._density = Program([density], varied)
        self._parabola = Program(outputs, varied)
        self.k = self.smooth.shape[1]
        self.level = 0
        names = target.names(varied)
        sources = sum(each.input.sources for each in target.variables if each.name in names)
        self.is_log_concave = not self.k or is_concave(groups.terms, sources)
        shape = (int(self.states.count), 1, self.n_groups, self.k)  # The second axis is the mode.
        self._centres = np.broadcast_to(target.start[self.smooth], shape)
        self._scales = np.broadcast_to(np.eye(self.k), (*shape, self.k))
        self._counts = np.ones((shape[0], self.n_groups), int)  # Of the modes that differ.
        self.has_too_many_modes = False
        self._has_searched = False
        self._has_long_tails = not self.is_log_concave
        # A copy that serves near the posterior, with one mode for each group and a warm start.
        self._near: GroupIntegral | None = None
        self._warm_start: WarmStart | None = None
        self._is_plain = self.is_log_concave and self.k and not discrete.any()

    @functools.cached_property
    def merged(self) -> "GroupIntegral":
        """The same integral, with one group standing for all that have the same density."""
        if not (self.is_log_concave and self.states.whole) or self.n_groups < FEWEST_TO_MERGE:
            return self
        hashes = np.random.default_rng(0).random((2, self.target.dim))
        hashes[:, self.groups.members] = hashes[:, self.groups.members[:1]]
        labels = same_rows(self.groups.terms, self.n_groups, hashes)
        if labels.max() >= MOST_DISTINCT * self.n_groups:
            return self
        merged = GroupIntegral(self.target, self.groups.merged(labels))
        return merged if merged.is_log_concave else self

    @functools.cached_property
    def working(self) -> "GroupIntegral | StateSum":
        """The cheapest way to `marginal` and its gradient."""
        if self.varied.size:
            return self.merged
        return StateSum.of(self.target, self.merged.groups, self.states) or self.merged

    @functools.cached_property
    def _grid(self) -> SharedGrid | None:
        single = self._is_plain and self.groups.members.shape[1] == 1
        return SharedGrid.of(self.target, self.groups) if single else None

    @property
    def _cheaper_grid(self) -> SharedGrid | None:
        grid = self._grid
        return grid if grid and GRID_GAIN * grid.work < self.work(self.level) else None

    @property
    def marginal_work(self) -> float:
        grid = self._cheaper_grid
        return grid.work if grid else (self._near or self).work(self.level)

    def _split_off_gaussian(self, density: ex.Expr) -> list[ex.Expr]:
        """Set aside a column in which the density is a parabola; give its slope and curvature."""
        order = ex.in_order([density])
        for column, coordinates in enumerate(self.smooth.T):
            for x in (variable.input for variable in self.target.variables):
                inside = (self.smooth >= x.data.start) & (self.smooth < x.data.stop)
                owns_column = inside[:, column].all() and inside.sum() == self.n_groups
                if owns_column and degrees(order, x.sources)[density] == 2:
                    one = [ex.constant(1.0)]
                    index = coordinates - x.data.start
                    slope = ex.take(gradient([density], one, [x])[0], index)
                    self.gaussian = coordinates[:, None]
                    self.smooth = np.delete(self.smooth, column, 1)
                    return [slope, ex.take(gradient([slope], one, [x])[0], index)]
        return []

    @property
    def n_modes(self) -> int:
        return self._centres.shape[1]

    @property
    def n_multimodal(self) -> int:
        """How many groups have shown more than one mode."""
        return int((self._counts > 1).any(0).sum())

    @property
    def check_level(self) -> int:
        """The finer, unbiased rule that the working rule is checked against."""
        # In one dimension it can afford to reach long tails.
        least = 1 if self.k != 1 else 4 if self._has_long_tails else 2
        return min(max(self.level + 1, rules.FIRST_LATTICE + least), rules.N_LEVELS - 1)

    def work(self, level: int) -> float:
        per_node = (
            self._density.work_per_value + self._parabola.work + NODE_WORK * self.n_groups * self.k
        )
        nodes = rules.n_nodes(level, self.k) + 2 * (self.k**2 + self.k + bool(self.k))
        return (
            self.states.typical_count
            * self.n_modes
            * (self._density.work + nodes * per_node + NEWTON_WORK * self.n_groups * self.k**2)
        )

    def _evaluate(
        self, points: np.ndarray, smooth: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each group's log density at nodes (row, node, group, k); its Gaussian's mean and sd."""
        values = smooth.mT.reshape(*smooth.shape[:2], -1)
        if not self.gaussian.size:
            return self._density(points, values)[0], smooth[..., :0], smooth[..., :0]
        values = np.concatenate([values, np.zeros(smooth.shape[:3])], axis=-1)
        slope, curvature = self._parabola(points, values)
        mean = -slope / curvature
        sd = (-curvature) ** -0.5
        values[..., -self.n_groups :] = mean
        peak = self._density(points, values)[0]
        return peak + np.log(math.sqrt(2 * math.pi) * sd), mean[..., None], sd[..., None]

    def _ascend(self, points: np.ndarray, centres: np.ndarray, scales: np.ndarray) -> Modes:
        if not self.k:
            return Modes(
                centres, scales, np.zeros(centres.shape[:2]), np.ones(centres.shape[:2], bool)
            )
        modes = newton_ascent(
            lambda rows, u: self._evaluate(points[rows], u)[0],
            centres,
            scales,
            max_steps=MAX_NEWTON_STEPS,
            rescalings=RESCALINGS_IF_CONCAVE if self.is_log_concave else math.inf,
        )
        # A peak narrower than doubles can resolve would be counted at the width of the last scale.
        is_fine = (modes.widths < RESOLUTION * np.abs(modes.points)).any(-1)
        rows = np.flatnonzero((is_fine | ~modes.converged).any(1))
        if rows.size:
            steps = UNRESOLVED_STEP * modes.scales[rows].transpose(0, 3, 1, 2)
            sides = modes.points[rows, None] + np.hstack([steps, -steps])
            falls = modes.values[rows, None] - self._evaluate(points[rows], sides)[0]
            narrower = (np.minimum(*np.split(falls, 2, axis=1)) > UNRESOLVED_FALL).any(1)
            modes.values[rows] = np.where(narrower | is_fine[rows], np.nan, modes.values[rows])
        return modes

    def _modes(self, points: np.ndarray, states: States) -> tuple[np.ndarray, Modes]:
        """The points in each state and for each mode, and where those modes now lie."""
        expanded = np.repeat(states.expand(points), self.n_modes, axis=0)
        state, mode = np.divmod(np.arange(len(expanded)), self.n_modes)
        # States beyond those that have a remembered mode start from the last that has.
        state = np.minimum(state % int(states.count), len(self._centres) - 1)
        centres = self._centres[state, mode]
        if self._warm_start:
            centres = centres + self._warm_start.shifts(expanded).reshape(centres.shape)
        return expanded, self._ascend(expanded, centres, self._scales[state, mode])

    def _log_weights(self, modes: Modes, u: np.ndarray) -> np.ndarray | float:
        """The volume of each mode's rule, times that mode's share of the density at its nodes u."""
        if not self.k:
            return 0.0
        volume = np.where(np.isnan(modes.values), -np.inf, log_volume(modes.scales))[:, None]
        if self.n_modes == 1:
            return volume
        rows = np.arange(len(u))
        usable = np.isfinite(log_volume(modes.scales))
        inverses = np.linalg.inv(np.where(usable[..., None, None], modes.scales, np.eye(self.k)))

        def nearness(of: np.ndarray) -> np.ndarray:
            offsets = along(inverses[of, None], u - modes.points[of, None])
            return np.fmax(modes.values[of, None] - (offsets**2).sum(-1) / 2, -HUGE)

        siblings = [nearness(rows - rows % self.n_modes + mode) for mode in range(self.n_modes)]
        return volume + nearness(rows) - functools.reduce(np.logaddexp, siblings)

    def _blocks(
        self, expanded: np.ndarray, modes: Modes, level: int, shift: np.ndarray | float = 0.0
    ) -> Iterator[tuple[np.ndarray, ...]]:
        """Log masses of the nodes, a block at a time, with the nodes and their Gaussians."""
        step = max(1, BLOCK // (len(expanded) * self.n_groups))
        start = 0
        while (nodes := rules.rule(level, self.k, slice(start, start + step), shift))[1].size:
            u = modes.points[:, None] + (along(modes.scales[:, None], nodes[0]) if self.k else 0.0)
            spend(NODE_WORK * u.size)
            values, mean, sd = self._evaluate(expanded, u)
            undefined = ~(values < np.inf)
            if undefined.any():
                # Overflow far from the mode is harmless. Near it, the caller must hear.
                near = (np.abs(nodes[0]) < NEAR_MODE).all(-1) & (modes.values > -np.inf)[:, None]
                values = np.where(undefined, np.where(near, np.nan, -np.inf), values)
            yield values + nodes[1] + self._log_weights(modes, u), u, mean, sd
            start += step

    def _chunks(self, points: np.ndarray, states: States) -> list[np.ndarray]:
        probes = self.n_groups * (self.k**2 + self.k + 1)
        return chunks(points, 2 * states.count * self.n_modes * max(probes, points.shape[1]))

    def _masses(
        self, points: np.ndarray, states: States, level: int | None = None
    ) -> Iterator[np.ndarray]:
        """The log integrals, shaped (point, state, group), a chunk of the points at a time."""
        for chunk in self._chunks(points, states):
            blocks = self._blocks(*self._modes(chunk, states), level or self.level)
            masses = functools.reduce(np.logaddexp, (log_sum_exp(block[0], 1) for block in blocks))
            masses = masses.reshape(len(chunk), -1, self.n_modes, self.n_groups)
            yield log_sum_exp(masses, 2)

    def marginal(self, points: np.ndarray) -> np.ndarray:
        """The sum of the groups' log integrals."""
        totals = np.full(len(points), np.nan)
        level = self.level
        if (grid := self._cheaper_grid) and grid.nodes.size:
            totals = grid.marginal(points)
            level = self._level_beside_grid
        elif self._near and (near := self._near._is_near(points)).any():
            totals[near] = self._near._at_modes(points[near], level)
        if (left := np.isnan(totals)).any():
            totals[left] = self._at_modes(points[left], level)
        return totals

    def _is_near(self, points: np.ndarray) -> np.ndarray:
        assert self._warm_start is not None
        return self._warm_start.is_near(points)

    @property
    def _level_beside_grid(self) -> int:
        """As precise as the shared grid, since the correction may never see where that fails."""
        return max(self.level, rules.FIRST_LATTICE + 2)

    def _at_modes(self, points: np.ndarray, level: int) -> np.ndarray:
        masses = functools.partial(self._masses, level=level)
        return self.states.total(masses, points, MAX_GROUP_STATES)

    def differentiated(self, neighbours: list[ex.Expr]) -> Callable[[np.ndarray], np.ndarray]:
        """The gradient of `marginal` in these inputs."""
        program = weighted_gradient(self.target, self.density, self.varied, neighbours)
        on_grid = functools.cache(lambda grid: grid.gradient_program(neighbours))

        def at(points: np.ndarray) -> np.ndarray:
            if not ((grid := self._cheaper_grid) and grid.nodes.size):
                return self._gradient(points, program, self.level)
            found = grid.gradient(points, on_grid(grid))
            if (missed := np.isnan(found).any(1)).any():
                found[missed] = self._gradient(points[missed], program, self._level_beside_grid)
            return found

        return at

    def _gradient(self, points: np.ndarray, program: Program, level: int) -> np.ndarray:
        """The joint gradient, averaged over each group's nodes and states."""
        width = self.states.count * rules.n_nodes(level, self.k) * max(self.varied.size, 1)
        means = []
        for chunk in chunks(points, width):
            expanded, values, log_weights = self.nodes(chunk, level, 0)
            masses = np.fmax(self._density(expanded, values)[0] + log_weights, -np.inf)
            by_point = masses.reshape(len(chunk), -1, self.n_groups)
            weights = special.softmax(by_point, 1).reshape(masses.shape)
            n_columns = self.varied.size // self.n_groups
            heaviest = np.take_along_axis(values, np.tile(masses.argmax(1)[:, None], n_columns), 1)
            values = np.where(np.tile(weights > LEAST_WEIGHT, n_columns), values, heaviest)
            (gradients,) = program(expanded, np.dstack([values, weights * self.groups.counts]))
            means.append(gradients.reshape(len(chunk), -1, gradients.shape[-1]).sum(1))
        return np.concatenate(means)

    def start_from(self, point: np.ndarray) -> None:
        """Several modes stay where they were found, since at this point some may have merged."""
        self._near = None
        modes = self._modes(point[None], self.states)[1]
        if self._cheaper_grid and self._grid:
            self._grid.cover(modes)
        if self.k and self.n_modes == 1 and modes.converged.all():
            self._centres = modes.points[:, None]
            self._scales = modes.scales[:, None]
            self._counts = np.ones(modes.values.shape, int)

    def draw(self, points: np.ndarray, rng: np.random.Generator, level: int) -> np.ndarray:
        """Draw the groups in place from a randomly shifted lattice, and give its log integral."""
        if self.states.whole:
            return self._draw(points, self.states, rng, level)
        totals = np.empty(len(points))
        for rows, states, _ in self.states.sums(self._masses, points, MAX_GROUP_STATES):
            some = points[rows]
            totals[rows] = self._draw(some, states.wider(), rng, level)
            points[rows] = some
        return totals

    def _draw(
        self, points: np.ndarray, states: States, rng: np.random.Generator, level: int
    ) -> np.ndarray:
        totals = []
        for chunk in self._chunks(points, states):
            expanded, modes = self._modes(chunk, states)
            shift = rng.random(modes.points[:, None].shape) - 0.5
            shape = modes.values.shape
            mass = score = np.full(shape, -np.inf)
            chosen = np.zeros((*shape, self.k + self.gaussian.shape[1]))
            for masses, u, mean, sd in self._blocks(expanded, modes, level, shift):
                mass = np.logaddexp(mass, log_sum_exp(masses, 1))
                # The Gumbel-max trick picks a node in proportion to its mass, block by block.
                masses = masses - np.log(rng.standard_exponential(masses.shape))
                at = np.argmax(masses, 1)[:, None, :, None]
                u, mean, sd, top = (
                    np.take_along_axis(each, at, 1)[:, 0]
                    for each in (u, mean, sd, masses[..., None])
                )
                drawn = np.concatenate([u, mean + sd * rng.standard_normal(sd.shape)], axis=-1)
                chosen = np.where(top > score[..., None], drawn, chosen)
                score = np.maximum(score, top[..., 0])
            by_state = (len(chunk), int(states.count) * self.n_modes, self.n_groups)
            state = np.argmax(score.reshape(by_state), 1)
            chosen = np.take_along_axis(
                chosen.reshape(*by_state, chosen.shape[-1]), state[:, None, :, None], 1
            )
            chunk[:, np.hstack([self.smooth, self.gaussian])] = chosen[:, 0]
            chunk[:, states.columns] = states.values(state // self.n_modes)
            totals.append(log_sum_exp(mass.reshape(by_state), 1) @ self.groups.counts)
        return np.concatenate(totals)

    def nodes(
        self, points: np.ndarray, level: int, gaussian_level: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A rule over every continuous coordinate, for integrands other than the density itself.

        Gives the points in each state, the values of `varied` at each node, and the log weights.
        """
        expanded, modes = self._modes(points, self.states)
        offsets, log_weights = rules.rule(level, self.k, slice(None))
        u = modes.points[:, None] + (along(modes.scales[:, None], offsets) if self.k else 0.0)
        log_weights = log_weights + self._log_weights(modes, u)
        if self.gaussian.size:
            mean, sd = (each[:, :, None] for each in self._evaluate(expanded, u)[1:])
            offsets, inner_weights = rules.rule(gaussian_level, 1, slice(None))
            u = np.concatenate([np.repeat(u[:, :, None], len(offsets), 2), mean + sd * offsets], -1)
            log_weights = log_weights[..., None, :] + inner_weights + np.log(sd[..., 0])
        log_weights = np.broadcast_to(log_weights, u.shape[:-1]).reshape(len(u), -1, self.n_groups)
        return expanded, u.mT.reshape(*log_weights.shape[:2], -1), log_weights

    def tune(self, points: np.ndarray, rng: np.random.Generator, tolerance: float) -> None:
        """Choose the cheapest rule whose error barely varies; the mean error is corrected later."""
        # Where one range serves for all points, as in a predictive, it must serve for these.
        if not self.states.whole:
            *_, (_, self.states, _) = self.states.sums(self._masses, points, MAX_GROUP_STATES)
        if not self.is_log_concave:
            self.search(points[:1], rng)
        tolerance *= LOOSER_IN_SEVERAL if self.k > 1 else 1
        checked_at = None
        while self.k:
            if checked_at != self.check_level:
                fine = self.draw(points.copy(), rng, self.check_level)
                checked_at = self.check_level
            errors = (self._at_modes(points, self.level) - fine)[np.isfinite(fine)]
            is_hermite = self.level < rules.FIRST_LATTICE
            bias_allowed = HERMITE_BIAS_ALLOWED if is_hermite else BIAS_ALLOWED
            good = not errors.size or (
                errors.std() < tolerance and abs(errors.mean()) < bias_allowed * tolerance
            )
            if good or not self.refine():
                break
        if self._has_long_tails and self.k == 1 and self.check_level > self.level + 1:
            nearer = self.draw(points.copy(), rng, rules.FIRST_LATTICE + 2)
            self._has_long_tails = not (np.abs(nearer - fine) < NO_TAILS).all()
        if self.k and self.states.count == 1:
            modes = self._modes(points, self.states)[1]
            self._near = self._warmed_up(points, modes)
            if self._grid:
                self._grid.cover(modes)

    def _warmed_up(self, points: np.ndarray, modes: Modes) -> "GroupIntegral | None":
        """A copy for points like these, unless some group has a second mode that matters there."""
        modes = modes[np.arange(len(modes)).reshape(-1, self.n_modes)]
        rows, _, groups = np.ogrid[: len(points), :1, : self.n_groups]
        best = modes[rows, np.fmax(modes.log_masses, -np.inf).argmax(1)[:, None], groups]
        is_same = (np.abs(modes.points - best.points) < best.widths).all(-1)
        is_light = modes.log_masses < best.log_masses - NEGLIGIBLE_MODE
        if not ((is_same | is_light).all() and best.converged.all()):
            return None
        near = copy.copy(self)
        near._centres = best.points[:1]
        near._scales = best.scales[:1]
        near._warm_start = WarmStart.fitted(
            lambda each: near._modes(each, self.states)[1].points.reshape(len(each), -1),
            points,
            np.setdiff1d(self.target.coordinates, self.groups.members),
        )
        reached = near._modes(points, self.states)[1]
        agrees = (np.abs(reached.points - best.points[:, 0]) < best.widths[:, 0]).all()
        return near if near._warm_start and agrees else None

    def search(self, points: np.ndarray, rng: np.random.Generator) -> None:
        """Remember every mode of each group at these points, however light it is there.

        It stops after some points in a row that show nothing new, and sooner if none ever has.
        """
        n_barren = 0
        for point in points:
            if self.has_too_many_modes or n_barren > N_BARREN[self.n_modes > 1]:
                return
            n_barren += 1
            for n_starts in N_STARTS:
                if not self._found_more(point[None], n_starts, rng):
                    break
                n_barren = 0

    def _ends(
        self, expanded: np.ndarray, scales: np.ndarray, n: int, rng: np.random.Generator
    ) -> Modes:
        """Where n runs end, (state, run, group), of which half start from good prior draws."""
        affordable = SEARCH_WORK * n / (len(expanded) * self._density.work_per_value)
        n_draws = int(np.clip(min(affordable, BLOCK / self.target.dim), n, DRAWS_PER_START * n))
        draws = self.target.guess(n_draws, rng)[:, self.smooth]
        draws = np.broadcast_to(draws, (len(expanded), *draws.shape))
        order = np.argsort(-self._evaluate(expanded, draws)[0], axis=1)[:, : n // 2, :, None]
        starts = np.concatenate(
            np.hstack([np.take_along_axis(draws, order, 1), draws[:, : n // 2]])
        )
        ends = self._ascend(np.repeat(expanded, n, axis=0), starts, np.repeat(scales, n, axis=0))
        return ends[np.arange(len(ends)).reshape(-1, n)]

    def _found_more(self, point: np.ndarray, n: int, rng: np.random.Generator) -> bool:
        """Add the ends of n runs that a valley separates from every known mode."""
        expanded, known = self._modes(point, self.states)
        expanded = expanded[:: self.n_modes]
        known = known[np.arange(len(known)).reshape(-1, self.n_modes)]
        ends = self._ends(expanded, known.scales[:, 0], n, rng)
        # Where a known mode was not reached, there is nothing to compare with.
        possible = np.isfinite(known.values)
        if not self._has_searched:
            # The initial point is no mode of a group that is impossible there.
            self._counts = possible[:, 0].astype(int)
            self._has_searched = True
        judged = (known.converged | ~possible).all(1, keepdims=True)
        masses = np.where(judged & ends.converged, np.fmax(ends.log_masses, -np.inf), -np.inf)

        def forget_ends_at(mode: Modes) -> None:
            paths = (ends.points + share * (mode.points - ends.points) for share in VALLEY_PROBES)
            lowest = np.fmin.reduce([self._evaluate(expanded, each)[0] for each in paths])
            joined = lowest > np.minimum(ends.values, mode.values) - VALLEY_DEPTH
            masses[joined & np.isfinite(mode.values)] = -np.inf

        for mode in range(self.n_modes):
            forget_ends_at(known[:, [mode]])
        states, _, groups = np.ogrid[: len(masses), :1, : self.n_groups]
        found = np.isfinite(masses).any()
        while (is_new := np.isfinite(masses).any(1)).any() and not self.has_too_many_modes:
            chosen = states, masses.argmax(1)[:, None], groups
            self._remember(ends[chosen][:, 0], is_new)
            forget_ends_at(ends[chosen])
            masses[chosen] = -np.inf
        return bool(found) and not self.has_too_many_modes

    def _remember(self, modes: Modes, is_new: np.ndarray) -> None:
        """Put new modes (state, group) in their groups' next places. Others repeat a mode."""
        states = np.minimum(np.arange(len(is_new)), len(self._centres) - 1)
        counts = np.broadcast_to(self._counts[states], is_new.shape)
        if counts[is_new].max() == MAX_MODES:
            self.has_too_many_modes = True
            return
        places = np.arange(max(self.n_modes, counts[is_new].max() + 1)) % self.n_modes
        self._centres = self._centres[states][:, places]
        self._scales = self._scales[states][:, places]
        state, group = np.nonzero(is_new)
        self._centres[state, counts[is_new], group] = modes.points[is_new]
        self._scales[state, counts[is_new], group] = modes.scales[is_new]
        self._counts = counts + is_new

    def refine(self) -> bool:
        finer = (
            bool(self.k)
            and self.level < rules.N_LEVELS - 2
            and self.work(self.level + 1) < MAX_WORK
        )
        self.level += finer
        if self.n_modes > 1:
            # What made the rule seem too coarse may be a mode that was left out.
            self._near = None
        return finer


class Groups(Elimination):
    """Integrates out every set of independent groups."""

    exact = False

    def __init__(self, target: Target, sets: Sequence[GroupSet], rest: list[Addends]) -> None:
        super().__init__(target, np.concatenate([each.members.ravel() for each in sets]), rest)
        self.sets = sets
        self.integrals = [GroupIntegral(target, each) for each in sets]
        self.exact = all(not each.k and each.states.whole for each in self.integrals)
        if not all(each.is_log_concave for each in self.integrals):
            self.check = "a search for modes in each group"
        elif not all(each.states.whole for each in self.integrals):
            self.check = TAILS_CHECK
        self._searched = False
        steps = []
        for groups, integral in zip(sets, self.integrals, strict=True):
            what = "group effect" if integral.k or integral.gaussian.size else "discrete value"
            names = listed(target.names(groups.members.ravel()))
            how = "quadrature" if integral.k else "summing"
            steps.append(f"{counted(groups.members.size, what)} ({names}) by {how}")
        self.description = ", ".join(steps)

    @classmethod
    def find(cls, target: Target) -> Self | None:
        sets, rest = find_groups(target)
        discrete = (each.members[:, target.discrete[each.members[0]]] for each in sets)
        few_states = all(States(target, each).count <= MAX_GROUP_STATES for each in discrete)
        return cls(target, sets, rest) if sets and few_states else None

    @property
    def _merged(self) -> list[GroupIntegral]:
        return [each.merged for each in self.integrals]

    @property
    def work(self) -> float:
        return sum(each.working.marginal_work for each in self.integrals)

    @property
    def draw_work(self) -> float:
        return self.work + 2 * sum(each.work(each.check_level) for each in self.integrals)

    @property
    def differentiable(self) -> bool:
        whole = all(each.states.whole for each in self.integrals)
        return whole and bool(self._gradients)

    @functools.cached_property
    def _gradients(self) -> list[Callable[[np.ndarray], np.ndarray]]:
        return [each.working.differentiated(self.neighbours) for each in self.integrals]

    def marginal(self, points: np.ndarray) -> np.ndarray:
        return np.sum([each.working.marginal(points) for each in self.integrals], 0)

    def gradient(self, points: np.ndarray) -> np.ndarray:
        return np.sum([each(points) for each in self._gradients], 0)

    def draw(self, points: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        return self._draw(points, rng, [each.check_level for each in self.integrals])

    def quick_draw(
        self, points: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        levels = [max(each.level, rules.FIRST_LATTICE) for each in self.integrals]
        return self._draw(points, rng, levels)

    def _draw(
        self, points: np.ndarray, rng: np.random.Generator, levels: list[int]
    ) -> tuple[np.ndarray, np.ndarray]:
        drawn = points.copy()
        pairs = zip(self.integrals, levels, strict=True)
        fine = sum(each.draw(drawn, rng, level) for each, level in pairs)
        return drawn, np.zeros(len(points)) if self.exact else fine - self.marginal(points)

    def predictive(self, rows: Rows) -> Predictive | None:
        return LatentGroups(self, rows.places) if rows.normalised else None

    def start_from(self, point: np.ndarray) -> None:
        for integral in dict.fromkeys(self.integrals + self._merged):
            integral.start_from(point)
            if not (integral.is_log_concave or self._searched):
                integral.search(
                    np.vstack([point, self._across_the_prior()]), np.random.default_rng(0)
                )
        self._searched = True
        self.modes_multiply = sum(each.n_multimodal for each in self.integrals) > 1

    def _across_the_prior(self) -> np.ndarray:
        """A mode that is light at one point may be all that matters at another."""
        target = self.target
        points = target.guess(N_SEARCHED, np.random.default_rng(0))
        for span in (each.input.data for each in target.variables if each.transform):
            start = target.start[span]
            points[:, span] = points[:, span].clip(start - MODERATE, start + MODERATE)
        return np.where(np.isin(np.arange(target.dim), target.coordinates), points, target.start)

    @property
    def problem(self) -> str:
        crowded = [each.smooth.ravel() for each in self.integrals if each.has_too_many_modes]
        if not crowded:
            return ""
        names = listed(self.target.names(np.concatenate(crowded)))
        return (
            f"Each value of {names} can have over {MAX_MODES} modes, so some mass may be missing. "
            "If it is an angle or a phase, give it a prior on one period."
        )

    def tune(self, points: np.ndarray, rng: np.random.Generator, tolerance: float) -> None:
        self.start_from(points[0])
        for integral in self.integrals:
            integral.merged.tune(points, rng, tolerance)
            integral.level = integral.merged.level

    def refine(self) -> bool:
        refined = [each.refine() for each in self._merged]
        for integral in self.integrals:
            integral.level = integral.merged.level
        return any(refined)
