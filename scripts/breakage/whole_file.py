"""Commands whose file takes its name whole or not at all: saving and converting."""

import filecmp
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from . import daemon
from .rig import Ended, Rig, finish, require
from .victim import Kill, was_killed


def open_draft(pid: int, room: Path) -> int | None:
    """The file that a process is writing in `room`, opened so that its size can be read after the kill."""
    with suppress(OSError):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                if (target := link.readlink()).parent == room and target.name != "out":
                    return os.open(link, os.O_RDONLY)
    return None


class WholeFile:
    telling_stage = "part of the new file"
    can_be_aimed_at = True

    def __init__(self, rig: Rig, words: str) -> None:
        self.rig, self.words = rig, words
        self.old, self.new = rig.folder / "small.snap", rig.folder / "expected"

    def rehearse(self) -> float:
        times = []
        for _ in range(3):
            with self.rig.room() as room:
                shutil.copy(self.old, room / "out")
                start = time.monotonic()
                require(not self.write(room, Kill())[0], "it was killed unasked")
                times.append(time.monotonic() - start)
                (room / "out").replace(self.new)
        if "--save" in self.words:
            self.rig.succeed("snapshot verify expected", self.rig.folder)
        return sorted(times)[1]

    def write(self, room: Path, kill: Kill) -> tuple[bool, int | None]:
        """Gives whether the kill landed, and the draft as it was then."""
        with self.rig.start(self.words, room, kill.under) as process:
            draft = None
            if kill.is_due(process):
                draft = open_draft(process.pid, room)
                process.kill()
            return was_killed(finish(process)), draft

    def suffer(self, kill: Kill) -> str | None:
        with self.rig.room() as room:
            out, fresh = room / "out", kill.fresh and "--restore" not in self.words
            if not fresh:
                shutil.copy(self.old, out)
            killed, draft = self.write(room, kill)
            written = 0
            if draft is not None:
                written = os.fstat(draft).st_size
                os.close(draft)

            is_new = out.exists() and self.holds(out, self.new)
            require(is_new or killed, "it reported success, and the file is not the new one")
            require(is_new or (not out.exists() if fresh else self.holds(out, self.old)), "neither old nor new")
            strays = [path for path in room.iterdir() if path != out and not path.is_socket()]
            require(all(self.holds(path, self.new) for path in strays), f"a half-written file is left: {strays}")
            if not killed:
                return None
            if is_new:
                return "the new file had its name"
            if strays:
                return "the old file stays, with the whole new one hidden beside it"
            if kill.under or written == self.new.stat().st_size:
                return "all of the new file was written; the old one stays"
            return f"{'part' if written else 'none'} of the new file was written; the old one stays"

    @staticmethod
    def holds(path: Path, expected: Path) -> bool:
        filecmp.clear_cache()
        return path.exists() and filecmp.cmp(path, expected, shallow=False)


class WholeFileByDaemon(WholeFile):
    """The daemon is killed while it writes its client's file. The client must say so, and keep the old one."""

    can_be_aimed_at = False

    def write(self, room: Path, kill: Kill) -> tuple[bool, int | None]:
        with daemon.running(self.rig, room) as host, self.rig.start(self.words, room) as client:
            draft = None
            if kill.is_due(client):
                draft = open_draft(client.pid, room)
                host.process.kill()
            ended: Ended = finish(client)
        if ended.status:
            ended.require_error("daemon")
        return ended.status != 0, draft
