"""Many clients at once, and clients of another user.

The daemon's own tests cover its API, so they are run from here. What only a whole process of another user can show
is added to them.
"""

import os
import re
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path

from . import daemon
from .rig import Ended, Rig, Tally, require, results

ROOT = Path(__file__).resolve().parent.parent.parent
CROWD_ROUNDS = 10
# An id that no account has.
STRANGER = 54323
AS_STRANGER = ["setpriv", f"--reuid={STRANGER}", f"--regid={STRANGER}", "--clear-groups", "--inh-caps=-all"]


def cargo_test(name: str) -> str:
    """Runs the tests whose names hold `name`, on the checkout's own build."""
    words = ["cargo", "test", "--locked", "--workspace", "--test", "cli", "--", "--include-ignored", name]
    ran = subprocess.run(words, cwd=ROOT, capture_output=True, text=True, check=False)
    passed = re.search(r"test result: ok\. ([1-9]\d*) passed", ran.stdout)
    require(ran.returncode == 0 and passed, ran.stdout[-3000:] + ran.stderr[-1000:])
    return f"passed: {', '.join(re.findall(r'^test .*::(.*) [.]{3} ok$', ran.stdout, re.M))}"


def crowd(rig: Rig) -> None:
    tally = Tally(rig, "rounds of 64 clients")
    for _ in range(CROWD_ROUNDS):
        tally.trial("64 clients", partial(cargo_test, "daemon::load::sixty_four_clients"))
    tally.show()


def refused(ended: Ended, cause: str) -> str:
    ended.require_error(cause)
    require(not ended.out, f"it printed {ended.out[:200]!r}")
    return "refused"


def strangers(rig: Rig) -> None:
    if os.geteuid() != 0:
        return rig.fail("not run: it needs root, to act as another user")
    tests = Tally(rig, "the daemon's tests")
    tests.trial("other users", partial(cargo_test, "daemon::users::"))
    tests.show()

    tally = Tally(rig, "commands of another user, with a daemon of root's")
    with rig.room() as room, daemon.running(rig, room, f"--group {STRANGER}") as host:
        room.chmod(0o755)
        (room / "theirs").mkdir()
        os.chown(room / "theirs", STRANGER, STRANGER)
        expected = results(rig.succeed("replay --socket d.sock --json --memory mine ../tiny.bin", room).json())
        rig.succeed("memory --socket d.sock save mine private.snap", room)
        (room / "private.bin").write_bytes((rig.folder / "tiny.bin").read_bytes())
        for name in ("private.bin", "private.snap"):
            (room / name).chmod(0o600)
        held = host.ask("POST /v1/jobs", {"traces": [{"path": str(room / "private.bin")}], "hold": True})["id"]

        def roots_own() -> object:
            files = {path.name: path.read_bytes() for path in room.iterdir() if path.is_file()}
            return files, host.ask("GET /v1/memories/mine/digest"), host.ask(f"GET /v1/jobs/{held}")["state"]

        def stranger(words: str) -> Ended:
            return rig.run(words.replace("SOCKET", "--socket d.sock"), room, AS_STRANGER)

        before = roots_own()
        for words, cause in trespasses(held, host.process.pid).items():
            tally.trial(words, lambda: refused(stranger(words), cause))  # noqa: B023
        allowed: dict[str, Callable[[Ended], bool]] = {
            "jobs SOCKET --json": lambda ended: ended.json()["jobs"] == [],
            "memory SOCKET list --json": lambda ended: ended.json()["memories"] == [],
            # The same name is another memory, so it starts empty.
            "stat SOCKET --json --memory mine ../tiny.bin": lambda ended: results(ended.json()) == expected,
        }
        for words, is_right in allowed.items():
            tally.trial(words, lambda: only_theirs(is_right(stranger(words))))  # noqa: B023
        tally.trial("root's files, job and memory", lambda: only_theirs(roots_own() == before))
    tally.show()


def only_theirs(holds: bool) -> str:
    require(holds, "another user saw or changed what is root's")
    return "saw and changed only what is theirs"


def trespasses(job: int, pid: int) -> dict[str, str]:
    """Commands that reach for what is root's, and the refusal that each must meet."""
    denied, no_job, not_theirs = "Permission denied", "no job", "another user"
    return {
        "replay SOCKET private.bin": denied,
        "replay SOCKET ../tiny.bin --restore private.snap": denied,
        "replay SOCKET ../tiny.bin --save private.snap": denied,
        "replay SOCKET ../tiny.bin --max-memory 1M --spill .": denied,
        "stat SOCKET ../tiny.bin --rules private.bin": denied,
        "memory SOCKET load copy private.snap": denied,
        "memory SOCKET read mine 0 8": "no memory",
        "memory SOCKET read mine 0 8 --uid 0": not_theirs,
        "memory SOCKET write mine 0 ff --uid 0": not_theirs,
        "memory SOCKET save mine theirs/out --uid 0": not_theirs,
        "memory SOCKET drop mine --uid 0": not_theirs,
        "wait SOCKET 1": no_job,
        f"cancel SOCKET {job}": no_job,
        f"stat SOCKET --job {job}": no_job,
        f"trace SOCKET --job {job}": no_job,
        f"record SOCKET --job {job} -o theirs/out": no_job,
        f"stat -p {pid}": f"{not_theirs}|{denied}",
        f"trace -p {pid}": f"{not_theirs}|{denied}|privilege",
        f"record -p {pid} -o theirs/out": f"{not_theirs}|{denied}",
    }
