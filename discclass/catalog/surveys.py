"""The survey presets of surveys.toml, and their combinations."""

import re
import tomllib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from discclass.errors import DiscclassError, UsageError, format_suggestions
from discclass.io.table import Table

# The name that selects legacy-north or legacy-south by a table's RELEASE column.
BY_RELEASE = "legacy"
RELEASE_CHUNK_ROWS = 2**20


@dataclass(frozen=True)
class Survey:
    """One preset, whose fields are described in surveys.toml, or a combination of presets."""

    name: str
    about: str
    filters: dict[str, str]
    forms: list[dict[str, str]] = field(default_factory=list)
    ambiguous_forms: list[dict[str, str]] = field(default_factory=list)
    spellings: dict[str, list[str]] = field(default_factory=dict)
    optional: list[str] = field(default_factory=list)
    unit: str | None = None
    zeropoints: dict[str, float] = field(default_factory=dict)
    system: str | None = None
    ab_offsets: dict[str, float] = field(default_factory=dict)
    native_columns: str | None = None
    missing_error_sigma: float | None = None
    bad: str | None = None
    dust: list[dict[str, str]] = field(default_factory=list)
    archive_lacks_dust: bool = False
    ebv_coefficients: dict[str, float] = field(default_factory=dict)
    ebv_scale: float = 1.0
    sizes: list[list[str]] = field(default_factory=list)
    astrometry: list[dict[str, str]] = field(default_factory=list)
    where: list[str] = field(default_factory=list)
    keys: list[str] = field(default_factory=list)
    releases: list[int] = field(default_factory=list)
    members: list[Survey] = field(default_factory=list)  # of a combination, with the band names that it gives them

    @property
    def all_forms(self) -> list[dict[str, str]]:
        return self.forms + self.ambiguous_forms

    def is_native(self, value_pattern: str) -> bool:
        """Return whether `value_pattern` names columns as the survey's archive publishes them."""
        patterns = {form.get("flux", form.get("mag", "")).lower() for form in self.all_forms}
        return value_pattern.lower() in patterns or bool(
            self.native_columns and re.match(self.native_columns, value_pattern, re.IGNORECASE)
        )

    def find_key_columns(self, table: Table) -> list[str]:
        """Return the identifier and coordinate columns that `table` has."""
        matches = ([column.name for name in key.split() if (column := table.find_column(name))] for key in self.keys)
        return list(dict.fromkeys(names[0] for names in matches if names))

    def rename_bands(self, names: dict[str, str]) -> Self:
        """Return the preset with only the bands in `names`, each under its new name."""

        def rename_keys[Value](by_band: dict[str, Value]) -> dict[str, Value]:
            return {names[band]: value for band, value in by_band.items() if band in names}

        return replace(
            self,
            filters=rename_keys(self.filters),
            spellings={new: [new] * (new != old) + self.spellings.get(old, [old]) for old, new in names.items()},
            optional=[names[band] for band in self.optional if band in names],
            zeropoints=rename_keys(self.zeropoints),
            ab_offsets=rename_keys(self.ab_offsets),
            ebv_coefficients=rename_keys(self.ebv_coefficients),
        )


def _load_presets() -> dict[str, Survey]:
    entries: dict[str, Any] = tomllib.loads(Path(__file__).with_name("surveys.toml").read_text())
    return {name: Survey(name, **entries.get(entry.pop("like", None), {}) | entry) for name, entry in entries.items()}


PRESETS = _load_presets()


def split_survey_names(text: str) -> list[str]:
    """Return the lower-case names in the value of --survey."""
    names = [name.strip().lower() for name in text.split(",")]
    for name in names:
        if name not in (*PRESETS, BY_RELEASE):
            raise UsageError(f"unknown survey '{name}' ({format_suggestions(name, [*PRESETS, BY_RELEASE])})")
    if len(set(names)) < len(names):
        raise UsageError(f"--survey {text} names a survey twice")
    return names


def get_survey(names: str, table: Table | None = None) -> Survey:
    """Return the preset of one name, or the combination of a comma-separated list. `legacy` needs the `table`."""
    surveys = [_select_by_release(table) if name == BY_RELEASE else PRESETS[name] for name in split_survey_names(names)]
    return surveys[0] if len(surveys) == 1 else combine_surveys(surveys)


def combine_surveys(surveys: list[Survey]) -> Survey:
    """Return the preset of a cross-matched table.

    A band whose name an earlier survey has, in any letter case, becomes `<band>_<survey>`. A filter that two
    surveys share measures the same light, so it is read once: from the first survey that requires it, if any.
    """
    curve_owners: dict[str, str] = {}
    for is_optional in (False, True):
        for survey in surveys:
            for band, curve in survey.filters.items():
                if (band in survey.optional) == is_optional:
                    curve_owners.setdefault(curve, survey.name)
    members: list[Survey] = []
    for survey in surveys:
        taken = {band.lower() for member in members for band in member.filters}
        names = {
            band: f"{band}_{survey.name.split('-')[0]}" if band.lower() in taken else band
            for band, curve in survey.filters.items()
            if curve_owners[curve] == survey.name
        }
        if not names:
            raise UsageError(f"--survey: every filter of {survey.name} belongs to another survey in the list")
        members.append(survey.rename_bands(names))
    return Survey(
        ",".join(member.name for member in members),
        "a cross-matched table",
        {band: curve for member in members for band, curve in member.filters.items()},
        optional=[band for member in members for band in member.optional],
        sizes=[group for member in members for group in member.sizes],
        astrometry=[columns for member in members for columns in member.astrometry],
        # The cuts of a later survey would reject the rows that have no match in it.
        where=members[0].where,
        keys=[key for member in members for key in member.keys],
        releases=[release for member in members for release in member.releases],
        members=members,
    )


def resolve_survey_override(fitted: str, given: str) -> str:
    """Return the surveys of a model, after checking that the --survey of `classify` names the same ones."""
    fitted_names = split_survey_names(fitted)
    legacy_half = next((name for name in fitted_names if PRESETS[name].releases), BY_RELEASE)
    if {legacy_half if name == BY_RELEASE else name for name in split_survey_names(given)} != set(fitted_names):
        raise UsageError(f"--survey {given}: the model is of {fitted}, with other filters; fit one for each")
    return fitted


def read_releases(table: Table) -> set[int]:
    """Return the distinct values of RELEASE. Rows without a Legacy Surveys source have none above 0."""
    name = table.get_column("release").name
    releases: set[int] = set()
    for start in range(0, table.length, RELEASE_CHUNK_ROWS):
        values = table.parse_numbers(table.read([name], start, start + RELEASE_CHUNK_ROWS)[name], name, start)
        releases.update(int(release) for release in np.unique(values[np.isfinite(values) & (values > 0)]))
    return releases


def _select_by_release(table: Table | None) -> Survey:
    """The northern and southern Legacy Surveys have different filters, and their files differ only in RELEASE."""
    if table is None:
        raise UsageError("--survey legacy needs a catalogue's RELEASE column; give legacy-north or legacy-south")
    releases = read_releases(table)
    for survey in PRESETS.values():
        if survey.releases and releases <= set(survey.releases):
            return survey
    raise DiscclassError(
        f"{table.path}: RELEASE {sorted(releases)} is unknown, or mixes north and south; "
        "split the catalogue, or give --survey legacy-north or legacy-south"
    )
