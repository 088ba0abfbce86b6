"""What several studies of one problem show together: the spread over seeds, and portability."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Mapping, Sequence
from html import escape

import numpy as np
import pandas as pd

from autotune.results.charts import Point, plot
from autotune.results.markup import Row, folded, problem_of, table
from autotune.transformations import Schedule

_MOST_OPEN = 3


def _groups(rows: Sequence[Row], *columns: str) -> list[list[Row]]:
    """Those of several studies that agree in the problem and in these columns."""
    groups: dict[object, list[Row]] = {}
    for row in rows:
        key = tuple(row[name] for name in ("fingerprint", "sizes", "objective", *columns))
        groups.setdefault(key, []).append(row)
    return [group for group in groups.values() if len(group) > 1]


def convergence_bands(rows: Sequence[Row], trials: Mapping[int, pd.DataFrame]) -> Iterator[str]:
    charts = []
    for group in _groups(rows, "device"):
        curves: dict[str, list[pd.Series[float]]] = {}
        for own in (trials[row["id"]] for row in group):
            # Machines drift between runs, so each is measured against its own first trial.
            if len(times := own["seconds"].where(own["seconds"] > 0)) and times.iloc[0] > 0:
                sampler = str(own["provenance"].iloc[-1].get("sampler", "unknown"))
                curves.setdefault(sampler, []).append(times.iloc[0] / times.cummin().ffill())
        if sum(map(len, curves.values())) > 1:
            charts.append((f"{problem_of(group[0])} on {group[0]['device']}", _band_chart(curves)))
    if charts:
        yield "<h2>Convergence over seeds</h2><p>The experiments on one problem, by their sampler. "
        yield "A line is the median, and its band spans the middle 80% of them.</p>"
    for title, chart in charts:
        yield folded(title, [chart], len(charts) <= _MOST_OPEN)


def _band_chart(curves: Mapping[str, Sequence[pd.Series[float]]]) -> str:
    lines, bands = dict[str, list[Point]](), dict[str, list[Point]]()
    for sampler, runs in curves.items():
        length, name = min(map(len, runs)), f"{sampler} ({len(runs)})"
        levels = np.percentile([run.iloc[:length] for run in runs], [10, 50, 90], axis=0)
        low, lines[name], high = (
            [(n + 1.0, float(v)) for n, v in enumerate(level)] for level in levels
        )
        bands[name] = [*low, *reversed(high)]
    return plot(lines, {}, "trial", "best so far, over the first", width=720, bands=bands)


def portability(rows: Sequence[Row], trials: Mapping[int, pd.DataFrame]) -> Iterator[str]:
    groups = [
        [row for row in group if len(trials[row["id"]])] for group in _groups(rows, "experiment")
    ]
    groups = [group for group in groups if len(group) > 1]
    if groups:
        yield "<h2>Portability</h2><p>The speed of each device's best knobs on the others, as a share "
        yield "of their own best. <code>autotune batch --portability</code> fills the gaps.</p>"
    for group in groups:
        title = problem_of(group[0]) + f" [{group[0]['experiment']}]" * bool(group[0]["experiment"])
        parts = _matrix([(row, trials[row["id"]].to_dict("records")) for row in group])
        yield folded(title, parts, len(groups) <= _MOST_OPEN)


def _is_alike(trial: Row, other: Row) -> bool:
    """Two devices may offer different knobs, or make other steps of the same ones."""
    common = trial["knobs"].keys() & other["knobs"].keys()
    return trial["schedule"] == other["schedule"] or (
        bool(common) and all(trial["knobs"][name] == other["knobs"][name] for name in common)
    )


def _matrix(studies: Sequence[tuple[Row, Sequence[Row]]]) -> Iterator[str]:
    fastest = [
        min((t["seconds"] for t in own if t["seconds"] > 0), default=0) for _, own in studies
    ]

    def shares(trial: Row) -> list[float | None]:
        """0 where it failed, and None where it was not tried."""
        found = ([t["seconds"] for t in own if _is_alike(trial, t)] for _, own in studies)
        return [
            max((best / s if s > 0 else 0.0 for s in times), default=None)
            for best, times in zip(fastest, found, strict=True)
        ]

    def line(name: str, trial: Row) -> list[str]:
        own = shares(trial)
        cells = ["" if share is None else f"{share:.0%}" if share else "fails" for share in own]
        return [name, *cells, f"{mean:.0%}" if (mean := _overall(own)) else ""]

    bests = [(row, t) for row, own in studies for t in own if t["schedule"] == row["best_schedule"]]
    lines = [line(f"best of {row['device']}", trial) for row, trial in bests]
    # What is best overall has been tried everywhere, so the shortest study has it.
    candidates = min((own for _, own in studies), key=len)
    overall = max(candidates, key=lambda trial: _overall(shares(trial)))
    if is_known := _overall(shares(overall)):
        lines.append(line("best overall", overall))
    yield table(("Knobs", *(row["device"] for row, _ in studies), "Harmonic mean"), lines)
    if is_known:
        text = escape(str(Schedule.from_json(overall["schedule"])))
        yield folded("The schedule that is best overall", [f"<pre>{text}</pre>"])


def _overall(shares: Sequence[float | None]) -> float:
    """0 unless it runs everywhere."""
    return float(statistics.harmonic_mean([share or 0.0 for share in shares]))
