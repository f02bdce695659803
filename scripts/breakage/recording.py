"""`record`, whose file has its name while it grows and must then read as partial."""

import os
import shutil
import threading
import time
from contextlib import suppress
from pathlib import Path

from .rig import Rig, finish, require, results
from .victim import Kill, was_killed

# The trace comes through a pipe over this long, so that several chunks are written on a machine of any speed.
FEEDING_S = 1.5
PIECES = 30


def feed(pipe: int, trace: bytes) -> None:
    size = len(trace) // PIECES + 1
    with suppress(BrokenPipeError), open(pipe, "wb") as out:
        for start in range(0, len(trace), size):
            out.write(trace[start : start + size])
            time.sleep(FEEDING_S / PIECES)


class Recording:
    words = "record -o out --digest -"
    telling_stage = "reads as partial"
    can_be_aimed_at = True

    def __init__(self, rig: Rig) -> None:
        self.rig = rig
        self.old = (rig.folder / "small.rec").read_bytes()
        self.expected = results(rig.succeed("replay --json --digest small.bin", rig.folder).json())

    def rehearse(self) -> float:
        with self.rig.room() as room:
            start = time.monotonic()
            self.record(room, Kill())
            return time.monotonic() - start

    def record(self, room: Path, kill: Kill) -> tuple[bool, bytes]:
        """Gives whether the kill landed, and what the file held just before it."""
        reader, writer = os.pipe()
        feeder = threading.Thread(target=feed, args=(writer, (self.rig.folder / "small.bin").read_bytes()))
        with self.rig.start(self.words, room, kill.under, stdin=reader) as process:
            os.close(reader)
            feeder.start()
            seen = b""
            if kill.is_due(process):
                with suppress(FileNotFoundError):
                    seen = (room / "out").read_bytes()
                process.kill()
            killed = was_killed(finish(process))
        feeder.join()
        return killed, seen

    def suffer(self, kill: Kill) -> str | None:
        with self.rig.room() as room:
            if not kill.fresh:
                shutil.copy(self.rig.folder / "small.rec", room / "out")
            killed, seen = self.record(room, kill)
            left = {path.name: path.read_bytes() for path in room.iterdir()}
            require(seen == self.old or left.get("out", b"").startswith(seen), "what had been written is gone")
            whole = {name: self.is_whole(room, name) for name, content in left.items() if content != self.old}
            if whole.get("out"):
                return "the new file is whole" if killed else None
            require(killed, "it reported success, and the recording is not whole")
            require(kill.fresh or self.old in (left.get("out"), left.get("out.old")), "the old recording is lost")
            if "out" in whole:
                return "the new file reads as partial; the old one stays as out.old"
            return "the new file had no name yet; the old one stays"

    def is_whole(self, room: Path, name: str) -> bool:
        """Every file that is left must be readable, and either right or marked."""
        report = self.rig.succeed(f"report --json {name}", room).json()
        if report["recording"]["whole"]:
            require(results(report) == self.expected, f"a whole recording holds {results(report)}")
            return True
        require(report["partial"] and report["load_checksum"] is None, "a cut-off recording gives a result")
        require(b"partial" in self.rig.succeed(f"report {name}", room).out.lower(), "the text does not say partial")
        self.rig.run(f"diff ../small.rec {name} --fail-above 1000000", room).require_error("whole")
        return False
