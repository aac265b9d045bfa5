"""EM for a fixed number of components, accelerated by SQUAREM (Varadhan & Roland 2008)."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from discclass.discovery.blocks import Block, create_blocks
from discclass.discovery.components import Components, Moments
from discclass.discovery.likelihood import MomentFunction
from discclass.discovery.observations import StandardisedRows
from discclass.discovery.prior import TINY, Prior, compute_ln_count_factor
from discclass.numerics import Array

# As the built-in `map`: results come in the order of the items. It may run the calls on threads.
MapFunction = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]

# EM stops when a cycle of three steps changes ln evidence by less than the largest of these.
TOLERANCE = 0.1
TOLERANCE_PER_COMPONENT = 0.03
TOLERANCE_PER_ROW = 4e-5
MAX_CYCLE_COUNT = 40
MIN_COMPONENT_ROWS = 1.0
MIN_LN_RESPONSIBILITY = -200  # smaller values would be denormal numbers in products, which are slow
# Sparse EM: a (component, row) pair below this responsibility is skipped until the next full E step.
MIN_CANDIDATE_RESPONSIBILITY = 1e-8
FULL_STEP_INTERVAL = 5  # cycles
MIN_STEP_LENGTH, MAX_STEP_LENGTH = 1.2, 30.0  # of SQUAREM, where 1 is plain EM


@dataclass(frozen=True)
class EMState:
    """Components, and the result of an E step with them.

    Attributes:
        responsibility: For each block, the (K, rows) posterior probability of each component.
        ln_density: For each block, the (rows,) ln density of the mixture.
    """

    prior: Prior
    components: Components
    moments: Moments
    responsibility: list[Array]
    ln_density: list[Array]
    labelled_class_count: int

    def __len__(self) -> int:
        return len(self.components)

    @cached_property
    def ln_likelihood(self) -> float:
        return float(sum(values.sum() for values in self.ln_density))

    @cached_property
    def evidence_correction(self) -> Array:
        return self.prior.compute_evidence_correction(self.moments, self.components)

    @cached_property
    def ln_evidence(self) -> float:
        """The Cheeseman-Stutz approximation to ln p(x | K), in standardised units."""
        count_factor = compute_ln_count_factor(len(self), self.labelled_class_count, self.moments.sampled_count.sum())
        return self.ln_likelihood + float(self.evidence_correction.sum()) + count_factor

    @property
    def ln_posterior(self) -> float:
        """ln p(K | x) up to a constant, under p(K) ∝ 1 / K."""
        return self.ln_evidence - np.log(len(self))

    def compute_predictive_components(self) -> Components:
        """Return the components with the covariance of a new row, Σ (1 + 1 / (n + κ)), for a component of n rows.

        It includes the uncertainty of the mean, without which a component of few rows is too narrow for new data.
        """
        inflation = 1 + 1 / (self.moments.count + self.prior.kappa)
        return replace(self.components, covariance=self.components.covariance * inflation[:, None, None])


def _sum_block_moments(block: Block, sum_moments: MomentFunction, responsibility: Array) -> Moments:
    sampled_count, category_count = responsibility @ block.sampled, responsibility @ block.one_hot
    count = sampled_count if block.sampled.all() else responsibility.sum(1)
    return Moments(count, sampled_count, *sum_moments(responsibility), category_count)


def _run_block_e_step(components: Components, job: tuple[Block, Array | None]) -> tuple[Moments, Array, Array]:
    """Return the moments, responsibilities and ln densities of a block, given its previous responsibilities or None."""
    block, previous = job
    terms, sum_moments = block.evaluate(
        components, None if previous is None else previous > MIN_CANDIDATE_RESPONSIBILITY
    )
    terms += np.log(components.weight)[:, None]
    if (is_labelled := block.label_index >= 0).any():
        terms[is_labelled & (block.label_index != np.arange(len(components))[:, None])] = -np.inf
    peak = terms.max(0)
    terms -= peak
    responsibility = np.exp(terms.clip(MIN_LN_RESPONSIBILITY, 0, out=terms), out=terms)
    total = responsibility.sum(0)
    responsibility *= 1 / total
    return _sum_block_moments(block, sum_moments, responsibility), responsibility, np.log(total) + peak


class EMSolver:
    """EM on one sample with one covariance structure.

    Only the evaluation of a block goes through `map_function`. The calling thread runs every loop, so an exception
    from a signal handler stops the work within the time of a block.

    Args:
        rows: The sample.
        prior: The initial prior, whose `group` sets the covariance structure.
        map_function: Maps a function over blocks.
        deadline: The value of `time.monotonic()` after which no further EM cycle starts.
    """

    def __init__(
        self, rows: StandardisedRows, prior: Prior, map_function: MapFunction = map, deadline: float = np.inf
    ) -> None:
        self.rows, self.initial_prior, self.deadline = rows, prior, deadline
        self.blocks = create_blocks(rows, prior.group)
        self.map_blocks: MapFunction = map_function if len(self.blocks) > 1 else map

    @property
    def is_timed_out(self) -> bool:
        return time.monotonic() > self.deadline

    def run_e_step(self, prior: Prior, components: Components, previous: EMState | None = None) -> EMState:
        """Evaluate `components`. With `previous`, pairs that had negligible responsibility there may be skipped."""
        jobs = zip(self.blocks, previous.responsibility if previous else [None] * len(self.blocks), strict=True)
        total, responsibility, ln_density = None, [], []
        for moments, block_responsibility, block_density in self.map_blocks(
            partial(_run_block_e_step, components), jobs
        ):
            total = moments if total is None else total + moments
            responsibility.append(block_responsibility)
            ln_density.append(block_density)
        assert total is not None
        return EMState(prior, components, total, responsibility, ln_density, self.rows.labelled_class_count)

    def compute_moments(self, components: Components, responsibility: Array) -> Moments:
        """Return the moments for given (K, N) responsibilities. A labelled row keeps its own component.

        `components` supplies the expectations of noisy and missing values.
        """

        def compute_block_moments(block: Block) -> Moments:
            is_own_label = block.label_index == np.arange(len(components))[:, None]
            assigned = np.where(block.label_index >= 0, is_own_label, responsibility[:, block.row_indices])
            return _sum_block_moments(block, block.evaluate(components, np.zeros(assigned.shape, bool))[1], assigned)

        results = iter(self.map_blocks(compute_block_moments, self.blocks))
        return sum(results, next(results))

    def _run_step(self, prior: Prior, moments: Moments, previous: EMState | None = None) -> EMState:
        return self.run_e_step(prior, prior.estimate_components(moments), previous)

    def _extrapolate_moments(self, start: EMState, middle: EMState, end: EMState) -> EMState:
        """Return the SQUAREM extrapolation of three successive states, or `end` if it is invalid or less likely."""
        first_difference = middle.moments - start.moments
        second_difference = end.moments - middle.moments - first_difference
        length = min(first_difference.compute_norm() / (second_difference.compute_norm() + TINY), MAX_STEP_LENGTH)
        min_count = -1e-3 * end.prior.pseudocount.min(initial=1)
        while length > MIN_STEP_LENGTH:
            moments = start.moments + first_difference * (2 * length) + second_difference * length**2
            length = (length + 1) / 2
            if min(moments.count.min(), moments.sampled_count.min(), moments.category_count.min(initial=0)) < min_count:
                continue
            components = end.prior.estimate_components(moments)
            if components.is_positive_definite():
                extrapolated = self.run_e_step(end.prior, components, end)
                return extrapolated if extrapolated.ln_likelihood > end.ln_likelihood else end
        return end

    def _drop_empty_components(self, state: EMState, min_component_count: int) -> EMState:
        count = state.moments.count
        is_kept = count > min(MIN_COMPONENT_ROWS, count.max() / 2)
        is_kept[: self.rows.labelled_class_count] = True
        is_kept[np.argsort(-count)[:min_component_count]] = True
        return state if is_kept.all() else self._run_step(state.prior, state.moments[is_kept])

    def run_em(
        self, prior: Prior, moments: Moments, min_component_count: int = 1, max_cycle_count: int = MAX_CYCLE_COUNT
    ) -> EMState:
        """Iterate from `moments` until the evidence converges. Empty components beyond `min_component_count` go."""
        tolerance = max(TOLERANCE, TOLERANCE_PER_COMPONENT * len(moments), TOLERANCE_PER_ROW * len(self.rows))
        state = self._run_step(prior.update_hyperparameters(moments), moments)
        for cycle in range(1, max_cycle_count + 1):
            if self.is_timed_out:
                break
            start = self._drop_empty_components(state, min_component_count)
            prior = start.prior.update_hyperparameters(start.moments)
            middle = self._run_step(prior, start.moments, start if cycle % FULL_STEP_INTERVAL else None)
            state = self._extrapolate_moments(start, middle, self._run_step(prior, middle.moments, middle))
            if abs(state.ln_evidence - start.ln_evidence) < tolerance:
                break
        return state
