"""Sizes past which input is refused at once. man/files.md lists them."""

from discclass.errors import DiscclassError

BANDS = 20_000
COVARIANCE_BANDS = 200
TEMPLATES = 500_000
TEMPLATE_FLUXES = 100_000_000  # templates × bands
CLASSES = 200
CATEGORIES = 1000
ATTRIBUTES = 200
TEXT_BYTES = 2**30  # of the text formats that are loaded whole
TEXT_LINE_BYTES = 2**26
UNPACKED_BYTES = 2**35


def check_limit(what: str, size: float, limit: int, remedy: str) -> None:
    """Raise a `DiscclassError` that names the quantity `what` and the `remedy` if `size` exceeds `limit`."""
    if size > limit:
        raise DiscclassError(f"{what}: {size:,.0f} is past the limit of {limit:,}; {remedy}")
