"""A Gaussian process over a study's few trials, on SciPy's solvers.

scikit-learn's own takes seconds to import and cannot fit a slope for each input. This one is
refitted for every trial in a few milliseconds.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.optimize import minimize
from scipy.special import ndtr, ndtri
from threadpoolctl import ThreadpoolController

_NOISE = 0.03
# How far the logarithm of a weight is expected to lie from that of its usual value.
_LEEWAY = 0.6
_FITTING_STEPS = 5


class Axis(NamedTuple):
    """One input at each of some points, and what is believed of it before any trial.

    The larger its `weight`, the less alike are points that differ in it. Scores also rise along
    it by a `slope`, give or take a variance of `doubt`.
    """

    values: Any
    weight: float
    slope: float = 0.0
    doubt: float = 0.0


Axes: TypeAlias = Mapping[str, Axis]
# For each weight and doubt, the logarithm of the factor by which the trials have corrected it.
Corrections: TypeAlias = Mapping[tuple[str, str], float]


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def one_thread() -> AbstractContextManager[object]:
    """BLAS's other threads would go on spinning beside the next timing."""
    limit: AbstractContextManager[object] = _thread_pools().limit(limits=1, user_api="blas")
    return limit


def rank_scores(costs: Any) -> Any:
    """Ranks, spread like a normal sample. Among slow trials too, they show which way is up."""
    _, positions, counts = np.unique(costs, return_inverse=True, return_counts=True)
    return _standardised(ndtri((np.cumsum(counts) - counts / 2) / len(costs))[positions])


def speed_scores(seconds: Any) -> Any:
    """Unlike ranks, these tell a real gain from a near tie. All slow trials look the same."""
    return _standardised(-seconds.min() / seconds)


def _standardised(scores: Any) -> Any:
    return (scores - scores.mean()) / (scores.std() or 1)


def _alike(first: Any, second: Any) -> tuple[Any, Any]:
    """Matern's 5/2 kernel, and its derivative by the squared distance."""
    squares = (first**2).sum(axis=1)[:, None] + (second**2).sum(axis=1) - 2 * first @ second.T
    distance = np.sqrt(5 * np.maximum(squares, 0))
    decay = np.exp(-distance)
    return (1 + distance + distance**2 / 3) * decay, -5 / 6 * (1 + distance) * decay


def _matrix(axes: Axes) -> Any:
    return np.column_stack([axis.values for axis in axes.values()])


class GaussianProcess:
    """Believes what the `axes` say, as corrected, and has seen `scores` at their points.

    The `amplitude` is the usual variance of what the slopes do not explain.
    """

    def __init__(
        self, axes: Axes, scores: Any, corrections: Corrections, amplitude: float = 1.0
    ) -> None:
        self._points, self._slopes = _matrix(axes), np.array([a.slope for a in axes.values()])
        self._residuals = scores - self._points @ self._slopes
        usual = {(name, "weight"): axis.weight for name, axis in axes.items()}
        usual |= {(name, "doubt"): axis.doubt for name, axis in axes.items()}
        usual |= {("", "amplitude"): amplitude, ("", "noise"): _NOISE}
        self._names, self._usual = list(usual), np.array(list(usual.values()))
        self._correct(np.array([corrections.get(name, 0.0) for name in usual]))

    def fit(self) -> Corrections:
        """Move the corrections some way towards those that explain the scores best."""
        found = minimize(
            self._surprise,
            self._corrections,
            jac=True,
            method="L-BFGS-B",
            bounds=[(-5, 5)] * len(self._names),
            options={"maxiter": _FITTING_STEPS},
        )
        self._correct(found.x)
        return dict(zip(self._names, found.x, strict=True))

    def mean(self, axes: Axes) -> Any:
        points = _matrix(axes)
        return points @ self._slopes + self._covariance(points) @ self._solution

    def expected_gain(self, axes: Axes, best: float) -> Any:
        """By how much a trial at each point is expected to go below the `best` score."""
        points = _matrix(axes)
        covariance = self._covariance(points)
        gap = best - points @ self._slopes - covariance @ self._solution
        explained = solve_triangular(self._factor, covariance.T, lower=True, check_finite=False)
        variance = 1 + self._amplitude + points**2 @ self._doubts - (explained**2).sum(axis=0)
        spread = np.sqrt(np.maximum(variance, 1e-9))
        density = np.exp(-((gap / spread) ** 2) / 2) / math.sqrt(2 * math.pi)
        return gap * ndtr(gap / spread) + spread * density

    def _covariance(self, points: Any) -> Any:
        alike, _ = _alike(points * self._scales, self._points * self._scales)
        return 1 + self._amplitude * alike + (points * self._doubts) @ self._points.T

    def _correct(self, corrections: Any) -> None:
        self._corrections, values = corrections, self._usual * np.exp(corrections)
        weights, self._doubts = np.split(values[:-2], 2)
        self._scales, (self._amplitude, noise) = np.sqrt(weights), values[-2:]
        covariance = self._covariance(self._points) + noise * np.eye(len(self._points))
        self._factor = cholesky(covariance, lower=True, check_finite=False)
        self._solution = cho_solve((self._factor, True), self._residuals, check_finite=False)

    def _surprise(self, corrections: Any) -> tuple[float, Any]:
        """The negative logarithm of the corrections' posterior, and its gradient."""
        self._correct(corrections)
        points, solution = self._points, self._solution
        inverse = cho_solve((self._factor, True), np.eye(len(points)), check_finite=False)
        by_covariance = (inverse - np.outer(solution, solution)) / 2
        alike, derivative = _alike(points * self._scales, points * self._scales)
        by_squares = self._amplitude * by_covariance * derivative
        gradient = np.concatenate(
            [
                2 * (by_squares.sum(axis=1) @ points**2 - (by_squares @ points * points).sum(0)),
                (by_covariance @ points * points).sum(axis=0),
                [(by_covariance * alike).sum(), np.trace(by_covariance)],
            ]
        )
        gradient *= self._usual * np.exp(corrections)
        misfit = self._residuals @ solution / 2 + np.log(np.diag(self._factor)).sum()
        pull = corrections / _LEEWAY**2
        return misfit + pull @ corrections / 2, gradient + pull
