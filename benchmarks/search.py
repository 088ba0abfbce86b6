"""How many trials each sampler needs, replayed on recorded timings; and the engine's own cost.

Run from the repository's root: python -m benchmarks.search
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import pandas as pd

import autotune
from autotune.kernels.api import prepare
from autotune.kernels.c_inputs import made_arguments
from autotune.results.charts import plot
from autotune.results.database import Database
from autotune.results.records import Trial
from autotune.results.studies import Study
from autotune.search.optuna_trials import quiet_optuna
from autotune.search.samplers import make_strategy
from autotune.search.strategies import Outcome
from autotune.search_spaces.choosers import MovesChooser
from autotune.search_spaces.space import Space
from autotune.targets.artifact import generate
from examples import matmul, stencil

SOURCE = Path(__file__).with_name("cpu_kernels.c")
KERNELS = {
    "matmul": {"n": 300},
    "batched": {"b": 16, "n": 90},
    "gram": {"n": 260},
    "min_plus": {"n": 220},
    "convolution": {"n": 28, "c": 48},
    "diffusion_2d": {"steps": 6, "n": 500},
    "laplace_3d": {"n": 100},
    "relaxation": {"steps": 8, "n": 300},
    "blur": {"n": 900},
    "elimination": {"n": 240},
    "substitution": {"n": 200},
    "time_warp": {"n": 800},
    "smoothing": {"n": 700},
    "softmax": {"n": 400},
    "normal_equations": {"n": 900},
    "transpose": {"n": 1200},
}
USUAL = ("matmul", "batched", "convolution", "transpose", "relaxation", "time_warp")
SAMPLERS = ("guided", "neighbour", "tpe", "random")
CLOSE = 1.05


def recorded(name, count, db):
    """Mostly random draws, then a search that fills in the region of the best."""
    kernel = autotune.load_c(SOURCE, name, target="cpu")
    args = made_arguments(kernel.definition, KERNELS[name])
    autotune.tune(kernel, args, trials=2 * count // 3, sampler="random", seed=0, db=db)
    return autotune.tune(kernel, args, trials=count, sampler="neighbour", seed=0, db=db).trials


def trials_needed(curves):
    """For each seed, the first trial within 5% of the best; one more than all if there is none."""
    reached = curves[curves["ratio"] <= CLOSE].groupby("seed")["trial"].min()
    return list(reached.reindex(curves["seed"].unique(), fill_value=curves["trial"].max() + 1))


def engine_seconds(kernel, args, count, db):
    """The median cost of sampling, transforming, generating and storing, with nothing compiled."""
    _, call = prepare(kernel, args)
    target = call.target("cpu")
    space, strategy = Space(call.program, target.cpu), make_strategy("guided", 0)
    study = Study(Database(db), call.key(target), "engine", list(call.sizes))
    study.begin({}, 0)
    costs, seen = [], set()
    while len(costs) < count:
        began = time.perf_counter()
        (proposal,) = strategy.propose(1)
        draft = space.draw(MovesChooser(proposal.moves))
        digest = generate(draft.schedule.replay(call.program), target).digest
        study.add(Trial(0, "ok", draft.schedule, digest=digest, knobs=draft.knobs), count)
        # Any time will do here: it only steers the sampler.
        seconds = 1 + int(digest[:2], 16) / 256
        strategy.observe(Outcome(list(draft.offered.values()), draft.knobs, seconds, proposal))
        costs += [time.perf_counter() - began] * (digest not in seen)
        seen.add(digest)
    return statistics.median(costs)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", nargs="*", default=USUAL)
    parser.add_argument("--trials", type=int, default=150, help="recorded for each kernel")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--db", help="keep the recordings here, and use those that it has")
    parser.add_argument("--chart", type=Path)
    options = parser.parse_args(arguments)
    curves, needed = {s: [] for s in SAMPLERS}, {s: [] for s in SAMPLERS}
    print(f"| Kernel | Recorded | Default over best | {' | '.join(SAMPLERS)} |\n|---|{'--:|' * 6}")
    with tempfile.TemporaryDirectory() as folder, quiet_optuna():
        for name in options.kernels:
            trials = recorded(name, options.trials, options.db or f"{folder}/db")
            best, cells = trials["seconds"].min(), []
            for sampler in SAMPLERS:
                steps = autotune.replay(trials, sampler, seeds=range(options.seeds))
                curves[sampler].append(steps.assign(ratio=steps["best_seconds"] / best))
                needed[sampler] += (counts := trials_needed(curves[sampler][-1]))
                cells.append(f"{statistics.median(counts):g}")
            print(
                f"| {name} | {len(trials)} | {trials['seconds'][0] / best:.2f}x | {' | '.join(cells)} |",
                flush=True,
            )
        print(
            f"| All | | | {' | '.join(f'{statistics.median(needed[s]):g}' for s in SAMPLERS)} |\n"
        )
        for kernel, inputs in ((matmul.matmul, matmul.inputs), (stencil.heat, stencil.inputs)):
            cost = engine_seconds(kernel, inputs(), options.trials // 4, f"{folder}/engine")
            print(f"The engine's cost for {kernel.__name__}: {1000 * cost:.0f} ms a trial")
    if options.chart:
        means = {
            s: pd.concat(curves[s]).query("trial <= 60").groupby("trial")["ratio"].mean()
            for s in SAMPLERS
        }
        lines = {sampler: list(mean.items()) for sampler, mean in means.items()}
        options.chart.write_text(
            plot(lines, {}, "trials", "best so far over best known, mean", width=640)
        )


if __name__ == "__main__":
    main()
