"""The commands that are starved, and the verdict on a run: the right result, or a clear error with nothing lost."""

import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from . import daemon
from .rig import Ended, Rig, require, results

# What a good run must share with an undisturbed one.
Essence = Callable[[Rig, Path, Ended], object]

# Each command that writes a file calls it `out`, and finds this there.
# It looks like a page, since --html replaces nothing else.
EARLIER = b"<!doctype html>what was here before\n"


def printed(_rig: Rig, _room: Path, ended: Ended) -> object:
    return ended.out


def written(_rig: Rig, room: Path, _ended: Ended) -> object:
    return (room / "out").read_bytes()


def replayed(_rig: Rig, _room: Path, ended: Ended) -> object:
    return results(ended.json())


def recorded(rig: Rig, room: Path, _ended: Ended) -> object:
    report = rig.succeed("report --json out", room).json()
    return report["recording"]["whole"], results(report)


def captured(rig: Rig, room: Path, _ended: Ended) -> object:
    return rig.succeed("replay --strict --json out", room).json()["stores"] > 0


def keys(_rig: Rig, _room: Path, ended: Ended) -> object:
    return sorted(ended.json())


def a_page(_rig: Rig, room: Path, _ended: Ended) -> object:
    return (room / "out").read_bytes().rstrip()[-7:]


def some_output(_rig: Rig, _room: Path, ended: Ended) -> object:
    return bool(ended.out)


SOCKET = "--socket ../served/d.sock"
COMPARE = "compare --runs 2 --probed-runs 1"
COMMANDS: dict[str, Essence] = {
    "--help": printed,
    "gen scatter -n 100k -o out": written,
    "gen scatter -n 100k -o -": printed,
    "convert ../small.log -o out": written,
    "convert ../small.zst --zstd -o out": written,
    "convert ../small.zst -o -": printed,
    "convert ../small.bin --packed -o out": written,
    "capture -o out -- true": captured,
    "inspect --json ../small.bin": printed,
    "inspect ../small.flt --html out": a_page,
    "replay --json --digest ../small.flt": replayed,
    "replay --json --digest ../small.bin": replayed,
    "replay --json --digest --hasher sip ../small.zst ../small.log": replayed,
    "replay --json --digest ../dense.bin --max-memory 1M --spill .": replayed,
    "replay ../small.bin --restore ../small.snap --save out": written,
    "snapshot info ../small.snap": printed,
    "snapshot read ../small.snap 0 64K": printed,
    "snapshot verify ../small.snap": printed,
    "stat --json --digest ../small.bin": replayed,
    "stat --json --probes fallback -I 10 ../small.bin": replayed,
    "stat --json -- true": keys,
    "stat --json --max-overhead 3 -- sleep 0.1": keys,
    "footprint --json -- sleep 0.2": keys,
    "trace ../small.bin": some_output,
    "record -o out ../small.bin": recorded,
    "report ../small.rec": printed,
    "report ../small.rec --html out": written,
    "report ../small.rec --export chrome -o out": written,
    "diff ../small.rec ../small.rec": printed,
    f"{COMPARE} --html out ../tiny.bin": a_page,
    "tune --time 1s --html out -- true": a_page,
    "tune --time 1s --ready true --load true --html out -- sleep 20": a_page,
    "doctor": some_output,
    f"replay {SOCKET} ../small.bin --save out": written,
    f"stat {SOCKET} --json ../small.bin": replayed,
    f"record {SOCKET} -o out ../small.bin": recorded,
    f"jobs {SOCKET}": some_output,
    f"status {SOCKET} --json": keys,
    f"wait {SOCKET} 1 --json": replayed,
    f"cancel {SOCKET} 1": printed,
    f"memory {SOCKET} read kept 0 64K": printed,
    f"memory {SOCKET} save kept out": written,
}


