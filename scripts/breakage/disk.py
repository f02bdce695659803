"""Output that has nowhere to go: a full disk, a limit on the size of files, and a closed pipe."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from . import commands, daemon
from .commands import Command, limited
from .rig import Rig, Tally, finish, require, results

NO_SPACE = "No space left on device"
PAGE = os.sysconf("SC_PAGE_SIZE")


@contextmanager
def small_disk(rig: Rig, size: int) -> Iterator[Path]:
    assert rig.may_mount, "mounts belong in the script's own namespace"
    with rig.room() as room:
        subprocess.run(["mount", "--no-mtab", "-t", "tmpfs", "-o", f"size={size}", "break", room], check=True)
        try:
            yield room
        finally:
            subprocess.run(["umount", "--no-mtab", "--lazy", room], check=True)


def fill(room: Path, leaving: int) -> None:
    free = os.statvfs(room)
    (room / "filler").write_bytes(bytes(max(0, free.f_bavail * free.f_frsize - leaving)))


def allowances(command: Command) -> list[int]:
    """Room for none of what it writes, for some, and for all but the last byte."""
    if command.writes:
        return sorted({0, command.bytes_written // 2, command.bytes_written - 1})
    return [0, 64 << 10] if "--spill" in command.words else []


def on_small_disk(command: Command, allowance: int) -> str:
    with small_disk(command.rig, allowance + 8 * PAGE) as room:
        fill(command.prepare(room), leaving=allowance // PAGE * PAGE)
        return command.endure(room, NO_SPACE)


def under_size_limit(command: Command, allowance: int) -> str:
    with command.rig.room() as room:
        return command.endure(command.prepare(room), "File too large", limited("fsize", allowance))


def with_full_output(command: Command) -> str:
    with command.rig.room() as room, open("/dev/full", "wb") as device:
        command.rig.run(command.words, room, stdout=device).require_error(NO_SPACE)
    return "a clear error"


def into_full_device(command: Command) -> str:
    words = " ".join("/dev/full" if word == "out" else word for word in command.words.split())
    with command.rig.room() as room:
        ended = command.rig.run(words, room)
        # The daemon writes only to files, and calls anything else wrong usage.
        if ended.status != 2 or "not a regular file" not in ended.err:
            ended.require_error(f"{NO_SPACE}|not a regular file")
    return "a clear error"


def with_lost_remarks(command: Command, stream: int) -> str:
    with command.rig.room() as room:
        return command.endure(command.prepare(room), "", stderr=stream)


def history_on_small_disk(rig: Rig) -> str:
    """The daemon refuses what it cannot record, loses nothing, and goes on once there is room."""
    replay, options = "replay --socket d.sock --json --digest ../tiny.bin", "--state-dir state"
    with small_disk(rig, 64 * PAGE) as room:
        with daemon.running(rig, room, options):
            expected = results(rig.succeed(replay, room).json())
            fill(room, leaving=0)
            rig.run(replay, room).require_error(NO_SPACE)
            (room / "filler").unlink()
            rig.succeed(replay, room)
        fill(room, leaving=0)
        with daemon.running(rig, room, options) as host:
            kept = [results(job["outcome"] or {}) for job in host.ask("GET /v1/jobs")["jobs"]]
    require(kept == [expected] * 2, f"after a restart on the full disk the history holds {kept}")
    return "a clear error"


def full(rig: Rig) -> None:
    titles = ["a small tmpfs", "RLIMIT_FSIZE", "/dev/full as a file or standard output", "/dev/full as standard error"]
    tmpfs, size_limit, device, remarks = (Tally(rig, title) for title in titles)
    if not rig.may_mount:
        rig.fail("a small tmpfs: not run: it needs root")
    for command in commands.each(rig):
        words = command.words
        for allowance in allowances(command):
            if rig.may_mount:
                tmpfs.trial(f"{words}, with {allowance} bytes free", partial(on_small_disk, command, allowance))
            # A limit on a client does not bind the daemon that writes for it.
            if "--socket" not in words or words.startswith("record"):
                size_limit.trial(f"--fsize={allowance} {words}", partial(under_size_limit, command, allowance))
        if command.prints:
            device.trial(f"{words} >/dev/full", partial(with_full_output, command))
        if command.writes:
            device.trial(f"{words}, with /dev/full for out", partial(into_full_device, command))
        with open("/dev/full", "wb") as stream:
            remarks.trial(f"{words} 2>/dev/full", partial(with_lost_remarks, command, stream.fileno()))
    if rig.may_mount and rig.wants("daemon"):
        tmpfs.trial("daemon --state-dir", partial(history_on_small_disk, rig))
    for tally in (tmpfs, size_limit, device, remarks):
        tally.show()


@contextmanager
def unread_pipe() -> Iterator[int]:
    reader, writer = os.pipe()
    os.close(reader)
    try:
        yield writer
    finally:
        os.close(writer)


def with_reader_gone(command: Command, reads_first: bool) -> str:
    """As `| true` and `| head -c 1` do. Neither is a failure."""
    rig = command.rig
    with rig.room() as room, unread_pipe() as unread:
        with rig.start(command.words, room, stdout=subprocess.PIPE if reads_first else unread) as process:
            if process.stdout:
                with suppress(OSError), process.stdout as pipe:
                    os.read(pipe.fileno(), 1)
                process.stdout = None
            ended = finish(process)
        ended.require_no_panic()
        require(ended.status == 0 and "pipe" not in ended.err.lower(), str(ended))
        require(not command.writes or command.essence(rig, room, ended) == command.expected, "its file is not whole")
    return "ended quietly"


def closed_pipe(rig: Rig) -> None:
    output, remarks = Tally(rig, "standard output"), Tally(rig, "standard error")
    for command in commands.each(rig):
        if command.prints:
            output.trial(f"{command.words} | true", partial(with_reader_gone, command, False))
            output.trial(f"{command.words} | head -c 1", partial(with_reader_gone, command, True))
        with unread_pipe() as unread:
            remarks.trial(f"{command.words} 2>(a closed pipe)", partial(with_lost_remarks, command, unread))
    output.show()
    remarks.show()
