"""`kill -9` while a file is being written: nothing finished is lost, and nothing half-written passes for whole.

The seed fixes each moment as a share of an undisturbed run. What the process is doing then depends on the machine, so
each kill is counted by the stage that it really met, and a run that missed a stage fails.
"""

import itertools
import random
import shutil
import signal
import time
from functools import partial

from .history import History
from .recording import Recording
from .rig import Rig, Tally
from .victim import Kill, Victim
from .whole_file import WholeFile, WholeFileByDaemon

# Every call by which a file becomes durable, or gains or loses a name. The `?` allows for aarch64, which lacks some.
NAMING_CALLS = ["fsync", "linkat", "?rename", "?renameat", "renameat2", "?unlink", "unlinkat"]


def victims(rig: Rig) -> list[tuple[Victim, float]]:
    """Each with its share of the kills."""
    every: list[tuple[Victim, float]] = [
        (WholeFile(rig, "replay ../wide.bin --save out"), 0.15),
        (WholeFile(rig, "replay ../wide.bin --restore out --save out"), 0.15),
        (WholeFileByDaemon(rig, "replay ../wide.bin --socket d.sock --save out"), 0.10),
        (WholeFile(rig, "convert ../wide.bin -o out"), 0.15),
        (Recording(rig), 0.20),
        (History(rig), 0.25),
    ]
    return [(victim, share) for victim, share in every if rig.wants(victim.words)]


def at_random(rig: Rig) -> None:
    for victim, share in victims(rig):
        tally, wanted = Tally(rig, victim.words), round(share * rig.options.kills)
        chance = random.Random(f"{rig.options.seed} {victim.words}")
        duration_s = victim.rehearse()
        # A kill that comes after the end does not count, so the shares can reach a little past it.
        for _ in range(20 * wanted):
            if tally.outcomes.total() == wanted:
                break
            moment = chance.uniform(0, 1.1)
            kill, start = Kill(after_s=moment * duration_s, fresh=chance.random() < 0.25), time.monotonic()
            if not tally.trial(f"{victim.words}, killed at {moment:.1%}", partial(victim.suffer, kill)):
                duration_s = min(duration_s, time.monotonic() - start)
        tally.show()
        if tally.outcomes.total() < wanted:
            rig.fail(f"{victim.words}: only {tally.outcomes.total()} of {wanted} kills landed")
        if not any(victim.telling_stage in outcome for outcome in tally.outcomes):
            rig.fail(f"{victim.words}: no kill landed at `{victim.telling_stage}`, so this run shows too little")


def at_each_call(rig: Rig) -> None:
    """The gaps between these calls are microseconds wide, and random kills miss them. strace does not."""
    if not shutil.which("strace"):
        return rig.fail("not run: it needs strace")
    for victim, _ in victims(rig):
        if not victim.can_be_aimed_at:
            continue
        tally = Tally(rig, victim.words)
        victim.rehearse()
        for call in NAMING_CALLS:
            for nth in itertools.count(1):
                inject = f"--inject={call}:signal={signal.SIGKILL.name}:when={nth}"
                kill = Kill(under=["strace", "--follow-forks", "--output=/dev/null", f"--trace={call}", inject])
                what = f"{victim.words}, killed on entering {call} number {nth}"
                if tally.trial(what, partial(victim.suffer, kill)) in (None, "FAILED"):
                    break
        tally.show()
        if not tally.outcomes:
            rig.fail(f"{victim.words}: no aimed kill landed")
