"""The whole search: restarts and covariance structures compete on a subsample, and the winner continues on all rows."""

import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from discclass.discovery.em import EMSolver, MapFunction
from discclass.discovery.model import Discovery, SearchResult
from discclass.discovery.observations import Observations, StandardisedRows, Standardiser, dither_rounded_values
from discclass.discovery.prior import Prior
from discclass.discovery.search import SplitMergeSearch
from discclass.numerics import Array

SUBSAMPLE_ROWS = 3000
SUBSAMPLE_ROWS_PER_LABEL = 50
DEFAULT_RESTART_COUNT = 3  # where the subsample is the whole sample; otherwise 1
MAX_CORRELATED_ATTRIBUTES = 40  # above this, a full covariance is fitted only on request
MAX_ROUND_COUNT = 12
# A round of splits and merges that gains less ln posterior than the sum of these has stalled.
MIN_ROUND_GAIN = 1.0
MIN_ROUND_GAIN_PER_ROW = 1e-3
# A search stops when it trails the best one by more than this multiple of its last round's gain.
MAX_DEFICIT_RATIO = 3


@dataclass(frozen=True)
class Bounds:
    """Limits on the search of `discover`.

    Attributes:
        fewest: The minimum number of classes.
        most: The maximum number of classes.
        restarts: Random initialisations for each covariance structure. The default is 3, or 1 above 3,000 rows.
        seconds: The time limit, after which the best classes so far are returned.
    """

    fewest: int = 1
    most: int = 50
    restarts: int | None = None
    seconds: float = np.inf


def _list_covariance_structures(attribute_count: int) -> list[Array]:
    """Return the (D,) attribute groups of each structure to compare, the one with most parameters first."""
    diagonal, full = np.arange(attribute_count), np.zeros(attribute_count, int)
    return [full, diagonal] if 1 < attribute_count <= MAX_CORRELATED_ATTRIBUTES else [diagonal]


def _draw_subsample(rows: StandardisedRows, rng: np.random.Generator) -> StandardisedRows:
    order = rng.permutation(len(rows))
    labelled = [
        order[rows.label_index[order] == index][:SUBSAMPLE_ROWS_PER_LABEL] for index in range(rows.labelled_class_count)
    ]
    return rows[np.unique(np.concatenate([order[:SUBSAMPLE_ROWS], *labelled]))]


def _select_best(searches: list[SplitMergeSearch]) -> SplitMergeSearch:
    return max(searches, key=lambda search: search.best.ln_posterior)


