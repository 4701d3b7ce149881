"""Refuses an unrolled `while` that is plainly headed past the limit on operations or on guards.

Reaching either takes many seconds. But most such loops end on one comparison of Python numbers,
whose difference has moved by equal steps, if at all, and so can be followed ahead.
"""

import itertools
import math
from typing import Any

from downhaul.flow import bodies
from downhaul.tracing.builder import MAX_OPS, too_many_ops
from downhaul.tracing.capture.numbers import is_number
from downhaul.tracing.capture.outline import BRANCHES, Instruction, Outline
from downhaul.tracing.capture.program import MAX_STEPS, too_many_steps
from downhaul.tracing.capture.scope import current_scope
from downhaul.tracing.trace import current_trace

_LOADS = ("LOAD_FAST", "LOAD_CONST")
# A loop is judged after this many trips, once it has taken this share of a limit.
_FEWEST_TRIPS = 8
_SAMPLED_SHARE = 0.1


class Headway:
    """Is shown the variables before each trip of one loop."""

    def __init__(self, outline: Outline, header: int) -> None:
        self._outline, self._header = outline, header
        self._start = _shares_of_limits()
        # None once it is clear that nothing can be foreseen.
        self._compared = _compared(outline, header)
        self._gaps: list[float] = []

    def check(self, variables: dict[str, Any], next_try: int) -> None:
        """At trip `next_try` the loop may be kept after all, unless that is past."""
        if self._compared is None:
            return
        values = [_value(each, variables) for each in self._compared]
        self._gaps.append(values[0] - values[1] if values else 1.0)
        ops, steps = (
            now - start for now, start in zip(_shares_of_limits(), self._start, strict=True)
        )
        done = len(self._gaps)
        if max(ops, steps) <= _SAMPLED_SHARE or done < _FEWEST_TRIPS:
            return
        # Well past the limit, since its trips may yet get shorter.
        trips = 2 * done / max(ops, steps)
        if done <= next_try + 1 and next_try < trips:
            return
        if self._goes_on_for(trips) and not self._may_raise():
            raise too_many_ops() if ops > steps else too_many_steps()
        self._compared = None

    def _goes_on_for(self, trips: float) -> bool:
        first, *_, last = gaps = self._gaps
        step = (last - first) / (len(gaps) - 1)
        if not all(math.isclose(b - a, step, rel_tol=1e-3) for a, b in itertools.pairwise(gaps)):
            return False
        if step == 0:
            stored = self._outline.stored_in(self._header)
            return stored.isdisjoint(
                x.argument for x in self._compared or () if x.name == _LOADS[0]
            )
        return last * (last + step * trips) > 0

    def _may_raise(self) -> bool:
        """Whether an exception may be its real way out."""
        return bool(self._outline.catching_lines) or bodies.is_guarded()


def _shares_of_limits() -> tuple[float, float]:
    return current_trace().root.op_count / MAX_OPS, current_scope().guards.step_count / MAX_STEPS


def _compared(outline: Outline, header: int) -> list[Instruction] | None:
    """The two loads whose comparison alone ends a loop, or none if nothing ends it."""
    inside, outside = outline.loops[header], outline.beyond(header) - {header}
    exits = [x for x in map(outline.blocks.__getitem__, inside) if outside & {*x.successors}]
    if not exits:
        return []
    *loads, compare, branch = [Instruction("", None, None), *exits[0].instructions][-4:]
    is_plain = len(loads) == 2 and all(each.name in _LOADS for each in loads)
    is_test = compare.name == "COMPARE_OP" and branch.name in BRANCHES
    return loads if len(exits) == 1 and is_plain and is_test else None


def _value(load: Instruction, variables: dict[str, Any]) -> float:
    """NaN for anything but a real Python number."""
    value = variables[load.argument] if load.name == "LOAD_FAST" else load.argument
    value = value.source.value if is_number(value) else value
    return float(value) if type(value) in (int, float) and abs(value) < 2**63 else math.nan
