"""Which loops are kept and which are unrolled, in one trace and from one attempt to the next."""

import os
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from downhaul.errors import Error, ShapeError, TraceError
from downhaul.locating import call_at, user_frame
from downhaul.numpy.array import TracedNumber
from downhaul.numpy.carries import LeafType
from downhaul.numpy.exact_numbers import magnitude
from downhaul.runtime.process import log
from downhaul.tracing.aliases import RUN_DECIDES
from downhaul.tracing.builder import ESCAPED, MAX_OPS, is_too_many_ops
from downhaul.tracing.capture.scope import current_scope, foreign_leaves
from downhaul.tracing.trace import current_trace

# A file and a line.
type Site = tuple[str, int]

# A `for` of at most this many trips is unrolled, unless that makes more than this many operations.
MAX_SHORT_TRIPS = 16
MAX_SHORT_OPS = 1000
# A loop that touches no array is left to Python, for this many operations or trips of a `while`.
MAX_PYTHON_OPS = 1_000_000
MAX_PYTHON_TRIPS = 20_000
# How many trips may be unrolled first, for the types of the variables to settle.
MAX_PEELED = 2
# A loop within a short one counts as this many operations, as nothing fuses with it.
_LOOP_WEIGHT = 400
_MAX_UNTRIED_TRIPS = 200


class Declined(TraceError):
    """A loop could be kept, but should not. Unless that is final, its later trips may be."""

    def __init__(self, reason: str, is_final: bool = True) -> None:
        super().__init__(reason)
        self.is_final = is_final


class Mark(NamedTuple):
    """How far the trace had got before a body that may have to be forgotten."""

    ops: int
    saved_ops: int
    loops: int
    doubts: int
    frozen: int
    outputs: int
    fields: int
    prints_when_run: bool
    swallowed: BaseException | None


class History:
    """A loop that was kept by choice may turn out to spoil what follows it, say as its counter
    then indexes a list. The function is then traced again, with that loop unrolled."""

    def __init__(self) -> None:
        self.unrolled: dict[Site, str] = {}
        # How often each line has logged or warned.
        self.written: Counter[Site] = Counter()
        # The rest is of the latest trace. With each loop that may be to blame, or is merely kept,
        # how many operations it would make unrolled.
        self.suspects: Counter[Site] = Counter()
        self.kept: Counter[Site] = Counter()
        self.doubt = ""
        self.verdicts: dict[Site, str] = {}
        # Why those that were tried in vain were unrolled.
        self.failures: dict[Site, str] = {}
        self.outputs: list[Callable[[], None]] = []
        self._first_error: Exception | None = None

    def revise(self, problem: Exception | str) -> bool:
        """Chooses more loops to unroll. False if no such choice could help."""
        blames_any = ESCAPED in str(problem) or RUN_DECIDES in str(problem)
        suspects = {**self.suspects, **self.kept} if blames_any else self.suspects
        least = min(suspects.values(), default=MAX_OPS + 1)
        if least > MAX_OPS or isinstance(problem, ShapeError) or is_too_many_ops(problem):
            return False
        if isinstance(problem, Exception):
            self._first_error = self._first_error or problem
        reason = f"later, {reason_of(problem)}"
        chosen = (site for site, cost in suspects.items() if cost <= 4 * least)
        self.unrolled |= {site: self.failures.get(site, reason) for site in chosen}
        return True

    def best_of(self, error: Exception) -> Exception:
        return self._first_error if self._first_error and is_too_many_ops(error) else error

    @contextmanager
    def concluded(self) -> Iterator[None]:
        """Only the last trace's verdicts and prints are written."""
        try:
            yield
        finally:
            for site, verdict in self.verdicts.items():
                log(_sentence(site, verdict))
            for write in self.outputs:
                write()


