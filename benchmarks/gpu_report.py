"""Run the GPU tests and benchmarks within ten minutes, and write one file to send to the project.

Run from the repository's root, on a machine with a GPU: python -m benchmarks.gpu_report
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from autotune.targets import cupy_device
from autotune.targets.machine import host

ROOT = Path(__file__).resolve().parents[1]
TOTAL_SECONDS = 570


def steps():
    """Each has a title, Python's arguments, and the most seconds that it may take."""
    workers = str(min(host().cpu.cores, 8))
    tests = ["-m", "gpu", "-n", workers, "-q", "-rfEs", "--tb=short", "-p", "no:cacheprovider"]
    return [
        ("Set-up", ["-m", "autotune", "doctor"], 40),
        ("Tests", ["-m", "pytest", *tests], 200),
        ("Host time of a call", ["-m", "benchmarks.gpu_calls"], 40),
        ("Speed", ["-m", "benchmarks.gpu", "--seconds", "7"], TOTAL_SECONDS),
    ]


def run(arguments, seconds, folder):
    """How it ended, and what it printed. The user's own database plays no part."""
    environment = os.environ | {"PYTHONUNBUFFERED": "1", "AUTOTUNE_DB": f"{folder}/results.db"}
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(
            [sys.executable, *arguments],
            cwd=ROOT,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            ending = "failed" if process.wait(max(seconds, 0)) else "passed"
        except subprocess.TimeoutExpired:
            ending = "ran out of time"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        log.seek(0)
        return ending, log.read()


def write_report(path, title, chosen):
    """The file is whole after each step. True if all of them passed."""
    sections, endings, deadline = [f"# {title}\n"], [], time.monotonic() + TOTAL_SECONDS
    path.write_text(sections[0])
    with tempfile.TemporaryDirectory() as folder:
        for name, arguments, most in chosen:
            began = time.monotonic()
            ending, printed = run(arguments, min(most, deadline - began), folder)
            endings.append(ending)
            print(heading := f"{name}: {ending} after {time.monotonic() - began:.0f} s", flush=True)
            printed = printed.replace(str(ROOT), ".").replace(f"{Path.home()}/", "~/")
            sections.append(f"## {heading}\n\n````\n{printed.rstrip()}\n````\n")
            path.write_text("\n".join(sections), encoding="utf-8")
    return set(endings) == {"passed"}


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path("gpu-report.md"))
    path = parser.parse_args(arguments).output
    passed = False
    if card := cupy_device.find_card():
        passed = write_report(path, f"autotune on {card.name} ({card.limits.arch})", steps())
    else:
        print(reason := f"No GPU can be used: {cupy_device.why_missing('cuda')}")
        write_report(path, reason, steps()[:1])
    print(f"Wrote {path}")
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
