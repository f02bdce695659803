"""Too few descriptors and too little memory. Each limit rises from nothing until the command works."""

import itertools
import signal
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from . import commands, daemon
from .commands import Command, limited, never_began
from .rig import Rig, Tally, require, results

# A command can work under one limit and fail under the next, where it gets far enough to try something more.
WORKING_IN_A_ROW = 5

NO_DESCRIPTORS = "open files"
NO_MEMORY = "Cannot allocate memory|out of memory|not enough memory"

Attempt = Callable[[int], str]


def rise(tally: Tally, what: str, values: Iterable[int], attempt: Attempt) -> None:
    """`what` has a `{}` for the value."""
    working = 0
    for value in values:
        working = working + 1 if tally.trial(what.format(value), partial(attempt, value)) == "worked" else 0
        if working == WORKING_IN_A_ROW:
            return
    tally.rig.fail(f"{what.format('N')}: it never came to work")


def sizes(first: int) -> Iterable[int]:
    """Four to each doubling, up to 8 GiB."""
    return itertools.takewhile(lambda size: size <= 8 << 30, (int(first * 2 ** (step / 4)) for step in range(99)))


def starve(command: Command, resource: str, cause: str, value: int) -> str:
    with command.rig.room() as room:
        return command.endure(command.prepare(room), cause, limited(resource, value))


def serve(rig: Rig, cause: str, options: str = "", under: Sequence[str] = ()) -> str:
    """A starved daemon fails to start, or fails the job, or gives the right result."""
    replay = "stat --json --digest ../small.bin"
    with rig.room() as room, daemon.starting(rig, room, f"--state-dir state {options}", under) as host:
        client = rig.run(f"{replay} --socket d.sock", room) if host.listens() else None
        ended = host.stop()
        if never_began(ended):
            return "the system could not start it"
        ended.require_no_panic()
        if ended.status:
            ended.require_error(cause)
        if client and client.status == 0:
            expected = results(rig.succeed(replay.replace("stat", "replay"), room).json())
            require(results(client.json()) == expected, "success with a wrong result")
            return "worked"
        if client:
            client.require_error("daemon" if ended.status else cause)
    return "a clear error"


def under_limit(rig: Rig, resource: str, cause: str, values: Sequence[int]) -> None:
    def cannot_hold_the_program(value: int) -> bool:
        """The kernel finds that out too late for exec to fail, and sends SIGSEGV."""
        return rig.run("--version", rig.folder, limited(resource, value)).status == -signal.SIGSEGV

    values = list(itertools.dropwhile(cannot_hold_the_program, values))
    tally = Tally(rig, f"RLIMIT_{resource.upper()}, from {values[0]:,}")
    for command in commands.each(rig):
        rise(tally, f"--{resource}={{}} {command.words}", values, partial(starve, command, resource, cause))
    if rig.wants("daemon"):
        rise(tally, f"--{resource}={{}} daemon", values, lambda value: serve(rig, cause, "", limited(resource, value)))
    tally.show()


def descriptors(rig: Rig) -> None:
    under_limit(rig, "nofile", NO_DESCRIPTORS, range(3, 1025))


def within_budget(command: Command, size: int) -> str:
    words = f"{command.words.replace(' --max-memory 1M', '')} --max-memory {size}"
    budgeted = Command(command.rig, words, command.essence, command.expected, degrades=command.degrades)
    budgeted.messages = command.messages
    with command.rig.room() as room:
        return budgeted.endure(budgeted.prepare(room), "--max-memory")


def memory(rig: Rig) -> None:
    under_limit(rig, "as", NO_MEMORY, list(sizes(4 << 20)))
    under_limit(rig, "data", NO_MEMORY, list(sizes(256 << 10)))
    tally = Tally(rig, "--max-memory")
    for command in commands.each(rig):
        if command.words.startswith(("replay", "stat --json --digest", "record")):
            rise(tally, f"{command.words} --max-memory {{}}", sizes(64 << 10), partial(within_budget, command))
    if rig.wants("daemon"):
        budgeted: Attempt = lambda size: serve(rig, "--max-memory", f"--max-memory {size}")  # noqa: E731
        rise(tally, "daemon --max-memory {}", sizes(64 << 10), budgeted)
    tally.show()
