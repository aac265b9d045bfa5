"""Classifying fluxes that are already in arrays."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from threadpoolctl import threadpool_limits

from discclass.api.predictors import TemplatePredictor
from discclass.catalog.batches import PhotometryLayout
from discclass.catalog.layout import MEASUREMENT_OPTIONS, Layout
from discclass.errors import UsageError
from discclass.io.source import TableSource
from discclass.numerics import Array
from discclass.products.models import TemplateModel

# The options of a model that do not describe the columns of its catalogue.
KEPT_OPTIONS = (
    *MEASUREMENT_OPTIONS,
    *("size_unit", "quantity_units", "depth", "limit_sigma", "negative_error_limit", "band_order", "known_orders"),
)


def classify_arrays(
    model: TemplateModel,
    flux: Any,
    error: Any,
    features: Sequence[Any] = (),
    *,
    size: Any = None,
    parallax: Any = None,
    parallax_error: Any = None,
    proper_motion: Any = None,
    proper_motion_error: Any = None,
) -> dict[str, Array]:
    """Return the result columns for arrays, which may have units and masks. NaN and masked values are missing.

    Args:
        model: A fitted template model.
        flux: (rows, bands) in the model's bands, dereddened if the model's were. Without a unit, in the model's.
        error: (rows, bands). Without a unit, in that of `flux`.
        features: (rows,) for each feature of the model, in its order. Without a unit, in that of the fit.
        size: (rows,), the quantity that the model was fitted with. Without a unit, in that of the fit.
        parallax: (rows,), as is `parallax_error`. Without a unit, in mas.
        proper_motion: (rows, 2), as is `proper_motion_error`. Without a unit, in mas/yr.
    """
    is_discrete: dict[str, bool | None] = {feature.name: feature.is_discrete for feature in model.mixture.features}
    if len(features) != len(is_discrete):
        raise UsageError(f"features: expected {len(is_discrete)} arrays for this model, not {len(features)}")
    # The arrays are read as the columns of a table. The suffix keeps their names apart from those of features.
    arrays = {"flux": flux, "error": error, "size": size, "parallax": parallax, "parallax_error": parallax_error}
    arrays |= {"proper_motion": proper_motion, "proper_motion_error": proper_motion_error}
    names = {option: f"{option} array" for option, values in arrays.items() if values is not None}
    columns = {name: arrays[option] for option, name in names.items()} | dict(zip(is_discrete, features, strict=True))
    table = TableSource(columns, "classify_arrays").tables[0]
    for option, name in names.items():
        shape = (len(model.library.bands),) if option in ("flux", "error") else (2,) * option.startswith("proper")
        if table.columns[name].shape != shape:
            raise UsageError(f"{option}: expected shape ({', '.join(map(str, ('rows', *shape)))})")
        if option.startswith("proper"):
            names[option] = f"{name}[0],{name}[1]"
    fitted = model.layout
    kept = Layout.from_record({key: value for key, value in fitted.to_record().items() if key in KEPT_OPTIONS})
    # The model's unit is a default: as after a fit on columns without a unit, an array's own takes precedence.
    layout = replace(kept.apply_overrides(Layout.from_record(names)), unit=model.library.unit, overridden_unit="")
    is_physical = not model.report["settings"]["is_plain"]
    resolved = PhotometryLayout.from_table(table, layout, model.target, is_discrete, is_physical, False)
    batch = resolved.convert_block(table, table.read(resolved.columns), 0)
    with threadpool_limits(1):
        predictor = TemplatePredictor(replace(model, layout=replace(fitted, covariance=None)), Layout())
        return predictor.compute_columns(batch, model.alpha)
