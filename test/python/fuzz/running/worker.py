"""A process that writes and checks programs, and is replaced when it crashes or hangs."""

import faulthandler
import multiprocessing
import os
import resource
import signal
import tempfile
import traceback

from fuzz.running.verdict import FAILED, UNDETERMINED, Verdict

# Time on the processor, so that a busy machine makes no hang. Only a deadlock meets the other.
_PROCESSOR_SECONDS = 60
_SECONDS = 900
# A statement that is tried may broadcast to far more than the machine has.
_MEMORY_BYTES = 3 << 30
_ENVIRONMENT = {
    "DOWNHAUL_CACHE_DIR": "off",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_WAIT_POLICY": "passive",
}

# New workers are forks of a process that has done the slow imports.
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["fuzz.running.tasks"])


class Worker:
    def __init__(self):
        os.environ.update(_ENVIRONMENT)
        self._process = None

    def write(self, plan):
        """A case, or the verdict on a failure to write one."""
        case = self._ask("write", plan)
        # Writing runs only eager code.
        is_slow = isinstance(case, Verdict) and case.kind == "hang"
        return Verdict(UNDETERMINED, "it runs too long") if is_slow else case

    def check(self, script):
        return self._ask("check", script)

    def close(self):
        if self._process:
            self._process.kill()
            self._process.join()
            self._connection.close()
            self._errors.close()
            self._process = None

    def _ask(self, task, subject):
        if not self._process:
            self._start()
        self._errors.truncate(0)
        self._connection.send((task, subject))
        try:
            if self._connection.poll(_SECONDS):
                return self._connection.recv()
            kind = "hang"
        except (EOFError, ConnectionError):
            self._process.join()
            code = self._process.exitcode
            kind = "hang" if code == -signal.SIGPROF else f"crash ({_cause(code)})"
        self._errors.seek(0)
        details = self._errors.read().decode(errors="replace").partition("Extension modules")[0]
        self.close()
        return Verdict(FAILED, kind, details[:3000])

    def _start(self):
        self._errors = tempfile.NamedTemporaryFile(prefix="fuzz-")  # noqa: SIM115
        self._connection, theirs = _context.Pipe()
        self._process = _context.Process(
            target=_serve, args=(theirs, self._errors.name), daemon=True
        )
        self._process.start()
        theirs.close()


def _cause(code):
    return signal.Signals(-code).name if code < 0 else f"status {code}"


def _serve(connection, errors):
    from fuzz.running import tasks

    os.dup2(os.open(errors, os.O_WRONLY | os.O_APPEND), 2)
    faulthandler.enable()
    resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES,) * 2)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    while True:
        try:
            task, subject = connection.recv()
        except EOFError:
            return
        signal.setitimer(signal.ITIMER_PROF, _PROCESSOR_SECONDS)
        try:
            answer = getattr(tasks, task)(subject)
        except BaseException:
            answer = Verdict(FAILED, "fault of the fuzzer", traceback.format_exc())
        connection.send(answer)
