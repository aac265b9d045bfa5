"""Tell stars, galaxies and quasars apart in photometric catalogues. man/python.md shows these functions in use."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.4.0"

# Imported on first use, so that `discclass --help` does not wait for numpy.
_NAMES_BY_MODULE = {
    "catalog.layout": ["Layout"],
    "catalog.quantities": ["Labels"],
    "discovery.autoclass": ["Bounds"],
    "errors": ["DiscclassError"],
    "execution": ["Execution"],
    "mixture.settings": ["Settings"],
    "api.arrays": ["classify_arrays"],
    "api.classify": ["classify"],
    "api.discover": ["Choice", "discover"],
    "api.files": ["load_library", "load_model", "save"],
    "api.fit": ["fit"],
    "api.inspect": ["describe", "plot"],
    "api.templates": ["empirical_library", "library_from_model", "synthetic_library"],
}
__all__ = [name for names in _NAMES_BY_MODULE.values() for name in names]

if TYPE_CHECKING:
    from discclass.api.arrays import classify_arrays as classify_arrays
    from discclass.api.classify import classify as classify
    from discclass.api.discover import Choice as Choice
    from discclass.api.discover import discover as discover
    from discclass.api.files import load_library as load_library
    from discclass.api.files import load_model as load_model
    from discclass.api.files import save as save
    from discclass.api.fit import fit as fit
    from discclass.api.inspect import describe as describe
    from discclass.api.inspect import plot as plot
    from discclass.api.templates import empirical_library as empirical_library
    from discclass.api.templates import library_from_model as library_from_model
    from discclass.api.templates import synthetic_library as synthetic_library
    from discclass.catalog.layout import Layout as Layout
    from discclass.catalog.quantities import Labels as Labels
    from discclass.discovery.autoclass import Bounds as Bounds
    from discclass.errors import DiscclassError as DiscclassError
    from discclass.execution import Execution as Execution
    from discclass.mixture.settings import Settings as Settings


def __getattr__(name: str) -> Any:
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(importlib.import_module(f"discclass.{module}"), name)
    raise AttributeError(f"module 'discclass' has no attribute '{name}'")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
