"""A class for the rows that a template model explains, so that a search among the others can classify any row."""

from dataclasses import replace

import numpy as np

from discclass.discovery.components import Components
from discclass.discovery.em import EMSolver, MapFunction
from discclass.discovery.model import EXPLAINED, Discovery
from discclass.discovery.observations import Observations
from discclass.discovery.prior import Prior
from discclass.discovery.search import SplitMergeSearch
from discclass.numerics import Array

MIN_ROWS_PER_COMPONENT = 10
MAX_COMPONENT_COUNT = 24
MAX_INITIAL_ROWS = 4000
MAX_JOINT_ROWS = 30_000


def add_explained_class(
    discovery: Discovery,
    rows: Observations,
    is_explained: Array,
    unexplained_fraction: float,
    seed: int,
    map_function: MapFunction = map,
) -> Discovery:
    """Return `discovery` with the class `explained`, itself a mixture, or unchanged if too few rows are explained.

    The class is first fitted to the explained rows alone. One EM cycle on all rows then assigns the ambiguous ones.

    Args:
        discovery: The classes of the unexplained rows.
        rows: Rows of the whole catalogue, in random order.
        is_explained: (N,) mask of the rows that the templates fit well.
        unexplained_fraction: The initial weight of the classes of `discovery` together.
        seed: Seed of the initialisation.
        map_function: An ordered map, which may use threads.
    """
    standardiser = discovery.standardiser
    sample = standardiser.standardise_rows(replace(rows, sampled=None)[:MAX_JOINT_ROWS], [])
    explained_rows = sample[np.flatnonzero(is_explained[:MAX_JOINT_ROWS])[:MAX_INITIAL_ROWS]]
    count = min(MAX_COMPONENT_COUNT, len(explained_rows) // MIN_ROWS_PER_COMPONENT)
    if not count:
        return discovery
    group = np.zeros_like(discovery.group)
    prior = Prior.from_category_counts(group, sample.one_hot.sum(0) + 1, standardiser.category_attribute)
    search = SplitMergeSearch(EMSolver(explained_rows, prior, map_function), count, count, np.random.default_rng(seed))
    explained = search.initialise()
    initial = Components.concatenate(
        [
            replace(discovery.components, weight=unexplained_fraction * discovery.components.weight),
            replace(explained.components, weight=(1 - unexplained_fraction) * explained.components.weight),
        ]
    )
    solver = EMSolver(sample, explained.prior, map_function)
    moments = solver.run_e_step(explained.prior, initial).moments
    joint = solver.run_em(explained.prior, moments, min_component_count=len(initial), max_cycle_count=1)
    return replace(
        discovery,
        class_names=[*discovery.class_names, EXPLAINED],
        group=group,
        components=joint.compute_predictive_components(),
        owner=np.r_[discovery.owner, np.full(count, len(discovery.class_names))],
    )
