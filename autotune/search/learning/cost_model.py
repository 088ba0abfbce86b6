"""How much faster or slower than its default a schedule is, as learned from other kernels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor

from autotune.search.learning.features import REPORTED, Features
from autotune.search.learning.settings import KnobTable, point_of, settings_of
from autotune.search.strategies import Outcome

Columns = dict[str, Any]

_TREES = 32
# Ratios of times count in full up to about the first logarithm, and not at all past the second.
_FINE, _COARSE = 0.2, 1.5
_REPORT_WEIGHT = 0.3


class CostModel:
    """Two forests. One needs only the knobs, and so ranks hundreds of schedules in no time.

    The other needs the features of the scheduled program, which takes a draft. They err in
    different ways, so their mean ranks better than either.
    """

    def __init__(self, studies: Sequence[Sequence[Outcome]]) -> None:
        by_knobs, by_features = [], []
        for study in studies:
            default = next((outcome for outcome in study if not outcome.moves), study[0])
            table = KnobTable()
            table.add(
                dict.fromkeys(knob for outcome in (default, *study) for knob in outcome.offered)
            )
            rows = table.rows([point_of(outcome.offered, outcome.knobs) for outcome in study])
            ratios = np.log([outcome.seconds / default.seconds for outcome in study])
            scores = np.arcsinh(np.clip(ratios, -_COARSE, _COARSE) / _FINE)
            by_knobs.append((_knob_columns(rows, table, default.features), scores[:, None]))
            known = [n for n, outcome in enumerate(study) if outcome.features and default.features]
            if features := [study[n].features for n in known]:
                # A draft has no compiler's report, so that cannot be an input. As a second thing
                # to predict, it makes the trees split where registers run out.
                report = [[_REPORT_WEIGHT * each.get(n, 0) for n in REPORTED] for each in features]
                columns = _feature_columns(default.features, features)
                by_features.append((columns, np.column_stack([scores[known], report])))
        self._by_knobs = _Forest(by_knobs)
        self._by_features = _Forest(by_features) if by_features else None

    @property
    def reads_features(self) -> bool:
        return self._by_features is not None

    def scores(
        self, rows: Any, table: KnobTable, default: Features, features: Sequence[Features]
    ) -> Any:
        """Below 0 is faster than the `default`. The rows' `features` may be missing or empty."""
        scores = self._by_knobs.predict(_knob_columns(rows, table, default))
        known = [n for n, each in enumerate(features) if each and default]
        if self._by_features and known:
            columns = _feature_columns(default, [features[n] for n in known])
            scores[known] = (scores[known] + self._by_features.predict(columns)) / 2
        return scores


def _knob_columns(rows: Any, table: KnobTable, default: Features) -> Columns:
    """What kinds of knob have moved, and where to, whichever loop they belong to."""
    rows = table.filled(rows)
    columns: Columns = {"changes": (rows != table.defaults).sum(axis=1)}
    columns |= {f"default's {n}": np.full(len(rows), default[n]) for n in _drafted(default)}
    for (key, knob), column, usual in zip(table.knobs.items(), rows.T, table.defaults, strict=True):
        kind = key.partition(":")[2].strip() or key
        moved = {f"{kind} moved": column != usual}
        if knob.is_ordered:
            ratio = np.arcsinh(2 * column) - np.arcsinh(2 * usual)
            moved |= {f"{kind} up": np.maximum(ratio, 0), f"{kind} down": np.maximum(-ratio, 0)}
        else:
            plain = {
                o: s for o, s in settings_of(knob).items() if not knob.option_keys or o == "none"
            }
            moved |= {f"{kind} = {o}": (column == s) & (s != usual) for o, s in plain.items()}
        columns |= {name: np.maximum(columns.get(name, 0), new) for name, new in moved.items()}
    return columns


def _feature_columns(default: Features, features: Sequence[Features]) -> Columns:
    columns = {
        n: np.array([each.get(n, 0) for each in features]) for n in _drafted(default, *features)
    }
    return columns | {f"change in {n}": column - default.get(n, 0) for n, column in columns.items()}


def _drafted(*features: Features) -> set[str]:
    return {name for each in features for name in each} - set(REPORTED)


class _Forest:
    """It runs on one thread, which leaves none behind to spin beside a timing."""

    def __init__(self, examples: Sequence[tuple[Columns, Any]]) -> None:
        self._names = sorted({name for columns, _ in examples for name in columns})
        self._forest = ExtraTreesRegressor(
            _TREES, min_samples_leaf=2, max_features=0.3, random_state=0
        )
        targets = np.vstack([wanted for _, wanted in examples])
        self._forest.fit(
            np.vstack([self._matrix(columns) for columns, _ in examples]),
            targets if targets[:, 1:].any() else targets[:, 0],
        )

    def predict(self, columns: Columns) -> Any:
        matrix = self._matrix(columns)
        return self._forest.predict(matrix).reshape(len(matrix), -1)[:, 0]

    def _matrix(self, columns: Mapping[str, Any]) -> Any:
        absent = np.zeros(len(next(iter(columns.values()))))
        return np.column_stack([columns.get(name, absent) for name in self._names])
