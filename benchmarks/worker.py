"""A new Python process, for cold starts, peak memory, timeouts and other checkouts."""

import os
import pickle
import select
import signal
import sys
lazy import subprocess
lazy from importlib.util import find_spec
lazy from pathlib import Path

from .runner import get_peak_memory

# `benchmarks` always comes from this checkout, and `sklearn_ite` from PYTHONPATH.
_BOOTSTRAP_SCRIPT = """
import sys
sys.path.insert(0, sys.argv[1])
from benchmarks.worker import serve_calls
sys.path.append(sys.path.pop(0))
serve_calls()
"""


class WorkerError(Exception):
    """The process exited during a call. Any traceback is on stderr."""


def get_package_root():
    """Return the directory from which this process imports sklearn_ite."""
    return Path(find_spec("sklearn_ite").origin).parents[1]


class Worker:
    """Context manager for a subprocess that runs module-level functions.

    It imports sklearn_ite from `package_root`, by default the same directory as this
    process. `environment` holds additional environment variables.
    """

    def __init__(self, package_root=None, **environment):
        paths = [package_root or get_package_root(), os.environ.get("PYTHONPATH")]
        environment["PYTHONPATH"] = os.pathsep.join(str(path) for path in paths if path)
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _BOOTSTRAP_SCRIPT, Path(__file__).parents[1]],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | environment,
        )

    def call(self, function, *arguments, timeout=None):
        """Return ``function(*arguments)``, computed in the subprocess.

        After `timeout` seconds, kill it, set `peak_memory` and raise `TimeoutError`.
        """
        process = self._process
        pickle.dump((function, arguments), process.stdin)
        process.stdin.flush()
        if not select.select([process.stdout], [], [], timeout)[0]:
            os.kill(process.pid, signal.SIGKILL)
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
            self.peak_memory = get_peak_memory(usage)
            raise TimeoutError(f"{function.__name__} exceeded timeout={timeout}.")
        try:
            return pickle.load(process.stdout)
        except EOFError:
            message = f"The worker exited with {process.wait()} in {function.__name__}."
            raise WorkerError(message) from None

    def __enter__(self):
        return self

    def __exit__(self, exception_type, *_):
        if exception_type:
            self._process.kill()
        self._process.communicate()


def serve_calls():
    """Run the pickled calls on stdin until it closes. Prints are sent to stderr."""
    with os.fdopen(os.dup(1), "wb") as results:
        os.dup2(2, 1)
        while sys.stdin.buffer.peek(1):
            function, arguments = pickle.load(sys.stdin.buffer)
            pickle.dump(function(*arguments), results)
            results.flush()
