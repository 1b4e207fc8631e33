"""Child processes that cannot outlive the sandbox."""

import os
import random
import shlex
import signal
import socket
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from regang_sandbox.waiting import until

LOOPBACK = "127.0.0.1"
_ports_given: set[int] = set()


def free_port() -> int:
    """A port below the ephemeral range, where no outgoing connection can take it meanwhile."""
    while True:
        port = random.SystemRandom().randrange(12000, 32000)
        if port not in _ports_given:
            with socket.socket() as probe, suppress(OSError):
                probe.bind((LOOPBACK, port))
                _ports_given.add(port)
                return port


def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


class Supervisor:
    """A scratch folder and a process group, both gone when this process ends, even by SIGKILL.

    A watchdog shell reads a pipe from us, and cleans up when that pipe closes.
    """

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="regang-sandbox-"))
        self.processes: list[Process] = []
        self._leader = until_we_end(":")
        self.group = self._leader.pid
        self._watchdog = until_we_end(
            f"kill -KILL -{self.group}; sleep 0.2; rm -rf {shlex.quote(str(self.folder))}"
        )

    def process(
        self, name: str, command: Sequence[str | Path], env: Mapping[str, str] | None = None
    ) -> Process:
        """A process that is ready to `start()`."""
        self.processes.append(Process(self, name, command, env or {}))
        return self.processes[-1]

    def close(self) -> None:
        for process in reversed(self.processes):
            process.kill()
        self._watchdog.communicate()
        self._leader.communicate()


def until_we_end(then: str) -> subprocess.Popen[bytes]:
    """A shell that runs `then` once its input closes. It is out of the reach of Ctrl-C."""
    return subprocess.Popen(
        ["sh", "-c", f"read _; {then}"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        process_group=0,
    )


class Process:
    """One program, which can be started again after it has been stopped or killed."""

    def __init__(
        self, owner: Supervisor, name: str, command: Sequence[str | Path], env: Mapping[str, str]
    ) -> None:
        self.name = name
        self.command = list(command)
        self.env = dict(env)
        self.log = owner.folder / f"{name}.log"
        self.log.touch()
        self.frozen = False
        self._owner = owner
        self._child: subprocess.Popen[bytes] | None = None

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    @property
    def pid(self) -> int:
        assert self._child, f"{self.name} was never started"
        return self._child.pid

    @property
    def exit_code(self) -> int | None:
        return self._child.poll() if self._child else None

    def start(self) -> None:
        if self.running:
            return
        self.frozen = False
        with self.log.open("ab") as log:
            self._child = subprocess.Popen(
                self.command,
                env=os.environ | self.env,
                cwd=self._owner.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=self._owner.group,
            )

    def wait_for(self, check: Callable[[], object], what: str) -> None:
        """Waits for `check`, but no longer than the process lives."""

        def alive_and_passing() -> object:
            if not self.running:
                raise RuntimeError(f"{self.name} exited with {self.exit_code}:\n{self.tail()}")
            return check()

        try:
            until(alive_and_passing, f"{self.name} {what}", timeout=120)
        except TimeoutError as error:
            error.add_note(self.tail())
            raise

    def stop(self) -> None:
        """SIGTERM and then, after a pod's usual 30 seconds, SIGKILL."""
        if self._child and self.running:
            self._child.terminate()
            self.thaw()
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(30)
        self.kill()

    def kill(self) -> None:
        if self._child:
            self._child.kill()
            self._child.wait()

    def freeze(self) -> None:
        self.send_signal(signal.SIGSTOP)
        self.frozen = True

    def thaw(self) -> None:
        self.send_signal(signal.SIGCONT)
        self.frozen = False

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def tail(self, lines: int = 40) -> str:
        return "\n".join(self.output().splitlines()[-lines:])

    def send_signal(self, number: signal.Signals) -> None:
        if self._child:
            self._child.send_signal(number)
