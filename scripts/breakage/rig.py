"""What every part shares: the binary, its inputs, a folder for each trial, and the count of outcomes."""

import argparse
import json
import os
import random
import re
import shutil
import signal
import struct
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

# Only a hang takes this long, even on a loaded machine.
PATIENCE_S = 60

# Commands name these files as ../NAME, since each trial runs in a folder beside them.
INPUTS = [
    "gen scatter -n 100k --size 4M -o small.bin",
    "gen scatter -n 100k --size 4M --seed 2 -o other.bin",
    "gen scatter -n 2k --size 64K -o tiny.bin",
    "gen scatter -n 1M --size 48M -o wide.bin",
    "gen scatter -n 100k --size 4M --format lackey -o small.log",
    "convert small.bin -o small.zst",
    "convert small.bin -o small.flt",
    "replay other.bin --save small.snap",
    "record -o small.rec wide.bin",
]

Json = dict[str, Any]


class Broken(Exception):
    """faultline did not keep a promise."""


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Broken(otherwise)


def mount_namespace() -> str:
    return os.readlink("/proc/self/ns/mnt")


def results(outcome: Json) -> list[Any]:
    """What proves that a replay did its work."""
    return [outcome.get(key) for key in ("partial", "accesses", "load_checksum", "memory_digest")]


@dataclass
class Ended:
    """A process that has ended. `status` is negative after a signal."""

    status: int
    out: bytes
    err: str

    def __str__(self) -> str:
        how = signal.Signals(-self.status).name if self.status < 0 else f"status {self.status}"
        return f"{how}: {' '.join(self.err.split())[-400:] or 'no message'}"

    def json(self) -> Json:
        """The last line of the output."""
        try:
            found: Json = json.loads(self.out.splitlines()[-1])
        except (IndexError, ValueError):
            raise Broken(f"its output is not JSON: {self.out[-200:]!r}; {self}") from None
        return found

    def require_no_panic(self) -> None:
        require(not re.search("panicked|a bug in faultline|fatal runtime error", self.err), f"a panic; {self}")

    def require_error(self, cause: str) -> None:
        """A clear error: status 1, and a message of faultline's that matches `cause`."""
        self.require_no_panic()
        require(self.status == 1, str(self))
        require(re.search(f"faultline: .*({cause})", self.err, re.S | re.I), f"the cause is not named; {self}")


class Rig:
    def __init__(self, folder: Path, options: argparse.Namespace) -> None:
        self.folder, self.options = folder, options
        self.checked = self.failures = 0
        # A copy, which other users can reach and a rebuild cannot change.
        folder.chmod(0o755)
        self.binary = str(shutil.copy(shutil.which(options.binary) or options.binary, folder / "faultline"))
        for name in ("FAULTLINE_SOCKET", "NOTIFY_SOCKET"):
            os.environ.pop(name, None)
        for words in INPUTS:
            self.succeed(words, folder)
        # Stores that fill 2 MiB with noise, which must spill since it does not compress.
        noise = random.Random(0)
        stores = (struct.pack("<BBQQ", 1, 8, address, noise.getrandbits(64)) for address in range(0, 2 << 20, 8))
        (folder / "dense.bin").write_bytes(b"".join(stores))

    @property
    def may_mount(self) -> bool:
        return self.options.left_namespace not in (None, mount_namespace())

    def wants(self, words: str) -> bool:
        return self.options.only in words

    @contextmanager
    def room(self) -> Iterator[Path]:
        """An empty folder beside the inputs."""
        with tempfile.TemporaryDirectory(dir=self.folder, prefix="r") as name:
            yield Path(name)

    @contextmanager
    def start(
        self, words: str, room: Path, under: Sequence[str] = (), **streams: int | IO[Any]
    ) -> Iterator["subprocess.Popen[bytes]"]:
        """Starts `faultline WORDS`, as the arguments of `under`. It does not outlive the block."""
        chosen: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen([*under, self.binary, *words.split()], cwd=room, **chosen | streams) as process:
            try:
                yield process
            finally:
                process.kill()

    def run(self, words: str, room: Path, under: Sequence[str] = (), **streams: int | IO[Any]) -> Ended:
        with self.start(words, room, under, **streams) as process:
            return finish(process)

    def succeed(self, words: str, room: Path, under: Sequence[str] = ()) -> Ended:
        ended = self.run(words, room, under)
        require(ended.status == 0, f"faultline {words}: {ended}")
        return ended

    def fail(self, message: str) -> None:
        self.failures += 1
        print(f"  FAILED {message}", flush=True)


def finish(process: "subprocess.Popen[bytes]") -> Ended:
    # A second at a time, so that a time for which this script was suspended counts as one.
    for _ in range(PATIENCE_S):
        with suppress(subprocess.TimeoutExpired):
            out, err = process.communicate(timeout=1)
            return Ended(process.returncode, out or b"", (err or b"").decode(errors="replace"))
    raise Broken(f"it had not ended after {PATIENCE_S} s")


class Tally:
    """The outcomes of like trials."""

    def __init__(self, rig: Rig, title: str) -> None:
        self.rig, self.title = rig, title
        self.outcomes: Counter[str] = Counter()

    def trial(self, what: str, attempt: Callable[[], str | None]) -> str | None:
        """Counts the outcome that `attempt` names. `None` is a trial that showed nothing."""
        try:
            outcome = attempt()
        except Broken as broken:
            self.rig.fail(f"{what}: {broken}")
            outcome = "FAILED"
        if outcome:
            self.rig.checked += 1
            self.outcomes[outcome] += 1
        return outcome

    def show(self) -> None:
        if self.outcomes:
            print(f"  {self.title}: {self.outcomes.total()}", flush=True)
        for outcome, count in sorted(self.outcomes.items()):
            print(f"    {count:5}  {outcome}", flush=True)
