"""The fit, stage by stage: EM for the whole model, the exact solver, labels, and the relevances' uncertainty."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from discclass.errors import DiscclassError
from discclass.mixture.fit.em import run_em
from discclass.mixture.fit.error_level import ErrorLevelModel
from discclass.mixture.fit.initial import GivenValues, add_size_and_astrometry, build_initial_model, resume_from
from discclass.mixture.fit.labels.refinement import refine_with_labels
from discclass.mixture.fit.m_step import MStep
from discclass.mixture.fit.training import ChunkMapper, TemplateSet, TrackTask, TrainingRows
from discclass.mixture.fit.weights import gibbs, solver
from discclass.mixture.fit.weights.laplace import Intervals, compute_laplace_intervals
from discclass.mixture.fit.weights.matrix import LikelihoodMatrix
from discclass.mixture.likelihood.evaluator import LikelihoodEvaluator
from discclass.mixture.likelihood.hierarchy import cluster_templates
from discclass.mixture.model import MixtureModel
from discclass.mixture.posterior import compute_class_posterior
from discclass.mixture.priors import FINE_SPACING, SPACING
from discclass.mixture.settings import Settings
from discclass.numerics import QUANTILES, Array, normalise

OVERLAP_ROWS = 2000


@dataclass(frozen=True)
class FitResult:
    model: MixtureModel
    intervals: Intervals
    report: dict[str, Any]


@dataclass
class MixtureFit:
    """One fit. Each stage returns a new model and adds its figures to `report`."""

    templates: TemplateSet
    training: TrainingRows
    settings: Settings
    mapper: ChunkMapper
    track_task: TrackTask
    memory: int = 2**31  # bytes
    seed: int = 0
    report: dict[str, Any] = field(default_factory=lambda: {"converged": True, "iterations": 0})

    def run(
        self,
        given: GivenValues,
        feature_names: list[str],
        earlier: MixtureModel | None = None,
        initial_offsets: Array | None = None,
        label_imbalance: float | None = None,
    ) -> FitResult:
        """Fit the model.

        Parameters
        ----------
        earlier : MixtureModel, optional
            A fit of the same library to start from.
        initial_offsets : (bands,), optional
            ln of the factors by which the catalogue's fluxes exceed the templates'.
        label_imbalance : float, optional
            From `compute_label_imbalance`. If given, the labelled rows refine the model.
        """
        settings, sample = self.settings, self.training.in_memory_sample
        spacing = SPACING if label_imbalance is None else FINE_SPACING
        model = build_initial_model(self.templates, sample, settings, given, feature_names, spacing)
        m_step = MStep(settings, self.templates, model, model.brightness.compute_for_rows(sample))
        model = m_step.apply_prior(model)
        if earlier:
            model = resume_from(model, earlier, settings)
            m_step.resume_offsets(model)
        elif initial_offsets is not None:
            m_step.offsets.shared = initial_offsets
            model = replace(model, flux=m_step.offsets.apply(model.flux))
        if not model.is_exact:
            model = replace(model, clusters=cluster_templates(model.flux, model.beta, model.classes))
        model = add_size_and_astrometry(
            model, self.templates, sample, bool(m_step.fraction_prior and not feature_names)
        )

        has_only_weights = not (settings.learns_more_than_weights or feature_names or model.get_two_kind_models())
        needs_solver = settings.beta_is_free or (has_only_weights and settings.relevances != "fit")
        if not (has_only_weights and needs_solver):
            model = self._run_em(model, m_step)
        if needs_solver or settings.optimizer == "softmax":
            model = self._maximise_likelihood(model)
        if label_imbalance is not None:
            with self.track_task("learning from labels", None, "steps") as advance:
                alpha_is_free = settings.alpha == "fit"
                model = refine_with_labels(
                    model, self.training, label_imbalance, alpha_is_free, self.seed, self.mapper, advance
                )

        pseudo_counts = self._compute_pseudo_counts(m_step, model)
        if settings.marginalize:
            model, intervals = self._marginalise(model, pseudo_counts, m_step.fraction_prior is not None)
        else:
            prior_rows = None if pseudo_counts is None else model.sum_by_class(pseudo_counts)
            intervals = compute_laplace_intervals(
                model, self.training, prior_rows, settings.alpha == "fit", self.mapper
            )
        return FitResult(model, intervals, self.report | {"overlap": self._compute_overlap(model).tolist()})

    def _record_stage(self, stage: str, converged: bool, **figures: Any) -> None:
        self.report |= figures
        if not converged:
            self.report |= {"converged": False, "unfinished": stage}

    def _run_em(self, model: MixtureModel, m_step: MStep) -> MixtureModel:
        with self.track_task("fitting", None, "steps") as advance:
            result = run_em(model, m_step, self.training, self.mapper, advance)
        statistics, prior = result.statistics, m_step.fraction_prior
        self._record_stage(
            "EM",
            result.converged,
            iterations=result.iteration_count,
            ln_likelihood=float(statistics.ln_likelihood),
            gain_per_row=result.gain if np.isfinite(result.gain) else None,
            unexplained=float(statistics.outlier_count / statistics.row_count),
            sky_fractions=prior.compute_fractions().tolist() if prior else None,
            shared_offsets=m_step.offsets.shared.tolist(),
            offsets_at_bound=m_step.offsets.is_at_bound.tolist(),
            tolerances_at_bound=m_step.is_tolerance_at_bound.tolist(),
            normalisation_widths=prior.widths[:, 0].tolist() if prior else None,
        )
        if isinstance(result.model.size, ErrorLevelModel):
            return replace(result.model, size=None, point_source=None)
        return result.model

    def _build_weights_problem(self, model: MixtureModel, by_class: bool) -> tuple[LikelihoodMatrix, Array, Array]:
        """Return the likelihood matrix, the class of each of its columns, and their present weights."""
        matrix = LikelihoodMatrix.from_model(model, self.training, by_class, self.mapper, self.memory)
        return (
            (matrix, np.arange(len(model.alpha)), model.alpha) if by_class else (matrix, model.classes, model.weights)
        )

    def _maximise_likelihood(self, model: MixtureModel) -> MixtureModel:
        """Over α, unless it is given, and over β, unless it is given or has a prior."""
        settings, by_class = self.settings, not self.settings.beta_is_free
        matrix, classes, start = self._build_weights_problem(model, by_class)
        totals = (
            solver.FixedTotals(0 * classes, np.ones(1))
            if settings.alpha == "fit"
            else solver.FixedTotals(classes, model.alpha)
        )
        with self.track_task("solving", None, "steps") as advance:
            if settings.optimizer == "softmax":
                solution = solver.maximise_with_softmax(
                    matrix, totals, classes, start, settings.max_iterations, advance
                )
            else:
                solution = solver.maximise_with_newton(
                    matrix, totals, start, settings.gap, settings.max_iterations, advance
                )
        self.report["iterations"] += solution.iterations
        self._record_stage("the solver", solution.converged, ln_likelihood=solution.ln_likelihood, bound=solution.bound)
        alpha, beta = (solution.weights, model.beta) if by_class else model.split_weights(solution.weights)
        return replace(model, alpha=alpha, beta=beta)

    def _compute_pseudo_counts(self, m_step: MStep, model: MixtureModel) -> Array | None:
        """Return the Dirichlet prior on β under which its uncertainty is stated; None where β is given."""
        settings = self.settings
        if settings.relevances != "fit":
            return None
        if settings.concentration or (settings.beta_is_free and settings.marginalize):
            return m_step.compute_pseudo_counts(model, settings.concentration or 1)
        if settings.beta_is_free:
            return m_step.prior_beta
        # Shrinkage and smoothing act as a prior about the fitted β, worth as much as the class's rows.
        return (self.training.row_count * model.alpha[model.classes] + 1) * model.beta

    def _marginalise(
        self, model: MixtureModel, pseudo_counts: Array | None, has_sky_prior: bool
    ) -> tuple[MixtureModel, Intervals]:
        by_class, class_count = pseudo_counts is None, len(model.alpha)
        matrix, classes, start = self._build_weights_problem(model, by_class)
        if matrix.slabs is None and not self.mapper.remote:
            raise DiscclassError(
                f"--marginalize holds {matrix.row_count:,} rows × {len(start):,} likelihoods in memory; "
                f"give --memory {7 * matrix.row_count * len(start) // 2**30 + 1}G or a smaller --sample"
            )
        # The sky's counts act as a prior about the fitted α, as shrinkage does for β.
        alpha_prior = 1 + has_sky_prior * matrix.row_count * model.alpha if self.settings.alpha == "fit" else None
        beta_prior = np.ones(len(start)) if pseudo_counts is None else pseudo_counts
        with self.track_task("sampling", None, "sweeps") as advance:
            chains = gibbs.sample_weights(matrix, classes, alpha_prior, beta_prior, start, self.seed, advance)
        self._record_stage(
            "the sampler",
            chains.converged,
            sweeps=chains.sweep_count,
            r_hat=dict(zip(model.class_names, chains.r_hat[:class_count].tolist(), strict=True)),
            effective_samples=dict(zip(model.class_names, chains.effective_size[:class_count].tolist(), strict=True)),
            worst_template_r_hat=float(chains.r_hat[class_count:].max()),
            least_template_effective_samples=float(chains.effective_size[class_count:].min()),
        )
        draws = chains.draws.reshape(-1, len(start))
        draws = draws[:, model.classes] * model.beta if by_class else draws
        alpha, beta = model.split_weights(draws.mean(0))
        stored = draws[np.linspace(0, len(draws) - 1, gibbs.STORED_DRAWS).astype(int)]
        model, alpha_draws = replace(model, alpha=alpha, beta=beta, draws=stored), model.sum_by_class(draws.T).T
        beta_draws = draws / (alpha_draws[:, model.classes] + 1e-300)
        bounds = (np.quantile(values, QUANTILES, 0) for values in (alpha_draws, beta_draws))
        return model, Intervals.from_bounds(model, *bounds)

    def _compute_overlap(self, model: MixtureModel) -> Array:
        """Return (classes, classes): the mean posterior of the column's class among the members of the row's."""
        evaluator = LikelihoodEvaluator(model, self.training.is_correlated)
        evaluation = evaluator.prepare_rows(self.training.in_memory_sample[:OVERLAP_ROWS]).evaluate_all()
        posterior = compute_class_posterior(evaluation.compute_ln_likelihood().T, model.alpha)[0]
        return normalise(posterior @ posterior.T, 1)
