"""What a fitted model suggests is wrong with the catalogue or with the fit."""

from collections.abc import Iterator

import numpy as np

from discclass.errors import format_list
from discclass.mixture.fit.calibration import MAX_ERROR_SCALE, SHARED_BOUND, TOLERANCE_RANGE
from discclass.mixture.fit.m_step import BACKGROUND_RANGE
from discclass.products.model_file import TemplateModel

MAX_BAND_COUNT = 100  # a spectrum gets no diagnoses by band
# A model gets a diagnosis beyond these.
MAX_OFFSET = 0.12  # mag
MAX_TOLERANCE = 0.15
MAX_QUIET_ERROR_SCALE = 1.5
MAX_UNEXPLAINED = 0.03
MAX_OVERLAP = 0.25
MAX_SKY_RATIO = 3.0
MIN_CLASS_ROWS = 30
AT_BOUND = 0.999


def _diagnose_bands(model: TemplateModel) -> Iterator[str]:
    mixture, width = model.mixture, model.report["settings"]["offsets"]
    offsets = mixture.alpha @ model.compute_offsets()
    shared = np.array(model.report.get("shared_offsets", np.zeros_like(offsets)))
    columns = offsets - np.median(offsets), shared, mixture.alpha @ mixture.tolerance, mixture.error_scale
    for band, offset, shared_offset, tolerance, scale in zip(model.library.bands, *columns, strict=True):
        if width and abs(shared_offset) > AT_BOUND * SHARED_BOUND * width:
            yield (
                f"The offset of band {band} ended at its bound, so the band is further off than the fit corrects. "
                "Check its zero point and filter curve, or leave it out with --bands."
            )
        elif abs(offset) > MAX_OFFSET:
            yield (
                f"Band {band} is {abs(offset):.2f} mag {'fainter' if offset > 0 else 'brighter'} than the templates "
                "expect, and they were shifted by that much. Check its zero point, filter curve and extinction."
            )
        if tolerance > MAX_TOLERANCE:
            bound = " (the bound)" * bool(tolerance > 0.95 * TOLERANCE_RANGE[1])
            yield f"Band {band} scatters by {tolerance:.0%}{bound} about the templates, so it adds little."
        if scale > MAX_QUIET_ERROR_SCALE:
            bound = " or more, which is the bound" * bool(scale > AT_BOUND * MAX_ERROR_SCALE)
            yield f"The errors of band {band} look too small by a factor of {scale:.1f}{bound}. The fit widens them."


def _diagnose_class_bounds(model: TemplateModel) -> Iterator[str]:
    report = model.report
    for key, subject in (("offsets_at_bound", "band offsets"), ("tolerances_at_bound", "tolerances")):
        bands_by_class = {
            name: [band for band, is_at_bound in zip(model.library.bands, row, strict=True) if is_at_bound]
            for name, row in zip(model.class_names, report.get(key, []), strict=False)
        }
        if listed := [f"{name} in {format_list(bands)}" for name, bands in bands_by_class.items() if bands]:
            yield (
                f"The {subject} of {'; '.join(listed)} ended at the bound that keeps one class from taking another's "
                "rows. Those templates fit these bands less well than they could."
            )


def _diagnose_classes(model: TemplateModel) -> Iterator[str]:
    mixture, report = model.mixture, model.report
    expected = (
        np.array(report["sky_fractions"]) @ mixture.joint.sum(0) if report.get("sky_fractions") else mixture.alpha
    )
    for name, members, alpha, sky_alpha, overlap in zip(
        model.class_names, mixture.members, mixture.alpha, expected, report["overlap"], strict=True
    ):
        has_counts = np.isfinite(model.library.sky_density[members]).any()
        if has_counts and max(alpha, sky_alpha) > MAX_SKY_RATIO * min(alpha, sky_alpha) + 0.002:
            yield (
                f"Class {name} has {alpha:.1%} of the rows, where a whole field at high Galactic latitude has about "
                f"{sky_alpha:.1%} at these magnitudes. That is expected of a selected sample or at low latitude; "
                "otherwise check the photometry."
            )
        if (row_count := alpha * report["rows_used"]) < MIN_CLASS_ROWS:
            yield f"Class {name} has about {row_count:.0f} rows, so its relevances are little more than the prior."
            continue
        for other, share in zip(model.class_names, overlap, strict=True):
            if other != name and share > MAX_OVERLAP:
                yield (
                    f"These data hardly tell {name} from {other}: a typical {name} gets P({other}) = {share:.2f}. "
                    f"More bands{'' if mixture.size else ', --size'} or --label would help."
                )


def diagnose_model(model: TemplateModel) -> Iterator[str]:
    """Yield one or two sentences for each finding."""
    report = model.report
    if not report["converged"]:
        yield f"The fit stopped before {report['unfinished']} had met its stopping rule, so its figures may be off."
    if len(model.library.bands) <= MAX_BAND_COUNT:
        yield from _diagnose_bands(model)
        yield from _diagnose_class_bounds(model)
    if (unexplained := report.get("unexplained", 0)) > MAX_UNEXPLAINED:
        bound = ", more than the background's bound" * (unexplained > BACKGROUND_RANGE[1])
        yield f"No template explains {unexplained:.0%} of the rows{bound}. Check the quality cuts, or try discover -m."
    yield from _diagnose_classes(model)
