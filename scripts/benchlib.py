"""What the benchmark scripts share: building, running and timing in turn."""

import argparse
import json
import mmap
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from math import comb
from pathlib import Path
from statistics import median
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
RELEASE = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve() / "release"
Words = Sequence[str | Path]


@dataclass
class Run:
    """One whole process, as its parent saw it, and the JSON that it printed."""

    seconds: float
    cpu_seconds: float
    peak_bytes: int
    said: dict[str, Any]


def arguments(description: str | None, rounds: int = 5) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--binary", type=Path, help="the faultline to measure (default: build one)")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the traces here, and reuse those that are there")
    parser.add_argument("--rounds", type=int, default=rounds, help=f"runs of each arm (default: {rounds})")
    return parser


def cargo(*words: str) -> None:
    subprocess.run(["cargo", *words], cwd=ROOT, check=True)


def faultline(given: Path | None) -> Path:
    if given is None:
        cargo("build", "--release", "--locked")
    return (given or RELEASE / "faultline").resolve()


@contextmanager
def folder(keep: Path | None) -> Iterator[Path]:
    if keep:
        keep.mkdir(parents=True, exist_ok=True)
        yield keep.resolve()
    else:
        with tempfile.TemporaryDirectory(prefix="faultline-bench-") as scratch:
            yield Path(scratch)


def generate(binary: Path, path: Path, shape: str) -> Path:
    if not path.exists():
        subprocess.run([binary, "gen", *shape.split(), "-o", path], check=True, capture_output=True)
    return path


def run(command: Words, feeder: Words | None = None, prints_json: bool = True) -> Run:
    """Runs `command`, with the output of `feeder` as its input. A failure ends the benchmark."""
    feed = subprocess.Popen(feeder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) if feeder else None
    start = time.perf_counter()
    stdout = subprocess.PIPE if prints_json else subprocess.DEVNULL
    with subprocess.Popen(command, stdin=feed.stdout if feed else subprocess.DEVNULL, stdout=stdout) as child:
        if feed and feed.stdout:
            feed.stdout.close()
        output = child.stdout.read() if child.stdout else b"{}"
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
    if status or (feed and feed.wait()):
        sys.exit(f"failed: {' '.join(map(str, command))}")
    return Run(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024, json.loads(output))


def prime(size: int) -> None:
    """Touches and frees memory, which the next run then gets. A hypervisor may have taken back what lay idle."""
    with mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_HUGEPAGE)
        for offset in range(0, size, 2 << 20):
            memory[offset] = 1


def in_turn(arms: Mapping[str, Callable[[], Run]], rounds: int) -> dict[str, list[Run]]:
    """Every arm in each round, forwards and then backwards, after one run of the first to warm up."""
    next(iter(arms.values()))()
    runs: dict[str, list[Run]] = {name: [] for name in arms}
    for turn in range(rounds):
        for name in reversed(list(arms)) if turn % 2 else arms:
            runs[name].append(arms[name]())
    return runs


def ratio(over: list[Run], under: list[Run], of: Callable[[Run], float] = lambda run: run.seconds) -> float:
    """The median of the rounds' ratios, which a machine that changes speed disturbs least."""
    return median(of(a) / of(b) for a, b in zip(over, under))


def interval(values: list[float]) -> tuple[float, float]:
    """The two values between which the true median lies 19 times in 20. With under six, they are just the extremes."""
    ordered, count = sorted(values), len(values)
    chances = accumulate(comb(count, below) / 2**count for below in range(count))
    cut = max(sum(chance <= 0.025 for chance in chances) - 1, 0)
    return ordered[cut], ordered[-1 - cut]


def planted(folder: Path, language: str = "c") -> Path:
    """Builds the tests' program with known costs, whose head lists its steps."""
    compiler = {"c": "cc -O2 -fno-omit-frame-pointer -pthread", "rs": "rustc --edition 2024 -O -Cforce-frame-pointers"}
    source, program = ROOT / f"cli/tests/programs/planted.{language}", folder / f"planted-{language}"
    subprocess.run([*compiler[language].split(), "-g", source, "-o", program], check=True)
    return program


def own_times(printed: str, step: str) -> list[int]:
    """The wall, CPU and (in C) system nanoseconds that that program gives for a step, summed over its threads."""
    lines = [words[1:] for words in map(str.split, printed.splitlines()) if words[:1] == [step]]
    return [sum(map(int, column)) for column in zip(*lines)]
