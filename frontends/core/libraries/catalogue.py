"""Which functions a kernel may leave to their library. None touches a file or changes an argument."""

from __future__ import annotations

import sys
from collections.abc import Container
from typing import Any, NamedTuple

import numpy as np

_WHOLE_MODULES = (
    *(f"numpy.{name}" for name in ("fft", "linalg", "polynomial.polynomial")),
    *(f"numpy.polynomial.{name}" for name in ("legendre", "chebyshev", "hermite", "laguerre")),
    *(f"scipy.{name}" for name in ("fft", "fftpack", "linalg", "special", "signal", "ndimage")),
    *(f"scipy.{name}" for name in ("signal.windows", "integrate", "spatial.distance", "stats")),
)
_OF_NUMPY = """
    all allclose amax amin angle any append argmax argmin argpartition argsort around
    array_equal array_equiv array_split average bartlett bincount blackman block choose convolve
    copysign corrcoef correlate cov cross cumprod cumsum delete diag diagflat diff digitize
    ediff1d einsum geomspace gradient hamming hanning histogram histogram2d histogram_bin_edges
    histogramdd i0 insert interp intersect1d iscomplex isin isreal kaiser kron lexsort linspace
    logspace max mean median min nan_to_num nanargmax nanargmin nancumprod nancumsum nanmax
    nanmean nanmedian nanmin nanpercentile nanprod nanquantile nanstd nansum nanvar pad
    partition percentile polyadd polyder polyfit polyint polyval prod ptp quantile repeat resize
    searchsorted setdiff1d setxor1d sort std sum take tensordot trace trapezoid tril_indices
    trim_zeros triu_indices union1d unique unravel_index unwrap vander var
"""
_SINGLE_FUNCTIONS = {
    **dict.fromkeys(("fsum", "dist", "comb"), "math"),
    "round": "builtins",
    **dict.fromkeys(("linear_sum_assignment", "nnls"), "scipy.optimize"),
    **dict.fromkeys(("splev", "interpn", "pchip_interpolate"), "scipy.interpolate"),
}
# The data decide how long the results of these are, but they are no longer than the arguments.
_RAGGED = (
    *("delete", "intersect1d", "setdiff1d", "setxor1d", "trim_zeros", "union1d", "unique"),
    *("argrelmax", "argrelmin", "find_peaks"),
)
# The data, or a float, decide the shapes of these in other ways. `rvs` draws random numbers.
_LEFT_OUT = ("zoom", "rotate", "null_space", "orth", "find_objects", "rvs", "test", "seterr")


class Entry(NamedTuple):
    module: str
    name: str

    def __str__(self) -> str:
        return f"{self.module}.{self.name}"

    @property
    def ragged(self) -> Container[int]:
        """The positions of the results whose first extent the data decide."""
        return range(99) if self.name in _RAGGED else [1] * (str(self) == "numpy.linalg.lstsq")


def entry_of(function: Any) -> Entry | None:
    """A module that has not been imported cannot have given the function, so none is imported."""
    name, owner = getattr(function, "__name__", ""), getattr(function, "__self__", None)
    if not isinstance(name, str) or name in _LEFT_OUT or name.startswith(("_", "set_", "register")):
        return None
    if vars(np).get(name) is function and (
        name in _OF_NUMPY.split() or isinstance(function, np.ufunc)
    ):
        return Entry("numpy", name)
    if type(owner).__module__.startswith("scipy.stats"):
        distribution = getattr(owner, "name", "")
        is_shared = getattr(sys.modules["scipy.stats"], distribution, None) is owner
        return Entry("scipy.stats", f"{distribution}.{name}") if is_shared else None
    for module in (*_WHOLE_MODULES, _SINGLE_FUNCTIONS.get(name, "")):
        if getattr(sys.modules.get(module), "__dict__", {}).get(
            name
        ) is function and not isinstance(function, type):
            return Entry(module, name)
    return None
