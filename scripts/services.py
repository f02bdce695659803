"""Servers of our own, on Unix sockets or loopback, each with a bounded load that gives the seconds for one request."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchlib import Words

PATIENCE_SECONDS = 120


@dataclass
class Service:
    pid: int
    load: Callable[[], float]


def finish(command: Words) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS, check=False)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return done


def wait_for(has_happened: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not has_happened():
        if time.monotonic() > deadline:
            sys.exit("gave up waiting")
        time.sleep(0.02)


@contextmanager
def running(command: Words, is_ready: Callable[[], bool]) -> Iterator[int]:
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            wait_for(is_ready)
            yield server.pid
        finally:
            server.send_signal(signal.SIGINT)


def seconds_each(pattern: str, command: Words) -> float:
    """From the rate that `command` prints."""
    return 1 / float(re.findall(pattern, finish(command).stdout)[-1])


@dataclass
class Redis:
    pid: int
    socket: Path

    def ask(self, *words: str) -> str:
        return finish(["redis-cli", "-s", self.socket, *words]).stdout

    def info(self, key: str) -> int:
        return next(int(line.split(":")[1]) for line in self.ask("info").splitlines() if line.startswith(key + ":"))

    def load(self, *words: str) -> float:
        return seconds_each(r'"SET","([\d.]+)"', ["redis-benchmark", "-s", self.socket, "--csv", "-t", "set", *words])


@contextmanager
def redis_server(folder: Path) -> Iterator[Redis]:
    path = folder / "redis.sock"
    with running(["redis-server", "--port", "0", "--unixsocket", path, "--save", "", "--dir", folder], path.exists) as pid:
        yield Redis(pid, path)


@contextmanager
def redis(folder: Path) -> Iterator[Service]:
    with redis_server(folder) as server:
        yield Service(server.pid, lambda: server.load("-n", "100000"))


@contextmanager
def nginx(folder: Path) -> Iterator[Service]:
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    (folder / "nginx.conf").write_text(
        f"daemon off; pid nginx.pid; events {{}} http {{ access_log off; server {{ listen 127.0.0.1:{port}; return 200 ok; }} }}"
    )
    with running(["nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"], (folder / "nginx.pid").exists) as pid:
        wrk = ["wrk", "-t1", "-c16", "-d1s", f"http://127.0.0.1:{port}/"]
        yield Service(pid, lambda: seconds_each(r"Requests/sec:\s+([\d.]+)", wrk))


@contextmanager
def postgres(_: Path) -> Iterator[Service]:
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    as_user = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"] if os.geteuid() == 0 else []
    with tempfile.TemporaryDirectory(prefix="faultline-postgres-") as data:
        if as_user:
            shutil.chown(data, "nobody")
        finish([*as_user, programs / "initdb", "--no-sync", "-U", "bench", data])
        server: Words = [*as_user, programs / "postgres", "-D", data, "-k", data, "-h", "", "-F"]
        ask: Words = [programs / "pg_isready", "-q", "-h", data]
        with running(server, lambda: subprocess.run(ask, check=False).returncode == 0) as pid:
            pgbench: Words = [programs / "pgbench", "-h", data, "-U", "bench", "postgres"]
            finish([*pgbench, "--initialize", "--scale", "2"])
            yield Service(pid, lambda: seconds_each(r"tps = ([\d.]+)", [*pgbench, "-nS", "-c4", "-t7000"]))
