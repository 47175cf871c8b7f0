"""One task's processes, for the launcher and the agent."""

import contextlib
import os
import signal
import subprocess
import time

# It kills a process group once its input closes, so no task outlives its program, even after a crash.
WATCHDOG = 'read -r _; kill -9 -"$0" 2>/dev/null'


class Process:
    """A shell command, and all that it starts."""

    def __init__(self, command: str, variables: dict[str, str], grace: float) -> None:
        env = os.environ | variables
        self.shell = subprocess.Popen(["sh", "-c", command], env=env, stdin=subprocess.DEVNULL, start_new_session=True)
        watch = ["sh", "-c", WATCHDOG, str(self.shell.pid)]
        self.watchdog = subprocess.Popen(watch, stdin=subprocess.PIPE, start_new_session=True)
        self.grace = grace
        self.kill_at: float | None = None

    def stop(self) -> None:
        """Asks it to stop. Call it again and again: once its grace is over, it is killed."""
        if self.kill_at is None:
            self.kill_at = time.monotonic() + self.grace
            self.send(signal.SIGTERM)
        elif time.monotonic() > self.kill_at:
            self.send(signal.SIGKILL)

    def has_ended(self) -> bool:
        """A shell dies at once when it is asked to stop. What it started may still be saving its work."""
        if self.shell.poll() is None:
            return False
        return self.kill_at is None or time.monotonic() > self.kill_at or not self.send(0)

    def close(self) -> None:
        """Kills whatever is left."""
        self.watchdog.communicate()

    def send(self, number: int) -> bool:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.shell.pid, number)
            return True
        return False
