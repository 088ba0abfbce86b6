"""A small study from start to finish: tune, compare samplers, ablate, and write the report.

Run from the repository's root: python -m examples.study [FOLDER]
"""

import sys
from pathlib import Path

import autotune
from examples import matmul, softmax, stencil


def study(folder, size=400, trials=30):
    db = Path(folder, "study.db")
    cases = [(matmul.matmul, matmul), (stencil.heat, stencil), (softmax.softmax, softmax)]
    jobs = [
        autotune.Job(k, file.inputs(size), target="cpu", trials=trials, seed=0) for k, file in cases
    ]
    for result in autotune.batch(jobs, db=db):
        print(f"{result.name}: {result.speedup:.1f}x")

    recorded = autotune.trials(db).query("kernel == 'matmul'")
    for sampler in ("guided", "tpe", "random"):
        curves = autotune.replay(recorded, sampler, length=10)
        print(
            f"{sampler}: {1000 * curves.groupby('seed')['best_seconds'].min().median():.3f} ms after 10 trials"
        )

    print(autotune.ablate(jobs[0].kernel, jobs[0].args, target="cpu", db=db).to_string())
    Path(folder, "report.html").write_text(autotune.report(db), encoding="utf-8")


if __name__ == "__main__":
    study(sys.argv[1] if sys.argv[1:] else ".")
