"""Checks programs on several workers, and counts what became of them."""

import contextlib
import hashlib
import itertools
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from fuzz import plans
from fuzz.case import Case
from fuzz.running.verdict import CLOSENESS, COMPARED, FAILED, RAISED, REFUSED, STATES, UNDETERMINED
from fuzz.running.worker import Worker
from fuzz.shrinking import shrunk

# One fault may fail many programs, and shrinking takes as long as a hundred of them.
_SHRUNK_OF_A_KIND = 3


class Campaign:
    def __init__(self, first_seed, programs, seconds, folder, shrinks):
        self._seeds = itertools.count(first_seed)
        self._programs, self._deadline = programs, time.monotonic() + seconds
        self._folder, self._shrinks = folder, shrinks
        self._lock = threading.Lock()
        self._seen = set()
        self._repeats = 0
        self._examples = {}
        self._counts, self._kinds, self._tally = Counter(), Counter(), Counter()

    def run(self, jobs):
        """Whether no program failed."""
        with ThreadPoolExecutor(jobs) as threads:
            running = [threads.submit(self._work) for _ in range(jobs)]
            try:
                for each in running:
                    each.result()
            except KeyboardInterrupt:
                print("Finishing the programs that have begun")
            finally:
                self._deadline = 0
        print(self._summary())
        return not self._total(FAILED)

    def _total(self, *states):
        return sum(count for (*_, state), count in self._counts.items() if state in states)

    def _work(self):
        with contextlib.closing(Worker()) as worker:
            while True:
                with self._lock:
                    is_done = self._total(COMPARED, FAILED) >= self._programs
                    if is_done or time.monotonic() > self._deadline:
                        return
                    seed = next(self._seeds)
                    plan = plans.plan_of(seed)
                self._try(seed, plan, worker)

    def _try(self, seed, plan, worker):
        case = verdict = worker.write(plan)
        if isinstance(case, Case):
            digest = hashlib.sha256(case.definitions().encode()).digest()
            with self._lock:
                self._repeats += digest in self._seen
                if digest in self._seen or not case.body:
                    return
                self._seen.add(digest)
            verdict = worker.check(case.script())
        with self._lock:
            self._counts[plan.settings.front_end, plan.settings.target, verdict.state] += 1
            self._kinds[verdict.state, verdict.kind] += 1
            self._examples.setdefault(verdict[:2], seed)
            self._tally.update(verdict.tally)
            is_new = self._kinds[verdict.state, verdict.kind] <= _SHRUNK_OF_A_KIND
        if verdict.state != FAILED:
            return
        if isinstance(case, Case) and self._shrinks and is_new and verdict.kind != "hang":
            case, verdict = shrunk(seed, case, verdict, worker)
        self._report(seed, case, verdict)

    def _report(self, seed, case, verdict):
        lines = [f"Seed {seed}: {verdict.kind}", *verdict.details.rstrip().splitlines()]
        text = "".join(f"# {line}".rstrip() + "\n" for line in lines)
        text += case.script() if isinstance(case, Case) else ""
        self._folder.mkdir(parents=True, exist_ok=True)
        path = self._folder / f"{seed}.py"
        path.write_text(text)
        print(f"FAILED: {path}\n{text}", flush=True)

    def _summary(self):
        rows = [("", *STATES)]
        for part in (0, 1):
            for name in sorted({key[part] for key in self._counts}):
                own = [(key[2], n) for key, n in self._counts.items() if key[part] == name]
                rows.append((name, *(sum(n for x, n in own if x == state) for state in STATES)))
            rows.append(("",) * len(rows[0]))
        rows.append(("all", *map(self._total, STATES)))
        lines = [f"{name:26}" + "".join(f"{n:>14}" for n in counts) for name, *counts in rows]
        lines.append(f"\nAll are distinct programs. {self._repeats} repeats were not run.")
        for what, names in (("Calls", (COMPARED, RAISED, UNDETERMINED)), ("Results", CLOSENESS)):
            lines.append(f"{what}: " + ", ".join(f"{self._tally[name]} {name}" for name in names))
        for (state, kind), count in self._kinds.most_common():
            if state in (REFUSED, UNDETERMINED, FAILED):
                lines.append(f"{count:6} {state}, as seed {self._examples[state, kind]}: {kind}")
        return "\n".join(line.rstrip() for line in lines)
