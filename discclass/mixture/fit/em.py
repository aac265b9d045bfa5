"""Expectation-maximisation of the whole model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from operator import add

import numpy as np

from discclass.mixture.fit.e_step import Statistics, compute_statistics
from discclass.mixture.fit.m_step import MStep
from discclass.mixture.fit.training import ChunkMapper, TrainingRows, split_into_parts
from discclass.mixture.likelihood.evaluator import LikelihoodEvaluator
from discclass.mixture.model import MixtureModel

# EM stops once two consecutive steps each change ln L by less than this for each row and band.
STOPPING_GAIN = 4e-4
MAX_COUNTED_BANDS = 25
# With only weights to learn, the steps are small long before the maximum.
STOPPING_GAIN_OF_WEIGHTS = 1e-6
# Opening or closing a cluster of templates changes ln L slightly, so a smaller gain over all rows is noise.
MIN_TOTAL_GAIN = 0.2
# The first steps take this share of the rows, within these limits.
WARM_UP_SHARE, MIN_WARM_UP_ROWS, MAX_WARM_UP_ROWS = 0.25, 1500, 8000


@dataclass(frozen=True)
class EMResult:
    model: MixtureModel
    statistics: Statistics  # of the last step
    iteration_count: int
    gain: float  # for each row, over the last two steps
    converged: bool


def run_em(
    model: MixtureModel, m_step: MStep, training: TrainingRows, mapper: ChunkMapper, advance: Callable[[int], object]
) -> EMResult:
    """Iterate on a subsample until it converges, if the sample is much larger, and then on the whole sample."""
    settings, sample = m_step.settings, training.in_memory_sample
    stopping_gain = max(
        STOPPING_GAIN * min(model.flux.shape[1], MAX_COUNTED_BANDS), MIN_TOTAL_GAIN / training.row_count
    )
    if model.is_exact and not settings.learns_more_than_weights:
        stopping_gain = STOPPING_GAIN_OF_WEIGHTS
    stages, iteration_count = [training.parts], 0
    warm_up_rows = sample[: min(int(WARM_UP_SHARE * training.row_count), MAX_WARM_UP_ROWS)]
    if len(warm_up_rows) >= MIN_WARM_UP_ROWS:
        stages.insert(0, split_into_parts(warm_up_rows))
    for parts in stages:
        history, gain = list[float](), np.inf
        while gain > stopping_gain and len(history) < settings.max_iterations:
            e_step = partial(compute_statistics, LikelihoodEvaluator(model, training.is_correlated), m_step.required)
            statistics = reduce(add, mapper.compute_chunks(e_step, parts))
            history.append(statistics.ln_likelihood / statistics.row_count)
            gain = float(np.abs(np.diff(history[-3:])).max()) if len(history) > 2 else np.inf
            model = m_step.update(model, statistics)
            advance(1)
        iteration_count += len(history)
    return EMResult(model, statistics, iteration_count, gain, gain <= stopping_gain)
