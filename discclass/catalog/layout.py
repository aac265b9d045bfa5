"""The options that name a catalogue's columns, as the user gives them and as a model remembers them."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from discclass.catalog.surveys import resolve_survey_override
from discclass.errors import UsageError, format_suggestions

VALUE_OPTIONS = ("flux", "mag")
UNCERTAINTY_OPTIONS = ("error", "ivar", "snr", "covariance")
FLUX_SCALE_OPTIONS = ("unit", "zeropoint")
MAGNITUDE_SCALE_OPTIONS = ("mag_system", "ab_offset")
# The fields that no longer apply once other value columns are named.
VALUE_COLUMN_FIELDS = (
    *VALUE_OPTIONS,
    *UNCERTAINTY_OPTIONS,
    *FLUX_SCALE_OPTIONS,
    *MAGNITUDE_SCALE_OPTIONS,
    "overridden_unit",
    "limit",
)
DUST_OPTIONS = ("transmission", "extinction", "ebv")
ASTROMETRY_OPTIONS = ("parallax", "parallax_error", "proper_motion", "proper_motion_error")
MEASUREMENT_OPTIONS = ("size", "no_size", *ASTROMETRY_OPTIONS, "no_astrometry")
# Revision 2 of the presets added their AB offsets and dust coefficients, and recognises `_corrected` columns.
PRESET_REVISION = 2
# The key of each Layout field in the JSON record of a product. Keys are file format, and must never change.
RECORD_KEYS = {
    key: key
    for key in (
        *("survey", "table", "bands", "flux", "mag", "error", "ivar", "covariance", "unit", "zeropoint"),
        *("mag_system", "ab_offset", "bad", "limit", "limit_sigma", "transmission", "extinction", "ebv"),
        *("ebv_coefficients", "no_extinction", "band_order", "known_orders", "dereddened", "overridden_unit"),
        "any_form",
        # Since format 2.
        *("size", "no_size", "parallax", "parallax_error", "proper_motion", "proper_motion_error", "no_astrometry"),
        *("snr", "default_error", "depth", "negative_error_limit"),
        *("size_unit", "quantity_units", "remembered_inputs", "member_columns", "preset_revision"),
    )
}


@dataclass(frozen=True)
class Layout:
    """The options of man/photometry.md, by the same names and with the same text. None means not given.

    The fields from `band_order` on are not options: a fit sets them, and its model stores them.
    """

    survey: str | None = None
    table: str | None = None
    bands: list[str] | None = None
    flux: str | None = None
    mag: str | None = None
    error: str | None = None
    ivar: str | None = None
    covariance: str | None = None
    unit: str | None = None
    zeropoint: str | None = None
    mag_system: str | None = None
    ab_offset: str | None = None
    bad: str | None = None
    limit: str | None = None
    limit_sigma: float | None = None
    transmission: str | None = None
    extinction: str | None = None
    ebv: str | None = None
    ebv_coefficients: str | None = None
    no_extinction: bool | None = None
    size: str | None = None
    no_size: bool | None = None
    parallax: str | None = None
    parallax_error: str | None = None
    proper_motion: str | None = None
    proper_motion_error: str | None = None
    no_astrometry: bool | None = None
    snr: str | None = None
    default_error: float | None = None
    depth: str | None = None
    negative_error_limit: bool | None = None

    band_order: list[str] | None = None  # all the bands of the library
    known_orders: dict[str, list[str]] | None = None  # the band order of each list or vector that was read
    dereddened: bool | None = None
    overridden_unit: str | None = None  # that of the value columns in the fit
    any_form: bool | None = None  # whether another form of the preset may replace absent value columns
    size_unit: str | None = None
    quantity_units: dict[str, str] | None = None  # of features and attributes, by name
    remembered_inputs: list[str] | None = None  # those of size, parallax and proper_motion that a table may lack
    member_columns: dict[str, dict[str, str]] | None = None  # for combined surveys: the patterns of each
    preset_revision: int | None = None

    def __post_init__(self) -> None:
        for group in (VALUE_OPTIONS, UNCERTAINTY_OPTIONS, FLUX_SCALE_OPTIONS, (*DUST_OPTIONS, "no_extinction")):
            if len(names := self.select_given(*group)) > 1:
                raise UsageError(f"give only one of --{' and --'.join(names)}".replace("_", "-"))
        if self.flux and self.select_given(*MAGNITUDE_SCALE_OPTIONS):
            raise UsageError("--mag-system and --ab-offset go with --mag; for fluxes give --unit or --zeropoint")
        if self.mag and self.covariance:
            raise UsageError("--covariance is a matrix of fluxes, so it goes with --flux, not --mag")
        if self.default_error is not None and not 0 < self.default_error <= 1:
            raise UsageError(f"--default-error {self.default_error}: expected a fraction above 0 and at most 1")
        for option, switch in (("size", "no_size"), ("parallax", "no_astrometry"), ("proper_motion", "no_astrometry")):
            if len(self.select_given(option, switch)) > 1 and not self.is_remembered(option):
                raise UsageError(f"give only one of --{option} and --{switch}".replace("_", "-"))

    def to_record(self) -> dict[str, Any]:
        """Return the JSON object that a product stores. Fields that are None are omitted."""
        return {RECORD_KEYS[name]: value for name, value in self.get_explicit_options().items()}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        """Return the layout of a JSON object of format 1 or 2."""
        return cls(**{name: record[key] for name, key in RECORD_KEYS.items() if key in record})

    @property
    def value_pattern(self) -> str:
        """The pattern of the flux or magnitude columns; empty if neither is given."""
        return self.flux or self.mag or ""

    @property
    def has_original_presets(self) -> bool:
        """Whether this is the layout of a model that was fitted before revision 2 of the presets."""
        return self.preset_revision == 1

    def is_remembered(self, option: str) -> bool:
        """Return whether size, parallax or proper_motion comes from a model, so that its columns may be absent."""
        return option in (self.remembered_inputs or [])

    def select_given(self, *names: str) -> list[str]:
        """Return those of the field `names` whose value is true."""
        return [name for name in names if getattr(self, name)]

    def get_explicit_options(self) -> dict[str, Any]:
        """Return the fields that are not None."""
        return {name: value for name, value in asdict(self).items() if value is not None}

    def apply_overrides(self, options: Self) -> Self:
        """Return this layout of a model, with the `options` of `classify` replacing those that they contradict."""
        changes = self._override_measurements(options) | {
            "dereddened": self.dereddened,
            "no_extinction": bool(
                options.no_extinction or not (self.dereddened or options.select_given(*DUST_OPTIONS))
            ),
            "preset_revision": self.preset_revision or 1,
        }
        if options.survey and not self.survey:
            return replace(options, depth=self.depth if options.depth is None else options.depth, **changes)
        if options.survey:
            changes["any_form"] = not options.value_pattern
            changes["survey"] = resolve_survey_override(self.survey or "", options.survey)
        if self.member_columns and options.select_given(*FLUX_SCALE_OPTIONS):
            changes["member_columns"] = {
                name: {key: value for key, value in columns.items() if key != "overridden_unit"}
                for name, columns in self.member_columns.items()
            }
        if options.value_pattern:
            changes["member_columns"] = None
        cleared = dict.fromkeys(self._list_overridden_fields(options))
        return replace(self, **cleared | options.get_explicit_options() | changes)

    def _list_overridden_fields(self, options: Self) -> list[str]:
        names = ["table", "bands"]
        for group in (VALUE_OPTIONS, UNCERTAINTY_OPTIONS, (*FLUX_SCALE_OPTIONS, "overridden_unit"), DUST_OPTIONS):
            if options.select_given(*group):
                names += group
        if options.select_given(*VALUE_OPTIONS) not in ([], self.select_given(*VALUE_OPTIONS)):
            names += VALUE_COLUMN_FIELDS
        if options.value_pattern and self.survey:
            names += UNCERTAINTY_OPTIONS
        if options.select_given(*UNCERTAINTY_OPTIONS):
            names.append("default_error")
        if options.mag_system:
            names.append("ab_offset")
        if options.no_extinction:
            names += DUST_OPTIONS
        return names

    def _override_measurements(self, options: Self) -> dict[str, Any]:
        """Return the fields for size, astrometry and features. A model takes only those that it was fitted with."""
        given = options.select_given(*MEASUREMENT_OPTIONS)
        fields = {name: getattr(self, name) for name in (*MEASUREMENT_OPTIONS, "size_unit", "quantity_units")}
        fields |= {name: getattr(options, name) for name in given}
        remembered = []
        for option in ("size", "parallax", "proper_motion"):
            is_named = any(name.startswith(option) for name in given)
            if is_named and not getattr(self, option):
                flag = option.replace("_", "-")
                raise UsageError(f"--{flag}: the model was fitted without it; fit again with --{flag}")
            if not is_named and getattr(self, option):
                remembered.append(option)
        return fields | {"remembered_inputs": remembered, "no_size": fields["no_size"] or not self.size or None}


def match_bands(requested: list[str], known: list[str]) -> list[str]:
    """Return the `requested` bands in the letter case of `known`."""
    by_lowercase = {band.lower(): band for band in known}
    for band in requested:
        if band.lower() not in by_lowercase:
            raise UsageError(f"--bands: there is no band '{band}' ({format_suggestions(band, known)})")
    if len({band.lower() for band in requested}) < len(requested):
        raise UsageError("--bands names a band twice")
    return [by_lowercase[band.lower()] for band in requested]
