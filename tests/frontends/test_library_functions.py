"""NumPy's and SciPy's functions, whether they are defined here or left to their library."""

import numpy as np
import pytest

import autotune
from autotune.ir.nodes import LibraryCall
from autotune.ir.tree import find_all
from tests.support import assert_agrees, module_from, program_of, random

HEADER = """
import math
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import integrate, linalg, ndimage, signal, special, stats
def f(x, y, A, k, holes, s):
"""
# Each group is one kernel. `k` has small integers, `holes` has NaN, and `s` is a float.
DEFINED = {
    "padding": """
        np.pad(x, 2); np.pad(A, ((1, 0), (2, 3)), constant_values=(7, 8)); np.pad(A, 1, "edge")
        np.pad(x, (3, 4), mode="reflect"); np.pad(A, 2, mode="symmetric"); np.pad(k, (2, 1), "wrap")""",
    "grids": """
        np.meshgrid(x, y); np.meshgrid(x, k, y, indexing="ij", sparse=True); np.indices(A.shape)
        np.mgrid[0:3, 1:9:2]; np.ogrid[: len(x), -1:1:5j]; np.r_[x, 0, 1:3]; np.c_[x, x]; A[np.ix_(k[:2], k)]
        np.fromfunction(lambda i, j: i - 2 * j, A.shape); np.tri(3, 4, 1); A[np.s_[1:, ::2]]; np.logspace(0, 2, 5)""",
    "repeats": """
        np.tile(y, 3); np.tile(A, (2, 1, 2)); np.repeat(A, 2, 1); A.repeat(2); np.repeat(x, k)
        sliding_window_view(A, (2, 3)).sum((2, 3)); sliding_window_view(A, 2, 0).max(-1)""",
    "joining": """
        np.append(x, A); np.append(A, A, 1); np.column_stack((x, k)); np.dstack([A, A]); np.atleast_2d(x) + 1
        [p.sum() for p in np.array_split(x, 4)]; np.split(A, [1, 3], axis=1)[1] * 1; np.rot90(A) * 1; np.rot90(A, 3) * 1
        np.concatenate((x, A), axis=None); np.array(x, ndmin=2); np.ascontiguousarray(A.T) * 1; np.diag(y, -1)""",
    "gathers": """
        np.take(A, k); A.take(k, axis=1); np.take(y, k + 3, mode="wrap"); np.take(y, k + 3, mode="clip")
        np.take_along_axis(A, k[None, :5] % 2 + np.zeros((5, 1), int), 1); np.choose(k % 2, [x, -x])
        np.select([x > 1.2, x > 0.8], [x, -x], 3); np.unravel_index(np.argmax(A), A.shape); np.compress(x > 1, x)
        np.ravel_multi_index((k, k), (4, 5)); np.fft.fftshift(A); np.fft.ifftshift(x); np.apply_along_axis(np.cumsum, 0, A)
        np.piecewise(x, [x < 0.8, x > 1.2], [lambda v: -v, 2.0, np.sqrt]); np.fromiter((v * v for v in x), float)""",
    "masks": """
        x[x > 1]; A[A > 1]; A[A[:, 0] > 1]; A[:, A[0] > 1]; A[A[:, 0] > 1, 1:]; A[A[:, 0] > 1, 2]; np.nonzero(A > 1)
        np.where(k)[0]; np.argwhere(A > 1.2); np.flatnonzero(x > 9); len(x[x > 1]); x[x > 1][::-1].cumsum()
        np.argmax(x[x > 1]); x[x > 1].shape; A[A[:, 0] > 1].mean(0); A[A[:, 0] > 1] - A[0]""",
    "derivatives": """
        np.gradient(x); np.gradient(A, s); np.gradient(A, 2.0, s); np.gradient(x, x.cumsum()); np.gradient(k, edge_order=2)
        np.gradient(A, axis=0); np.diff(x, 2); np.diff(A, axis=0, prepend=0); np.trapezoid(x, k); np.trapezoid(A, dx=s, axis=0)
        integrate.cumulative_trapezoid(x, k); integrate.cumulative_trapezoid(k, dx=s, initial=0)""",
    "convolutions": """
        [f(a, b, mode) for f in (np.convolve, np.correlate) for a, b in ((x, y), (y, x)) for mode in ("full", "same", "valid")]
        np.convolve(k, [1, 2, 1], "same"); np.correlate(x * 1j + 1, y + 2j)""",
    "searches": """
        np.searchsorted(x.cumsum(), A * 5); np.searchsorted(k.cumsum(), k, side="right"); x.cumsum().searchsorted(s)
        np.searchsorted(x.cumsum(), holes); np.digitize(x, [0.7, 1, 1.3]); np.digitize(k, [3, 2, 0], right=True)
        np.interp(A * 6, x.cumsum(), x); np.interp(holes * 3, y.cumsum(), y, left=-1, right=9); np.interp(s, [0, 1], [2, 4])""",
    "counts": """
        np.bincount(k); np.bincount(k, x, 9); np.bincount(k[:0]); np.average(x); np.average(A, 1, A[0]); np.average(k, weights=k)
        np.isclose(x, x + k * 1e-5); np.isclose(holes, holes, equal_nan=True); np.array_equal(x, y); np.array_equal(x, x)""",
    "missing values": """
        [f(holes) for f in (np.nansum, np.nanmean, np.nanstd, np.nanmin, np.nanargmax, np.nan_to_num)]
        [f(holes, 1) for f in (np.nanprod, np.nanmean, np.nanvar, np.nanmax, np.nancumsum)]; np.nanmean(k)
        np.nanstd(holes, 0, ddof=1, keepdims=True)""",
    "vectors": """
        np.cross(A[:, :3], y[:3]); np.cross(x[:3], k[:3]); np.polyval(y, A); np.polyval([1, 0, 2], k); np.polyval(y, s)
        [np.linalg.norm(x, p) for p in (0, 1, 2, 3, np.inf)]; np.linalg.norm(A, 1, 0); np.linalg.norm(A, "fro")""",
    "elementwise": """
        np.logaddexp(x * 900, -x); np.logaddexp(-np.inf, np.log(k)); np.logaddexp.reduce(A * 900, axis=1); np.sinc(k / 2)
        np.heaviside(k - 1.0, s); np.signbit(-0.0 * k); np.sin(x + 1j); np.hanning(len(x)); np.hamming(4); np.blackman(1)
        np.bartlett(6); np.fft.fftfreq(len(x), s); np.fft.rfftfreq(6); x[0].item(); A.tolist(); np.finfo(x.dtype).eps""",
    "special": """
        [f(x - 1) for f in (special.erf, special.erfc, special.ndtr, special.expit, special.log_expit, special.gamma, special.gammaln, special.entr)]
        special.logit(x / 2); special.xlogy(k, x); special.xlog1py(k, k - 1.0); special.softmax(A, 1); special.log_softmax(A)
        special.logsumexp(A * 900, axis=0); special.logsumexp(np.log(k * 0.0)); stats.norm.cdf(x, 1, s); stats.norm.pdf(s)
        special.erf(x.astype(np.float32))""",
    "in a loop": """
        [np.median(row) for row in A]; [np.median(holes[i, :4]) for i in range(len(holes))]
        np.array([np.sort(row) for row in holes]); [np.median(k[: n + 1]) for n in range(len(k))]
        [np.corrcoef(row, A[0])[0, 1] for row in A]""",
}
LEFT = {
    "transforms": """
        np.fft.fft2(A); np.fft.irfft(np.fft.rfft(x) * 2); np.fft.fft(x, n=2 * len(x)); np.fft.ifft(x + 1j).sum()""",
    "linear algebra": """
        np.linalg.solve(A @ A.T, A); np.linalg.slogdet(A @ A.T).logabsdet; np.linalg.eigvalsh(A @ A.T); np.linalg.det(A @ A.T + 1j)
        linalg.expm(A[:, :5]); np.linalg.lstsq(A.T, A[0], rcond=None)[0]; np.linalg.norm(A, 2); np.polyfit(x, k, 2)""",
    "order": """
        np.sort(A, axis=0); np.argsort(k); x.argsort(); np.median(A, 1); np.percentile(x, [25, 75]); np.median(x[x > 1])
        np.unique(k); np.unique(k, return_counts=True, return_inverse=True); np.delete(x, 1); sorted(x, reverse=True)
        np.sort(x[x > 1])""",
    "others": """
        ndimage.gaussian_filter(A, s); signal.lfilter([1, s], 1, x); special.j0(x); np.pad(y, 9, "reflect"); np.corrcoef(x, k)
        np.add.reduceat(x, [0, 3]); np.histogram(x, [0, 1, 2])[0]; signal.find_peaks(x)[0]; np.interp(x, y, y, period=1)
        round(s, 1); math.fsum(x); A[np.tril_indices_from(A, -1)]""",
}


def arguments():
    holes = random(4, 6)
    holes[0, 1] = holes[2, 3] = holes[3] = np.nan
    return random(11), random(4), random(5, 7), random(11, dtype="int64") % 4, holes, 0.7


def function_of(folder, expressions):
    listed = ", ".join(e for line in expressions.strip().splitlines() for e in line.split(";"))
    return module_from(folder / "made.py", f"{HEADER}    return {listed}\n").f


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("group", [*DEFINED, *LEFT])
def test_they_give_what_the_library_does(tmp_path, group):
    function = function_of(tmp_path, (DEFINED | LEFT)[group])
    assert_agrees(autotune.kernel(function), function, arguments())
    assert bool(find_all(program_of(function, arguments()).body, LibraryCall)) == (group in LEFT)
