"""What the kinds of work that are killed have in common."""

import signal
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from .rig import Ended, require


@dataclass
class Kill:
    """When to kill. The default is never."""

    after_s: float | None = None
    # A program that runs the victim and kills it.
    under: Sequence[str] = ()
    # Whether there is no earlier file to replace.
    fresh: bool = False

    def is_due(self, process: "subprocess.Popen[bytes]") -> bool:
        """Waits for the moment, and says whether `process` lived to see it."""
        try:
            if self.after_s is not None:
                process.wait(self.after_s)
        except subprocess.TimeoutExpired:
            return True
        return False


def was_killed(ended: Ended) -> bool:
    require(ended.status in (0, -signal.SIGKILL), str(ended))
    return ended.status != 0


class Victim(Protocol):
    words: str
    # The stage at which a careless writer would do harm.
    telling_stage: str
    can_be_aimed_at: bool

    def rehearse(self) -> float:
        """Runs undisturbed to learn the right result, and gives the seconds that it took."""

    def suffer(self, kill: Kill) -> str | None:
        """Runs, is killed and checks what is left. Names the stage, or gives `None` if the work ended first."""
