from __future__ import annotations

import json as json_module
import statistics
from collections import Counter
from typing import Annotated

import typer

from autotune.cli.options import Db, Json
from autotune.cli.output import print_json
from autotune.results.records import duration

_SIDE = "A database, or an experiment or device in --db. Say which as in `device=H100`."


def compare(
    old: Annotated[str, typer.Argument(metavar="OLD", help=_SIDE)],
    new: Annotated[str, typer.Argument(metavar="NEW", help="The same.")],
    db: Db = None,
    threshold: Annotated[
        float, typer.Option(metavar="SHARE", help="A smaller change counts as none.")
    ] = 0.05,
    json: Json = False,
) -> None:
    """Set the best times of two sides next to each other. The status is 1 if a new one is slower."""
    from autotune.research import comparisons

    table = comparisons.compare(old, new, db=db, threshold=threshold)
    if json:
        print_json(json_module.loads(table.to_json(orient="records", double_precision=15)))
    else:
        for row in table.to_dict("records"):
            times = " to ".join(
                duration(s) for s in (row["old_seconds"], row["new_seconds"]) if s > 0
            )
            change = f", {row['ratio']:.2f}x the time ({row['low']:.2f} to {row['high']:.2f})"
            print(
                f"{row['verdict']:<8}{row['kernel']} on {row['device']}: {times}{change * (row['ratio'] > 0)}"
            )
        counts = ", ".join(f"{n} {verdict}" for verdict, n in Counter(table["verdict"]).items())
        mean = statistics.geometric_mean(table["ratio"].dropna())
        print(f"{counts}: {mean:.2f}x the time in geometric mean")
    raise typer.Exit(bool((table["verdict"] == "slower").any()))