class Decisions:
    """Those of one trace."""

    def __init__(self, history: History) -> None:
        self.history = history
        history.suspects, history.kept, history.doubt = Counter(), Counter(), ""
        history.verdicts, history.failures, history.outputs = {}, {}, []
        # The short loops that have proved too large to unroll.
        self.heavy: set[Site] = set()
        # The flags and results that each loop turned out to carry, with their types. A loop within
        # others is traced again and again, and need not find them out each time.
        self.carried: dict[Hashable, dict[Any, LeafType]] = {}
        self._written: Counter[Site] = Counter()
        # How often in a row each has been unrolled after all, or without a try.
        self._setbacks: Counter[Site] = Counter()
        # How many more operations there would be, had all loops been unrolled.
        self._saved_ops = 0
        self._loops = 0

    @contextmanager
    def recorded(self) -> Iterator[None]:
        start = self.mark()
        try:
            yield
            self.history.doubt = next(iter(self.doubts_since(start)), "")
        except Exception as error:
            for site in list(self.history.failures)[:3] if is_too_many_ops(error) else ():
                error.add_note(_sentence(site, self.history.verdicts[site]))
            raise
        finally:
            if not self.history.doubt:
                # Even an attempt that has failed may have left something in a cache.
                tried = self.history.failures.keys() - self.history.unrolled.keys()
                self.history.suspects.update(dict.fromkeys(tried, 0))

    def mark(self) -> Mark:
        scope, trace = current_scope(), current_trace()
        lengths = map(len, (scope.doubts, scope.frozen, self.history.outputs, trace.texts.fields))
        counts = trace.root.op_count, self._saved_ops, self._loops, *lengths
        return Mark._make((*counts, trace.texts.prints_when_run, scope.swallowed))

    def go_back(self, mark: Mark) -> None:
        """Forgets a body that has been traced in vain."""
        scope, trace = current_scope(), current_trace()
        trace.root.op_count, self._saved_ops, self._loops = mark.ops, mark.saved_ops, mark.loops
        trace.texts.prints_when_run, scope.swallowed = mark.prints_when_run, mark.swallowed
        self.dismiss_doubts(mark)
        del self.history.outputs[mark.outputs :]
        while len(scope.frozen) > mark.frozen:
            scope.frozen.popitem()

    def dismiss_doubts(self, mark: Mark) -> None:
        texts = current_trace().texts
        texts.shown.update(range(mark.fields, len(texts.fields)))
        del current_scope().doubts[mark.doubts :]

    def may_write(self, write: Callable[[], None]) -> bool:
        """Whether to log or warn now. A body does so later, if it is not forgotten."""
        scope, frame = current_scope(), user_frame()
        site = frame.f_code.co_filename, frame.f_lineno
        if scope.journal is not None:
            scope.doubts.append("it logs or warns")
            self.history.outputs.append(partial(call_at, *site, frame.f_code.co_name, write))
            return False
        self._written[site] += 1
        is_new = self._written[site] > self.history.written[site]
        self.history.written[site] += is_new
        return is_new

    def size_since(self, mark: Mark) -> int:
        return current_trace().root.op_count - mark.ops + self._saved_ops - mark.saved_ops

    def doubts_since(self, mark: Mark) -> list[str]:
        texts = current_trace().texts
        hidden = set(range(mark.fields, len(texts.fields))) - texts.shown
        is_text = any(
            form == "number" and (foreign_leaves() or magnitude(TracedNumber(x)) is not None)
            for x, form in (texts.fields[each].shown for each in hidden)
        )
        return current_scope().doubts[mark.doubts :] + ["one of its numbers becomes text"] * is_text

    def weight(self) -> int:
        return current_trace().root.op_count + _LOOP_WEIGHT * self._loops

    def is_worth_a_try(self, site: Site, trips: int) -> bool:
        """A small loop that is met again and again, and never kept, is tried ever more rarely."""
        count = self._setbacks[site]
        return count < 8 or count.bit_count() == 1 or trips > _MAX_UNTRIED_TRIPS

    def give_up(self, site: Site) -> None:
        self._setbacks[site] += 1

    def keep(self, site: Site, trips: int, size: int, peeled: int) -> None:
        self._saved_ops += max(trips - 1, 0) * size
        self._loops += 1
        self._setbacks[site] = 0
        self.history.failures.pop(site, None)
        after = f", after {peeled} unrolled trip{'s' * (peeled > 1)}" * bool(peeled)
        self.history.verdicts[site] = f"is kept{after}"

    def unroll(self, site: Site, reason: str, is_failure: bool = False) -> None:
        self.history.verdicts[site] = f"is unrolled: {reason}"
        if is_failure:
            self.history.failures[site] = reason


def _sentence(site: Site, verdict: str) -> str:
    return f"the loop at {os.path.basename(site[0])}:{site[1]} {verdict}"


def reason_of(problem: Exception | str) -> str:
    text = str(problem).partition("\n")[0]
    return text if isinstance(problem, Error | str) else f"{type(problem).__name__}: {text}"
