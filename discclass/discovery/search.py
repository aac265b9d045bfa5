"""The search over the number of components: start with many, then merge and split while the evidence rises."""

import numpy as np

from discclass.discovery.components import Components, Moments
from discclass.discovery.em import MAX_CYCLE_COUNT, MIN_LN_RESPONSIBILITY, EMSolver, EMState
from discclass.discovery.prior import TINY, Prior, compute_ln_count_factor
from discclass.numerics import Array, normalise

INITIAL_COMPONENT_COUNT = 16
MIN_SPLIT_ROWS = 4
TRIAL_CYCLE_COUNT = 3  # EM cycles for a state that is about to be merged
# A merge that loses less ln evidence than this may still gain after EM, so the best few are tried.
MAX_TRIAL_MERGE_LOSS = 15.0
MAX_TRIAL_MERGE_LOSS_PER_ROW = 2e-3
TRIAL_MERGE_COUNT = 2


def _merge_moments(moments: Moments, pairs: Array) -> Moments:
    """Return `moments` with the second component of each of the disjoint (P, 2) `pairs` added to the first."""
    membership = np.eye(len(moments))
    membership[pairs[:, 0], pairs[:, 1]] = 1
    membership = np.delete(membership, pairs[:, 1], axis=0)
    return Moments(*(np.tensordot(membership, array, 1) for array in moments.get_arrays()))