@dataclass
class _SearchSchedule:
    """Decides which searches to start and continue. `advance` is called after each restart and round."""

    bounds: Bounds
    seed: int
    map_function: MapFunction
    advance: Callable[[int], object]

    def __post_init__(self) -> None:
        self.deadline, self.search_numbers = time.monotonic() + self.bounds.seconds, itertools.count()

    @property
    def is_timed_out(self) -> bool:
        return time.monotonic() > self.deadline

    def _create_solver(self, rows: StandardisedRows, prior: Prior) -> EMSolver:
        return EMSolver(rows, prior, self.map_function, self.deadline)

    def _create_search(self, solver: EMSolver) -> SplitMergeSearch:
        rng = np.random.default_rng([self.seed, next(self.search_numbers)])
        return SplitMergeSearch(solver, self.bounds.fewest, self.bounds.most, rng)

    def _run_restarts(self, solver: EMSolver, restart_count: int) -> SplitMergeSearch:
        """Return the best of `restart_count` random initialisations, with the evidence that the others recorded."""
        searches: list[SplitMergeSearch] = []
        while len(searches) < restart_count and not (searches and self.is_timed_out):
            searches.append(search := self._create_search(solver))
            search.merge_greedily(search.initialise())
            self.advance(1)
        winner = _select_best(searches)
        for search in searches:
            for count, ln_evidence in search.ln_evidence_by_count.items():
                winner.record_evidence(count, ln_evidence)
        winner.merge_until_converged(winner.best)
        return winner

    def _run_rounds(self, searches: list[SplitMergeSearch], max_stall_count: int) -> SplitMergeSearch:
        """Run rounds of splits and merges until each search stalls or cannot catch up, and return the best."""
        min_gain = MIN_ROUND_GAIN + MIN_ROUND_GAIN_PER_ROW * len(searches[0].solver.rows)
        stall_counts = dict.fromkeys(searches if self.bounds.most > 1 else [], 0)
        for _, search in itertools.product(range(MAX_ROUND_COUNT), searches):
            if search in stall_counts and not self.is_timed_out:
                gain = search.run_round()
                self.advance(1)
                stall_counts[search] += gain < min_gain
                deficit = _select_best(searches).best.ln_posterior - search.best.ln_posterior
                if stall_counts[search] == max_stall_count or deficit > MAX_DEFICIT_RATIO * max(gain, min_gain):
                    del stall_counts[search]
        return _select_best(searches)

    def _continue_on_rows(self, search: SplitMergeSearch, rows: StandardisedRows, prior: Prior) -> SplitMergeSearch:
        """Return a new search on `rows`, with the structure of `prior`, from the best state of `search`."""
        prior = replace(prior, scale=search.best.prior.scale, kappa=search.best.prior.kappa)
        continued = self._create_search(self._create_solver(rows, prior))
        continued.fit_components(prior, continued.solver.run_e_step(prior, search.best.components).moments)
        return continued

    def run_searches(self, rows: StandardisedRows, priors: list[Prior]) -> SplitMergeSearch:
        """Return the best search. `priors` has one prior for each covariance structure, the largest first."""
        subsample = _draw_subsample(rows, np.random.default_rng(self.seed))
        is_whole_sample = len(subsample) == len(rows)
        restart_count = self.bounds.restarts or (DEFAULT_RESTART_COUNT if is_whole_sample else 1)
        searches = [self._run_restarts(self._create_solver(subsample, prior), restart_count) for prior in priors]
        winner = self._run_rounds(searches, max_stall_count=2 if is_whole_sample else 1)
        if not is_whole_sample:
            # More rows can only favour a structure with more parameters than the winner's.
            candidates = priors[: searches.index(winner) + 1]
            winner = _select_best([self._continue_on_rows(winner, rows, prior) for prior in candidates])
            winner.merge_until_converged(winner.best)
            self._run_rounds([winner], max_stall_count=1)
        if not self.is_timed_out:
            winner.fit_adjacent_counts()
        return winner


def run_autoclass(
    rows: Observations,
    is_logarithmic: Array,
    group: Array | None,
    bounds: Bounds,
    seed: int = 0,
    map_function: MapFunction = map,
    advance: Callable[[int], object] = int,
) -> SearchResult:
    """Find the most probable classes of `rows`, and their number.

    Args:
        rows: The sample. No attribute may be constant.
        is_logarithmic: (D,) mask of the real attributes that are stored as logarithms.
        group: (D,) groups of correlated attributes, or None to choose a diagonal or full covariance by the evidence.
        bounds: Limits on the number of classes and on the time.
        seed: Seed of every random choice. The result does not depend on `map_function`.
        map_function: An ordered map, which may use threads.
        advance: Progress callback, called with 1 after each restart and each round of splits and merges.

    Returns:
        The labelled classes first, then classes named c1, c2 and so on by decreasing weight.
    """
    standardiser, label_names = Standardiser.from_rows(rows), rows.get_label_names()
    dithered = replace(rows, real=dither_rounded_values(rows.real, is_logarithmic, np.random.default_rng(seed)))
    standardised = standardiser.standardise_rows(dithered, label_names)
    priors = [
        Prior.from_category_counts(structure, standardised.one_hot.sum(0), standardiser.category_attribute)
        for structure in (_list_covariance_structures(len(is_logarithmic)) if group is None else [group])
    ]
    schedule = _SearchSchedule(bounds, seed, map_function, advance)
    search = schedule.run_searches(standardised, priors)

    best, label_count = search.best, len(label_names)
    order = np.r_[np.arange(label_count), label_count + np.argsort(-best.components.weight[label_count:])]
    unused_names = (name for number in itertools.count(1) if (name := f"c{number}") not in label_names)
    class_names = [*label_names, *itertools.islice(unused_names, len(best) - label_count)]
    components = best.compute_predictive_components()[order]
    discovery = Discovery(class_names, standardiser, is_logarithmic, best.prior.group, components, np.arange(len(best)))
    counts, ln_evidence = map(np.array, zip(*sorted(search.ln_evidence_by_count.items()), strict=True))
    ln_evidence += standardiser.compute_ln_jacobian(rows, is_logarithmic).sum()
    return SearchResult(discovery, counts, ln_evidence, schedule.is_timed_out)
