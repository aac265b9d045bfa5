"""The filter curves that speclite and astro-sedpy install, by name."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np

from discclass.errors import DiscclassError, format_suggestions
from discclass.photometry import Filter

CURVE_SUFFIXES = {"speclite": ".ecsv", "sedpy": ".par"}


def get_data_directory(package: str) -> Path:
    """Locate the `data` directory of an installed package without the cost of importing it."""
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        raise DiscclassError(f"the package {package} is missing; install discclass again with its dependencies")
    return Path(spec.origin).parent / "data"


def list_named_filters() -> dict[str, str]:
    """Return the package that provides each curve, by curve name, in alphabetical order."""
    packages = {
        path.stem: package
        for package, suffix in CURVE_SUFFIXES.items()
        for path in (get_data_directory(package) / "filters").glob(f"*{suffix}")
    }
    return {name: packages[name] for name in sorted(packages, key=str.lower)}


def load_named_filter(band: str, name: str) -> Filter:
    """Load the curve `name`, in any letter case, such as sdss2010-u (speclite) or jwst_f444w (sedpy)."""
    packages = list_named_filters()
    exact_name = next((known for known in packages if known.lower() == name.lower()), None)
    if exact_name is None:
        raise DiscclassError(
            f"filter '{name}' is neither a file nor a named curve ({format_suggestions(name, packages)}); "
            "`discclass filters` lists the names"
        )
    if packages[exact_name] == "speclite":
        import speclite.filters

        curve = speclite.filters.load_filter(exact_name)
        return Filter(band, exact_name, np.array(curve.wavelength), np.array(curve.response))
    from sedpy import observate

    curve = observate.Filter(exact_name)
    return Filter(band, exact_name, curve.wavelength, curve.transmission)
