"""`tracker run` in processes that start at once, being forked from one that has the imports and kernels."""

import os
import select
import signal
import subprocess
import sys
from pathlib import Path

from tests.rig import TrackerProcess, wait_for


class Child:
    """As much of `Popen` as the rigs use. Its parent writes its id, and later its exit status."""

    def __init__(self, reports):
        self._reports, self.returncode = reports, None
        self.pid = int(reports.readline())

    def poll(self, seconds=0):
        if self.returncode is None and select.select([self._reports], [], [], seconds)[0]:
            self.returncode = int(self._reports.readline())
        return self.returncode

    def wait(self, seconds=None):
        assert self.poll(seconds) is not None, "timed out"
        return self.returncode

    def send_signal(self, number):
        # The parent does not reap it before the next start, so the id is still its own.
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


class ForkedTracker(TrackerProcess):
    """One process at a time, within a `with` block."""

    def __enter__(self):
        self._parent = subprocess.Popen(
            [sys.executable, "-m", __name__, self.log, *map(str, self.arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            cwd=Path(__file__).parents[2],
        )
        return self.start(wait=False)

    def __exit__(self, *exception):
        self.kill()
        self._parent.communicate()

    def start(self, wait=True):
        self._parent.stdin.write(b"\n")
        self.process = Child(self._parent.stdout)
        if wait:
            wait_for(self.ready, 120)
        return self


def _fork_on_request(log, arguments):
    import gc

    import tracker.service.app
    import tracker.web.server  # noqa: F401
    from tracker.cli import build_command, main
    from tracker.engine import Engine, load_config

    build_command()
    Engine(load_config(arguments[1])).warm_up()
    gc.freeze()
    pid = None
    for _ in sys.stdin:
        if pid:
            os.waitpid(pid, 0)
        if not (pid := os.fork()):
            output = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            os.dup2(output, 1)
            os.dup2(output, 2)
            sys.argv[1:] = arguments
            sys.exit(main())
        print(pid, flush=True)
        end = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        print(end.si_status if end.si_code == os.CLD_EXITED else -end.si_status, flush=True)


if __name__ == "__main__":
    _fork_on_request(sys.argv[1], sys.argv[2:])
