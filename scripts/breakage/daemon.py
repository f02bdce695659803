"""A daemon on d.sock in a trial's folder."""

import http.client
import json
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO

from .rig import PATIENCE_S, Broken, Ended, Json, Rig, finish, require


class Gone(Exception):
    """The daemon gave no whole answer."""


class Daemon:
    def __init__(self, process: "subprocess.Popen[bytes]", room: Path, log: IO[bytes]) -> None:
        self.process, self.room, self._log = process, room, log

    def ask(self, request: str, body: Json | None = None) -> Json:
        """The answer to a request such as `GET /v1/status`."""
        method, route = request.split()
        with closing(http.client.HTTPConnection("faultline")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(PATIENCE_S)
            try:
                connection.sock.connect(str(self.room / "d.sock"))
                connection.request(method, route, None if body is None else json.dumps(body))
                response = connection.getresponse()
                answer: Json = json.loads(response.read())
            except (OSError, http.client.HTTPException, ValueError) as error:
                raise Gone from error
        require(response.status < 300, f"{request} was refused: {answer}")
        return answer

    def log(self) -> str:
        self._log.seek(0)
        return self._log.read().decode(errors="replace")

    def listens(self) -> bool:
        """Waits until it listens or has ended."""
        for _ in range(PATIENCE_S * 500):
            if self.process.poll() is not None:
                return False
            if "listening on" in self.log():
                return True
            time.sleep(0.002)
        raise Broken("the daemon neither listens nor ends")

    def stop(self) -> Ended:
        self.process.terminate()
        return Ended(finish(self.process).status, b"", self.log())


@contextmanager
def starting(rig: Rig, room: Path, options: str = "", under: Sequence[str] = ()) -> Iterator[Daemon]:
    with tempfile.TemporaryFile("a+b") as log:
        with rig.start(f"daemon --socket d.sock {options}", room, under, stderr=log) as process:
            yield Daemon(process, room, log)


@contextmanager
def running(rig: Rig, room: Path, options: str = "") -> Iterator[Daemon]:
    with starting(rig, room, options) as daemon:
        require(daemon.listens(), f"the daemon did not start: {daemon.log()}")
        try:
            yield daemon
        except Gone as gone:
            raise Broken(f"the daemon did not answer: {gone.__cause__}; {daemon.stop()}") from None