class SplitMergeSearch:
    """One search for a number of components from `min_count` to `max_count`.

    Attributes:
        best: The state with the highest posterior so far. `initialise` or `fit_components` sets the first.
        ln_evidence_by_count: The highest ln evidence so far for each number of components in the range.
    """

    best: EMState

    def __init__(self, solver: EMSolver, min_count: int, max_count: int, rng: np.random.Generator) -> None:
        self.solver, self.rng, self.labelled_count = solver, rng, solver.rows.labelled_class_count
        self.min_count, self.max_count = max(min_count, self.labelled_count), max_count
        self.ln_evidence_by_count: dict[int, float] = {}
        self.points = np.c_[np.nan_to_num(solver.rows.real), solver.rows.one_hot]  # (N, D + C), for distances

    def fit_components(self, prior: Prior, moments: Moments, max_cycle_count: int = MAX_CYCLE_COUNT) -> EMState:
        """Run EM from `moments`, and record the result."""
        state = self.solver.run_em(prior, moments, self.min_count, max_cycle_count)
        if len(state) <= self.max_count:
            if not self.ln_evidence_by_count or state.ln_posterior > self.best.ln_posterior:
                self.best = state
            self.record_evidence(len(state), state.ln_evidence)
        return state

    def record_evidence(self, count: int, ln_evidence: float) -> None:
        self.ln_evidence_by_count[count] = max(ln_evidence, self.ln_evidence_by_count.get(count, -np.inf))

    def initialise(self) -> EMState:
        """Fit components seeded by k-means++, after one at the mean of each label."""
        rows, prior, points = self.solver.rows, self.solver.initial_prior, self.points
        count = min(self.labelled_count + INITIAL_COMPONENT_COUNT, self.max_count, len(rows) // MIN_SPLIT_ROWS)
        count = max(count, self.min_count)
        nearest, min_distance = np.zeros(len(rows), int), np.ones(len(rows))
        for index in range(count):
            if index < self.labelled_count:
                centre = points[rows.label_index == index].mean(0)
            else:
                centre = points[self.rng.choice(len(rows), p=normalise(min_distance + 1e-12))]
            distance = ((points - centre) ** 2).sum(1)
            is_nearer = (distance < min_distance) | (index == 0)
            nearest[is_nearer], min_distance[is_nearer] = index, distance[is_nearer]
        size = rows.real.shape[1]
        standard = Components(np.ones(1), np.zeros((1, size)), np.eye(size)[None], prior.pseudocount[None])
        moments = self.solver.compute_moments(standard[np.zeros(count, int)], np.eye(count)[:, nearest])
        return self.fit_components(prior, moments, TRIAL_CYCLE_COUNT)

    def _split_components(self, state: EMState, indices: Array) -> EMState:
        """Split each component of `indices` at its mean, across a random direction of large variance."""
        responsibility = np.zeros((len(state) + len(indices), len(self.points)))
        for block, block_responsibility in zip(self.solver.blocks, state.responsibility, strict=True):
            responsibility[: len(state), block.row_indices] = block_responsibility
        for index, new_half in zip(indices, responsibility[len(state) :], strict=True):
            members = np.flatnonzero(responsibility[index] > min(0.01, responsibility[index].max() / 2))
            weight, points = responsibility[index, members], self.points[members]
            points = points - weight @ points / weight.sum()
            direction = self.rng.normal(size=points.shape[1])
            for _ in range(self.rng.choice([2, 8])):  # power iterations toward the principal axis
                direction = (weight * (points @ direction)) @ points
                direction /= np.abs(direction).max() + TINY
            new_half[members] = weight * (points @ direction > 0)
            responsibility[index] -= new_half
        moments = self.solver.compute_moments(state.components[np.r_[np.arange(len(state)), indices]], responsibility)
        return self.fit_components(state.prior, moments, TRIAL_CYCLE_COUNT)

    def _find_overlapping_pairs(self, state: EMState) -> Array:
        """Return (P, 2) pairs of each component with those that share most rows with it. No two labels are paired."""
        overlap = np.sum([values @ values.T for values in state.responsibility], 0) + 1e-9
        np.fill_diagonal(overlap, 0)
        overlap[: self.labelled_count, : self.labelled_count] = 0
        partners = np.r_[overlap.argmax(1), (overlap / (state.moments.count + 1)).argmax(1)]
        return np.unique(np.sort(np.c_[np.tile(np.arange(len(state)), 2), partners]), axis=0)

    def _rank_merges(self, state: EMState) -> tuple[Array, Array]:
        """Return (P, 2) pairs of components and the (P,) ln evidence that merging each gains before EM, best first."""
        pairs = self._find_overlapping_pairs(state)
        first, second = pairs.T
        moments, weight = state.moments[first] + state.moments[second], state.components.weight
        estimate = state.prior.estimate_components(moments)
        merged = Components(weight[first] + weight[second], estimate.mean, estimate.covariance, estimate.probability)
        is_other = (np.arange(len(state)) != pairs[:, :, None]).all(1).astype(float)  # (P, K)

        def compute_likelihood_gain(index: int) -> Array:
            block, responsibility = self.solver.blocks[index], state.responsibility[index]
            # Omitting the rows of other components can only underestimate the gain.
            is_member = responsibility[first] + responsibility[second] > 1e-8
            ln_ratio = block.evaluate(merged, is_member)[0] + np.log(merged.weight)[:, None] - state.ln_density[index]
            ratio = np.exp(ln_ratio.clip(MIN_LN_RESPONSIBILITY, -MIN_LN_RESPONSIBILITY))
            if self.labelled_count:
                ratio *= (block.label_index < 0) | (block.label_index == first[:, None])
            return np.log(is_other @ responsibility + ratio + TINY).sum(1)

        gain = state.prior.compute_evidence_correction(moments, merged) - state.evidence_correction[pairs].sum(1)
        gain += sum(self.solver.map_blocks(compute_likelihood_gain, range(len(self.solver.blocks))))
        row_count = state.moments.sampled_count.sum()
        gain += compute_ln_count_factor(len(state) - 1, self.labelled_count, row_count)
        gain -= compute_ln_count_factor(len(state), self.labelled_count, row_count)
        order = np.argsort(-gain)
        return pairs[order], gain[order]

    def _merge_gaining_pairs(self, state: EMState, pairs: Array, gain: Array) -> EMState:
        """Merge the best pair, and every further disjoint pair with a positive gain."""
        selected = pairs[:1]
        for pair in pairs[gain > 0]:
            if len(state) - len(selected) > self.min_count and not np.isin(pair, selected).any():
                selected = np.vstack([selected, pair])
        return self.fit_components(state.prior, _merge_moments(state.moments, selected), 1)

    def merge_greedily(self, state: EMState) -> EMState:
        """Merge while a merge gains evidence before EM, or there are more than `max_count` components."""
        while len(state) > self.min_count and not (self.solver.is_timed_out and len(state) <= self.max_count):
            pairs, gain = self._rank_merges(state)
            if gain[0] <= 0 and len(state) <= self.max_count:
                break
            state = self._merge_gaining_pairs(state, pairs, gain)
        return state

    def merge_until_converged(self, state: EMState) -> None:
        """Alternate greedy merges and full EM, until none of the most promising merges gains after EM."""
        max_loss = MAX_TRIAL_MERGE_LOSS + MAX_TRIAL_MERGE_LOSS_PER_ROW * len(self.points)
        state = self.merge_greedily(state)
        state = self.fit_components(state.prior, state.moments)
        while len(state) > self.min_count and not self.solver.is_timed_out:
            pairs, gain = self._rank_merges(state)
            for pair in pairs[gain > -max_loss][:TRIAL_MERGE_COUNT]:
                trial = self.fit_components(state.prior, _merge_moments(state.moments, pair[None]))
                if trial.ln_evidence > state.ln_evidence:
                    state = trial
                    break
            else:
                return

    def run_round(self) -> float:
        """Split every component of the best state and merge again. Return the gain in ln posterior."""
        start, count = self.best, self.best.moments.count
        indices = np.flatnonzero(count >= min(MIN_SPLIT_ROWS, count.max()))
        self.merge_until_converged(self._split_components(start, indices))
        return self.best.ln_posterior - start.ln_posterior

    def fit_adjacent_counts(self) -> None:
        """Fit one component more and one fewer than the best state, if not done yet, so that p(K | x) has both."""
        best = self.best
        if len(best) < self.max_count and len(best) + 1 not in self.ln_evidence_by_count:
            self._split_components(best, np.array([best.moments.count.argmax()]))
        if len(best) > self.min_count and len(best) - 1 not in self.ln_evidence_by_count:
            self.fit_components(best.prior, _merge_moments(best.moments, self._rank_merges(best)[0][:1]), 1)
