from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, TextColumn, TimeElapsedColumn
from rich.progress import Progress as ProgressBar

from autotune.cli.batch import display_jobs
from autotune.cli.options import Db, Json, Ray, RunOptions, Seed, Wait, expand_options
from autotune.cli.output import (
    print_json,
    record_json,
    record_text,
    resumable,
    suggest_device_objective,
)
from autotune.kernels.loading import parsed_sizes
from autotune.results.records import duration

if TYPE_CHECKING:
    from autotune.search.loop import Progress


@expand_options
def tune(
    options: RunOptions,
    trials: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="Trials in all, stored ones included; 60 without --timeout."
        ),
    ] = None,
    timeout: Annotated[
        float | None, typer.Option(metavar="S", help="Seconds of wall clock.")
    ] = None,
    sampler: Annotated[
        str, typer.Option(metavar="NAME", help="guided, neighbour, tpe or random.")
    ] = "guided",
    seed: Seed = None,
    db: Db = None,
    ray: Ray = None,
    blas: Annotated[bool, typer.Option(help="Let a matmul go to the GPU vendor's library.")] = True,
    experiment: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A study of its own, with its own trials and budget."),
    ] = None,
    devices: Annotated[
        str, typer.Option(metavar="N|all", help="How many devices of one model it may use.")
    ] = "1",
    energy: Annotated[
        bool, typer.Option("--energy", help="Also seek the front of time against energy.")
    ] = False,
    wait: Wait = None,
    json: Json = False,
) -> None:
    """Search for a kernel's fastest schedule, and store it. Running again resumes."""
    from autotune.search import api  # The other commands start faster without Optuna.
    from autotune.search.jobs import Job

    settings: dict[str, Any] = options.keywords | {
        "trials": trials,
        "timeout": timeout,
        "sampler": sampler,
        "seed": seed,
        "blas": blas,
        "db": db,
        "ray": ray,
        "wait": wait,
        "energy": energy,
        "experiment": experiment or "",
        "devices": int(devices) if devices.isdecimal() else devices.lower(),
    }
    file = options.file()
    name, arguments = file.name, file.arguments(parsed_sizes(options.size or ()))
    if file.model is not None:
        return _tune_model(file.model, arguments, settings, json)
    function = file.kernel
    with (
        resumable(),
        _display(
            name, Job(function, arguments, trials=trials, timeout=timeout).trial_budget
        ) as progress,
    ):
        result = api.tune(function, arguments, progress=progress, **settings)
    if result.best.origin == "unmeasured":
        raise typer.Exit(1)  # a warning has given the cause
    if not options.objective:
        suggest_device_objective([result.best], "--objective device")
    statuses = {
        str(status): int(count) for status, count in result.trials["status"].value_counts().items()
    }
    if json:
        print_json(
            {**record_json(name, result.best), "trials": len(result.trials), "statuses": statuses}
        )
    else:
        print(record_text(name, result.best))
        print(
            f"Trials: {', '.join(f'{count} {status}' for status, count in statuses.items()) or 'none'}"
        )
        if len(result.front):
            print("The front of time against energy:")
        for trial in result.front.to_dict("records"):
            print(
                f"  trial {trial['number']}: {duration(trial['seconds'])}, {trial['joules']:.4g} J"
            )


def _tune_model(model: Any, inputs: tuple[Any, ...], settings: dict[str, Any], json: bool) -> None:
    from autotune.torch import tune  # only those who have a module have PyTorch

    with resumable(), display_jobs() as progress:
        table = tune(model, inputs, progress=progress, **settings)
    if json:
        print_json(table.astype(object).where(table.notna(), None).to_dict("records"))
        return
    times = dict.fromkeys(("eager", "default", "tuned"), duration)
    print(table.to_string(index=False, na_rep="", formatters={"share": "{:.0%}".format, **times}))


@contextmanager
def _display(name: str, total: int | None) -> Iterator[Callable[[Progress], None]]:
    """A live bar on a terminal; elsewhere a line for each improvement."""
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    columns = (
        TextColumn(name),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}"),
    )
    # Redrawn between timings only: a thread of our own would disturb them.
    with ProgressBar(
        *columns,
        console=console,
        auto_refresh=False,
        transient=True,
        disable=not console.is_terminal,
    ) as bar:
        task = bar.add_task("starting", total=total)

        def show(state: Progress) -> None:
            text = "running the baseline"
            if state.best_seconds and state.baseline_seconds:
                text = f"best {duration(state.best_seconds)}, {state.baseline_seconds / state.best_seconds:.2f}x"
            if state.best_seconds and state.default_seconds:
                text += f", {state.default_seconds / state.best_seconds:.2f}x the default"
            if not console.is_terminal and text != bar.tasks[0].description:
                console.print(f"{name}: {state.trials} trials, {text}")
            bar.update(task, completed=state.trials, description=text, refresh=True)

        yield show
