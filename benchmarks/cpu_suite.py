"""Twenty kernels, tuned, beside gcc, clang, Polly, NumPy and Numba.

Run from the repository's root: python -m benchmarks.cpu_suite --chart docs/cpu.svg
"""

import argparse
import copy
import importlib.util
import shutil
import statistics
import tempfile
import warnings
from pathlib import Path

import autotune
from autotune.kernels.c_inputs import made_arguments
from autotune.results.charts import bars
from autotune.targets.peaks import measure_peaks
from benchmarks import cpu_kernels
from benchmarks.contest import as_c, c_library, extra_memory, interleaved

SOURCE = Path(__file__).with_name("cpu_kernels.c")
POLLY = ["-mllvm", "-polly", "-mllvm", "-polly-parallel", "-mllvm", "-polly-vectorizer=stripmine"]
PEERS = ("gcc", "clang", "Polly", "NumPy", "Numba")


def c_peers(folder, names):
    """Only the kernels that are named, if any are: Polly takes a minute over all of them."""
    head, *functions = SOURCE.read_text().split("\nvoid ")
    chosen = (text for text in functions if not names or text.partition("(")[0] in names)
    (source := Path(folder, SOURCE.name)).write_text("\nvoid ".join([head, *chosen]))
    clang = shutil.which("clang-19") or shutil.which("clang")
    commands = {"gcc": ["gcc"], "clang": [clang], "Polly": [clang, *POLLY, "-lgomp"]}
    return {n: c_library(source, command, folder) for n, command in commands.items() if command[0]}


def python_peers(function, args):
    found = {"NumPy": function} if function else {}
    if function and importlib.util.find_spec("numba"):
        import numba

        compiled = numba.njit(function)
        try:
            with warnings.catch_warnings(action="ignore"):
                compiled(*copy.deepcopy(args))
            found["Numba"] = compiled
        except numba.errors.NumbaError:
            pass  # shown as a gap in the table
    return found


def cases(names):
    """The name, language and sizes of the kernels that are named, or else of all."""
    return [
        c for family in cpu_kernels.SUITE.values() for c in family if c[0] in names or not names
    ]


def kernel_and_arguments(name, language, sizes):
    in_c = autotune.load_c(SOURCE, name)
    args = tuple(v if v.ndim else int(v) for v in made_arguments(in_c.definition, sizes))
    return in_c if language == "C" else getattr(cpu_kernels, name), args


def contest(name, language, sizes, libraries, options, folder):
    kernel, args = kernel_and_arguments(name, language, sizes)
    best = autotune.tune(
        kernel, args, target="cpu", timeout=options.seconds, seed=0, db=f"{folder}/db"
    ).best
    contestants = {
        peer: lambda *given, library=library: getattr(library, name)(*map(as_c, given))
        for peer, library in libraries.items()
    }
    contestants |= python_peers(getattr(cpu_kernels, name, None), args)
    contestants["default"] = autotune.build(kernel, args, target="cpu")
    contestants["tuned"] = autotune.build(kernel, args, target="cpu", schedule=best.schedule)
    seconds = interleaved(contestants, args, options.rounds)
    assert seconds["default"] and seconds["tuned"], f"{name} has the wrong result"
    return seconds, [extra_memory(contestants[n], args) for n in ("tuned", "NumPy") if n in seconds]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", nargs="*", help="only these")
    parser.add_argument("--seconds", type=float, default=60, help="of tuning for each kernel")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--size", type=int, help="every size, for a quick run")
    parser.add_argument("--chart", type=Path)
    options = parser.parse_args(arguments)
    peaks, ratios, defaults = measure_peaks(), {}, []
    print(
        f"Peaks: {peaks['flops'] / 1e9:.0f} GFLOP/s in float64, {peaks['bytes'] / 1e9:.0f} GB/s\n"
    )
    print(
        f"| Kernel | From | {' | '.join(PEERS)} | Default | Tuned | Over best peer | MiB, ours / NumPy |"
    )
    print(f"|---|---|{'--:|' * (len(PEERS) + 4)}")
    with tempfile.TemporaryDirectory() as folder:
        libraries = c_peers(folder, options.kernels)
        for name, language, sizes in cases(options.kernels):
            sizes = dict.fromkeys(sizes, options.size) if options.size else sizes
            seconds, memory = contest(name, language, sizes, libraries, options, folder)
            ratios[name] = min(filter(None, map(seconds.get, PEERS))) / seconds["tuned"]
            defaults.append(seconds["gcc"] / seconds["default"])
            cells = [
                "" if n not in seconds else f"{1000 * seconds[n]:.1f}" if seconds[n] else "wrong"
                for n in (*PEERS, "default", "tuned")
            ]
            held = " / ".join(f"{size / 2**20:.0f}" for size in memory)
            print(
                f"| {name} | {language} | {' | '.join(cells)} | {ratios[name]:.2f}x | {held} |",
                flush=True,
            )
    print(
        f"\nTuned over the best peer: {statistics.geometric_mean(ratios.values()):.1f}x, at least "
        f"{min(ratios.values()):.2f}x. Default over gcc: {statistics.geometric_mean(defaults):.1f}x, "
        f"at least {min(defaults):.2f}x."
    )
    if options.chart:
        rows = [(name, ratio, ratio, ratio) for name, ratio in ratios.items()]
        options.chart.write_text(bars(rows, "speed-up over the fastest peer"))


if __name__ == "__main__":
    main()
