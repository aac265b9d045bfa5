"""Which parts the model has, and which of them are learned."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from discclass.errors import UsageError

Learned = Literal["fit"]


@dataclass(frozen=True)
class Settings:
    """The options of `fit` that shape the model, by the same names. man/method.md explains each.

    Attributes
    ----------
    amplitude, tolerance, alpha : str
        Written as on the command line.
    error_scale, background : float or "fit"
        The factor on the catalogue's errors, and the share of rows that no template explains.
    dof : float
        Degrees of freedom of the Student t noise; infinity is Gaussian.
    offsets, corrections : float
        Prior widths, in ln flux, of the band offsets and of corrections that vary with colour.
    shrinkage, smoothing, concentration : float
        The prior on the relevances: its share in them, the length in ln flux over which they are pooled, or in place
        of those two a Dirichlet prior of this many rows for each template.
    gap : float
        The Newton solver stops when ln L can rise by no more than this.
    """

    amplitude: str = "basis"  # basis, none, gamma[:SHAPE,SCALE] or lognormal[:MEDIAN,WIDTH]
    tolerance: str = "fit"  # fit, or fractions: 0.05 or star=0.02,galaxy=0.05 or 0.03,u=0.1
    error_scale: float | Learned = "fit"
    dof: float = 4.0
    background: float | Learned = "fit"
    offsets: float = 0.05
    corrections: float = 0.03
    shrinkage: float = 0.1
    smoothing: float = 0.12
    concentration: float | None = None
    luminosity_functions: bool = True
    learn_magnitudes: bool = True
    refine: bool = True
    relevances: Literal["fit", "equal", "library"] = "fit"
    alpha: str = "fit"  # fit, equal, or star=0.2,galaxy=0.8
    optimizer: Literal["newton", "softmax"] = "newton"
    marginalize: bool = False
    gap: float = 0.01
    max_iterations: int = 300
    is_plain: bool = False

    @classmethod
    def plain(cls, **options: Any) -> Self:
        """Equations 1-8 and nothing else, except for the parts named in `options`."""
        bare = cls("none", "0", 1.0, math.inf, 0.0, 0.0, 0.0, 0.0, 0.0, is_plain=True)
        return replace(replace(bare, luminosity_functions=False, learn_magnitudes=False, refine=False), **options)

    def __post_init__(self) -> None:
        if self.concentration is not None and self.relevances != "fit":
            raise UsageError(f"--concentration is a prior on fitted relevances, not on --relevances {self.relevances}")
        if self.gap != Settings.gap and not (self.optimizer == "newton" and (self.beta_is_free or self.is_plain)):
            raise UsageError("--gap is for the newton optimizer on relevances that have no prior, as with --plain")
        if self.concentration is not None and self.optimizer == "softmax":
            raise UsageError("--optimizer softmax maximises the likelihood alone, so it takes no --concentration")
        if self.relevances != "fit" and self.alpha != "fit" and (self.marginalize or self.optimizer != "newton"):
            raise UsageError("with --relevances and --alpha both given, there is nothing to optimise or marginalise")

    @property
    def beta_is_free(self) -> bool:
        """Whether β is by maximum likelihood."""
        return self.relevances == "fit" and not (self.shrinkage or self.smoothing or self.concentration)

    @property
    def learns_more_than_weights(self) -> bool:
        return bool(
            self.amplitude in ("basis", "gamma", "lognormal")
            or "fit" in (self.tolerance, self.error_scale, self.background)
            or self.offsets
            or self.corrections
        )
