"""Everything in a database as one HTML page that needs no other file and runs no script."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Sequence
from html import escape
from itertools import accumulate

import numpy as np
import pandas as pd
import sqlalchemy as sql

from autotune.results.charts import bars, plot
from autotune.results.cross_studies import convergence_bands, portability
from autotune.results.database import Database
from autotune.results.importance import FEWEST_TRIALS, knob_importance
from autotune.results.location import Location
from autotune.results.markup import Html, Row, folded, table, title_of
from autotune.results.records import duration, gain_text
from autotune.results.rooflines import roofline, roofs_of, share_of_roof
from autotune.results.schema import studies
from autotune.results.studies import stored_gain
from autotune.results.tables import front, trial_table
from autotune.transformations import Schedule

_MOST_KNOBS = 8
# With more studies, one curve takes the place of their bars, and each one's section is folded.
_MOST_BARS, _MOST_OPEN = 40, 10
_HEAD = """<!doctype html><html lang="en"><meta charset="utf-8"><title>autotune report</title>
<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">
<style>
body { font: 15px/1.45 sans-serif; color: #1e293b; max-width: 1000px; margin: 2em auto; padding: 0 1em }
svg { max-width: 100%; height: auto; vertical-align: top } summary { cursor: pointer }
pre { background: #f1f5f9; padding: .8em; overflow: auto; max-height: 40em }
table { border-collapse: collapse; margin: .8em 0 } section { border-top: 1px solid #cbd5e1; padding: .4em 0 }
section > details[open] > summary { font-weight: bold } td:not(:first-child) { overflow-wrap: normal }
td, th { text-align: left; padding: .2em 1.2em .2em 0; border-bottom: 1px solid #e2e8f0; overflow-wrap: anywhere }
</style><h1>autotune report</h1>"""


def report(db: Location = None) -> str:
    """A report on every study in the database, as the text of one HTML page."""
    database = Database(db)
    database.require_existing()
    query = (
        sql.select(studies)
        .where(studies.c.best_seconds.is_not(None))
        .order_by(studies.c.kernel, studies.c.id)
    )
    with database.parsing():
        rows = [{**row, "details": row["details"] or {}} for row in database.read(query)]
        if not rows:
            return f"{_HEAD}<p>Nothing has been tuned yet.</p>"
        trials = {row["id"]: trial_table(database, row["id"]) for row in rows}
        parts = [*_overview(rows), *convergence_bands(rows, trials), *portability(rows, trials)]
        parts.append("<h2>Studies</h2>")
        for row in rows:
            title, content = f"{title_of(row)} on {row['device']}", _study(row, trials[row["id"]])
            # A link to something inside opens the fold.
            anchor = f'<a id="study-{row["id"]:d}"></a>'
            parts.append(
                f"<section>{folded(title, [anchor, *content], len(rows) <= _MOST_OPEN)}</section>"
            )
        return "\n".join([_HEAD, *parts])


def _speedup(row: Row) -> tuple[float, float, float]:
    """The speed-up of the medians, and a low and a high estimate from both timings' quartiles."""
    ours, base = (
        np.percentile(row["details"].get(samples) or [row[median]], [25, 75])
        for samples, median in (
            ("samples", "best_seconds"),
            ("baseline_samples", "baseline_seconds"),
        )
    )
    return row["baseline_seconds"] / row["best_seconds"], base[0] / ours[1], base[1] / ours[0]


def _gain(row: Row) -> tuple[float, float, float] | None:
    gain = stored_gain(row)
    return (gain.default_seconds / row["best_seconds"], gain.low, gain.high) if gain else None


def _ratios(rows: Sequence[tuple[str, float, float, float]], what: str, lines: str) -> str:
    if len(rows) <= _MOST_BARS:
        return f" Black lines span {lines}.</p>{bars(rows, what)}"
    values = sorted(value for _, value, _, _ in rows)
    curve = [(100 * n / len(values), value) for n, value in enumerate(values, start=1)]
    summary = (
        f"{statistics.geometric_mean(values):.2f}x in geometric mean over {len(values)} studies"
    )
    chart = plot({what: curve}, {}, "% of the studies", what, width=720)
    return f" It is {summary}, from {values[0]:.2f}x to {values[-1]:.2f}x.</p>{chart}"


def _overview(rows: Sequence[Row]) -> Iterator[str]:
    yield "<h2>Speed-up</h2><p>Over the loops as written."
    yield _ratios(
        [(title_of(r), *_speedup(r)) for r in rows], "speed-up", "the quartiles of the timings"
    )
    if gains := [(title_of(row), *gain) for row in rows if (gain := _gain(row))]:
        yield "<h2>Gain</h2><p>Over the default schedule, which needs no tuning."
        yield _ratios(gains, "gain", "the 95% interval")
    by_device: dict[str, list[Row]] = {}
    for row in rows:
        by_device.setdefault(row["device"], []).append(row)
    yield "<h2>Times</h2>"
    for device, own in by_device.items():
        roofs = roofs_of(own)
        head = "Kernel", "Baseline", "Default", "Best", "Speed-up", "Gain", "Share of the roof"
        cells = ((*_times(row), share_of_roof(row, roofs)) for row in own)
        yield folded(
            f"{device}: {len(own)} stud{'y' if len(own) == 1 else 'ies'}",
            [table(head, cells)],
            len(rows) <= _MOST_BARS,
        )
    for device, own in by_device.items():
        yield from roofline(device, own)


def _times(row: Row) -> tuple[str, ...]:
    return (
        Html(f'<a href="#study-{row["id"]:d}">{escape(title_of(row))}</a>'),
        duration(row["baseline_seconds"]) + " (an estimate)" * bool(row["baseline_is_estimate"]),
        duration(row["default_seconds"]) if row["default_seconds"] else "",
        duration(row["best_seconds"]),
        "{:.2f}x ({:.2f} to {:.2f})".format(*_speedup(row)),
        gain_text(gain[0], gain[1:]) if (gain := _gain(row)) else "",
    )


def _study(row: Row, trials: pd.DataFrame) -> Iterator[str]:
    yield f"<p>{len(trials)} trials.{' The schedule is pinned.' * bool(row['pinned'])}</p>"
    timed = trials[trials["seconds"] > 0]
    if len(timed):
        numbers, times = list(timed["number"] + 1), list(timed["seconds"] * 1000)
        best = list(zip(numbers, accumulate(times, min), strict=True))
        yield "<h3>Convergence, and the spread of the space</h3>"
        yield plot(
            {"best so far": best}, {"trial": list(zip(numbers, times, strict=True))}, "trial", "ms"
        )
        shares = [
            (100 * n / len(times), time / min(times))
            for n, time in enumerate(sorted(times), start=1)
        ]
        yield plot({"trials": shares}, {}, "% of the trials", "time over the best")
        yield from _energy(timed[timed["joules"] > 0])
        yield "<h3>Knob importance</h3>"
        percents = [(n, 100 * share) for n, share in knob_importance(trials).items() if share > 0]
        if percents:
            yield bars(
                [(n, p, p, p) for n, p in percents[:_MOST_KNOBS]],
                "% of the variance in log time",
                log=False,
            )
        elif len(timed) < FEWEST_TRIALS:
            yield f"<p>It takes {FEWEST_TRIALS} timed trials to tell.</p>"
        else:
            yield "<p>No knob predicts the time by itself.</p>"
    failed = trials[trials["status"] != "ok"]
    if len(failed):
        causes = failed.groupby(
            ["status", failed["reason"].str.replace(r"\d+(\.\d+)?", "N", regex=True).str[:200]]
        )
        yield "<h3>Failures by cause</h3>"
        yield table(("Status", "Cause", "Trials"), ((*key, len(group)) for key, group in causes))
    yield f"<h3>Best schedule</h3><pre>{escape(str(Schedule.from_json(row['best_schedule'])))}</pre>"
    for key, title in (("before", "IR before"), ("after", "IR after"), ("source", "Source")):
        if key in row["details"]:
            yield folded(title, [f"<pre>{escape(row['details'][key])}</pre>"])


def _energy(trials: pd.DataFrame) -> Iterator[str]:
    if not len(trials) or not len(best := front(trials)):
        return
    line, dots = (
        list(zip(1000 * t["seconds"], 1000 * t["joules"], strict=True)) for t in (best, trials)
    )
    yield "<h3>Time against energy</h3>"
    yield plot({"front": line}, {"trial": dots}, "ms", "mJ a call", log_across=True)
    rows = zip(best["number"], best["seconds"], best["joules"], strict=True)
    yield table(
        ("Trial on the front", "Time", "Energy"),
        ((n, duration(s), f"{1000 * j:.4g} mJ") for n, s, j in rows),
    )
