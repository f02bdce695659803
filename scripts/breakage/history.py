"""The daemon's history: whatever a client was told is still so after a crash."""

import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from . import daemon
from .rig import Json, Rig, require, results
from .victim import Kill

OPTIONS = "--state-dir state --history 100000 --jobs 2"
CLIENTS = 3
# An undisturbed run is a start and this many jobs.
JOBS = 6


class History:
    """One state directory lives through every kill, so a start is also a recovery that can itself be killed."""

    words = "daemon --state-dir state"
    telling_stage = "interrupted"
    can_be_aimed_at = False

    def __init__(self, rig: Rig) -> None:
        self.rig, self.room = rig, rig.folder / "history"
        self.expected = results(rig.succeed("replay --json --digest tiny.bin", rig.folder).json())
        # What clients were told: ids, and the ends of some.
        self.given: list[int] = []
        self.ends: dict[int, Json] = {}
        self.listed: dict[int, Json] = {}

    def rehearse(self) -> float:
        self.room.mkdir(exist_ok=True)
        start = time.monotonic()
        with daemon.running(self.rig, self.room, OPTIONS) as host:
            for _ in range(JOBS):
                self.run_job(host)
        took = time.monotonic() - start
        self.listed = self.list_after_restart()
        return took

    def run_job(self, host: daemon.Daemon) -> None:
        request = {"traces": [{"path": str(self.rig.folder / "tiny.bin")}], "spec": {"digest": True}}
        number = host.ask("POST /v1/jobs", request)["id"]
        self.given.append(number)
        self.ends[number] = host.ask(f"GET /v1/jobs/{number}/wait")

    def keep_busy(self, host: daemon.Daemon) -> None:
        with suppress(daemon.Gone):
            while host.listens():
                self.run_job(host)

    def suffer(self, kill: Kill) -> str | None:
        with ThreadPoolExecutor(CLIENTS) as pool, daemon.starting(self.rig, self.room, OPTIONS) as host:
            clients = [pool.submit(self.keep_busy, host) for _ in range(CLIENTS)]
            require(kill.is_due(host.process), f"the daemon ended by itself: {host.log()}")
            host.process.kill()
            host.process.wait()
            for client in clients:
                client.result()
            listened = "listening on" in host.log()

        before, self.listed = self.listed, self.list_after_restart()
        self.audit(before)
        new = [job for number, job in self.listed.items() if number not in before]
        if any(job["state"] == "done" and job["id"] not in self.ends for job in new):
            return "a result was stored that no client had heard yet"
        if any(job["id"] not in self.given for job in new):
            return "a job was stored whose id no client had heard yet; it is listed as interrupted"
        if any(job["state"] == "interrupted" for job in new):
            return "jobs were waiting or running; they are listed as interrupted"
        return "no job was under way" if listened else "it was starting, or recovering from the kill before"

    def list_after_restart(self) -> dict[int, Json]:
        """Restarts on a copy, so that the next victim finds the folder as the crash left it."""
        with self.rig.room() as room:
            shutil.copytree(self.room / "state", room / "state", copy_function=os.link)
            with daemon.running(self.rig, room, OPTIONS) as host:
                require("damaged" not in host.log(), f"a half-written file: {host.log()}")
                jobs = {job["id"]: job for job in host.ask("GET /v1/jobs")["jobs"]}
            files = {path.name for path in (room / "state/jobs").iterdir()}
            require(files == {f"{number}.json" for number in jobs}, "a restart leaves files of no job")
            return jobs

    def audit(self, before: dict[int, Json]) -> None:
        require(len(set(self.given)) == len(self.given), "an id was given out twice")
        require(not (lost := {*self.given, *before} - set(self.listed)), f"jobs {lost} are lost")
        for number, job in self.listed.items():
            told = self.ends.get(number) or before.get(number, job)
            same = all(job[key] == told[key] for key in ("state", "outcome", "submitted_unix_ns"))
            require(same, f"job {number} was {told}, and is now {job}")
            if job["state"] == "done":
                require(results(job["outcome"]) == self.expected, f"job {number} has a wrong result")
            else:
                require(job["state"] == "interrupted" and not job["outcome"], f"job {number} is {job}")