@dataclass
class Command:
    rig: Rig
    words: str
    essence: Essence
    # Of an undisturbed run.
    expected: object = None
    prints: bool = False
    degrades: bool = False
    bytes_written: int = 0
    messages: set[str] = field(default_factory=set)

    @property
    def writes(self) -> bool:
        return "out" in self.words.split()

    def rehearse(self) -> None:
        with self.rig.room() as room:
            ended = self.rig.succeed(self.words, room)
            self.expected, self.prints = self.essence(self.rig, room, ended), bool(ended.out)
            self.degrades = self.is_degraded(room, ended)
            self.bytes_written = (room / "out").stat().st_size if self.writes else 0

    def is_degraded(self, room: Path, ended: Ended) -> bool:
        """Whether it says that it measured without the probes."""
        told = self.rig.succeed("report --json out", room) if self.essence is recorded else ended
        return b'"probes":"fallback"' in told.out

    def endure(self, room: Path, cause: str, under: Sequence[str] = (), **streams: int | IO[Any]) -> str:
        """Runs in a room that `prepare` has seen. An error must match `cause`."""
        ended = self.rig.run(self.words, room, under, **streams)
        if never_began(ended):
            return "the system could not start it"
        ended.require_no_panic()
        if ended.status == 0:
            require(self.essence(self.rig, room, ended) == self.expected, f"success with a wrong result; {ended}")
            return "worked, with less measured" if self.is_degraded(room, ended) and not self.degrades else "worked"
        if self.essence is captured and "Valgrind" in ended.err:
            # It shares the limit. Once the program has begun, the trace is whole up to its end, as after a crash.
            ended.require_error("Valgrind")
            require((room / "out").read_bytes() == EARLIER or captured(self.rig, room, ended), "the trace is empty")
            return "Valgrind gave up, and that was said"
        ended.require_error(cause)
        self.require_nothing_lost(room)
        if self.rig.options.verbose and (shape := re.sub(r"[\d.,]+", "", ended.err)) not in self.messages:
            self.messages.add(shape)
            print(f"    {self.words}: {ended}")
        return "a clear error"

    def prepare(self, room: Path) -> Path:
        if self.writes:
            (room / "out").write_bytes(EARLIER)
        return room

    def require_nothing_lost(self, room: Path) -> None:
        left = {path.name: path.read_bytes() for path in room.iterdir() if path.name != "filler"}
        if self.essence is recorded and left.get("out.old") == EARLIER:
            require(not self.rig.succeed("report --json out", room).json()["recording"]["whole"], "passes for whole")
        elif self.essence is captured and left.get("out.old") == EARLIER:
            partial = self.rig.run("replay --json out", room)
            require(partial.status == 1 and partial.json()["partial"], f"it passes for whole; {partial}")
            self.rig.run("replay --strict out", room).require_error("ends before the trace does")
        else:
            require(left == ({"out": EARLIER} if self.writes else {}), f"the failure changed {sorted(left)}")


def never_began(ended: Ended) -> bool:
    """The kernel, the dynamic loader or Rust's runtime gave up before any of faultline's code ran."""
    if re.match(r"\s*thread 'main'.*\sfailed to allocate an alternative stack", ended.err, re.DOTALL):
        return True
    loader = "error while loading shared libraries|cannot allocate TLS|cannot allocate memory for thread-local data"
    return ended.status in (126, 127) and bool(re.search(f"{loader}|^prlimit: failed to execute", ended.err))


def each(rig: Rig) -> Iterator[Command]:
    """The chosen commands, rehearsed, with a daemon for those that need one. It must survive its starved clients."""
    room = rig.folder / "served"
    room.mkdir()
    with daemon.running(rig, room) as host:
        rig.succeed("replay --socket d.sock --memory kept ../small.bin", room)
        for words, essence in COMMANDS.items():
            if not rig.wants(words):
                continue
            if words.startswith("trace") and rig.run("stat --probes ebpf tiny.bin", rig.folder).status:
                rig.fail(f"{words}: not run: it needs the privilege for eBPF")
                continue
            command = Command(rig, words, essence)
            command.rehearse()
            yield command
        ended = host.stop()
        if ended.status or "panicked" in ended.err:
            rig.fail(f"the daemon did not outlive its clients: {ended}")
    shutil.rmtree(room)


def limited(resource: str, value: int) -> list[str]:
    return ["prlimit", f"--{resource}={value}", "--"]
