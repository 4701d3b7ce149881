"""What rewritten code asks about its branches and loops during one trace."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from types import CellType
from typing import Any

from downhaul.flow import branches, rows, values
from downhaul.flow.decisions import MAX_SHORT_OPS, MAX_SHORT_TRIPS, Decisions, History, Site
from downhaul.flow.frames import Frame
from downhaul.flow.states import Slot
from downhaul.numpy import exact_numbers
from downhaul.numpy.array import TracedArray, TracedNumber
from downhaul.numpy.operands import number_type
from downhaul.tracing import aliases, primitives
from downhaul.tracing.capture.calls import call
from downhaul.tracing.capture.places import Maybe
from downhaul.tracing.capture.resuming import Routine, Stop
from downhaul.tracing.regions import Region


class Flow:
    is_traced = staticmethod(values.is_traced)

    def __init__(self, history: History) -> None:
        self.decisions = Decisions(history)

    def finish(
        self, routine: Routine, namespace: dict[str, Any], closure: tuple[CellType, ...], *stop: Any
    ) -> Any:
        return Frame(routine, namespace, closure).finish(Stop(*stop))

    def for_loop(self, function: Any) -> Callable[..., Any]:
        """What a `for` statement calls in place of `range`, `enumerate`, `zip` or `reversed`."""
        return partial(_rows_or_call, function)

    def iterable(self, iterable: Any, site: Site) -> Any:
        found = rows.rows_of(iterable)
        if found is None:
            self.decisions.unroll(site, f"it iterates over a {iterable.__class__.__name__}")
            return iterable
        trips = rows.Trips(found, site)
        trips.size_at_start = self.decisions.weight()
        return trips

    def may_be_kept(self, trips: Any) -> bool:
        """Whether to try to keep a `for`, before its next trip."""
        if type(trips) is not rows.Trips or trips.is_unrolling:
            return False
        count, decisions = trips.rows.count, self.decisions
        if type(count) is not int:
            return rows.is_traced(count) or bool(trips.done < count)
        if count - trips.done > 1 and (count > MAX_SHORT_TRIPS or trips.site in decisions.heavy):
            return True
        if trips.done == 0 and count > 2:
            decisions.unroll(trips.site, "it is short")
            return False
        if count > 2 and (decisions.weight() - trips.size_at_start) * count > MAX_SHORT_OPS:
            decisions.heavy.add(trips.site)
            if count - trips.done > 1:
                return True
        elif trips.done == 0:
            decisions.unroll(trips.site, "it is short")
        trips.unroll()
        return False

    def negation(self, value: Any) -> Any:
        return values.outward(TracedNumber(~values.truth(value)))

    def identity(self, left: Any, right: Any) -> Any:
        """`left is right`, for two objects that may stand for one. None for any others."""
        for constant, other in ((left, right), (right, left)):
            if type(constant) is bool and values.is_traced(other):
                is_bool = number_type(values.inward(other)) is bool
                return is_bool and (other if constant else self.negation(other))
        if type(left) is TracedArray and type(right) is TracedArray:
            holds = aliases.are_same(left._array, right._array)
            return None if holds is None else TracedNumber(holds)
        return None

    def bound(self, variable: Maybe, message: str) -> Any:
        primitives.check(values.flag_tensor(variable.is_bound), UnboundLocalError, message)
        return variable.value

    def extreme(self, function: Any, items: Sequence[Any]) -> Any:
        """`min` or `max`, which keep the first of equal or unordered items."""
        best, is_better = items[0], operator.gt if function is max else operator.lt
        for item in items[1:]:
            if not values.is_traced(wins := is_better(item, best)):
                best = item if wins else best
                continue
            name: Slot = f"{function.__name__}()"
            sides = [branches.Side(Region(), {name: each}, {}) for each in (item, best)]
            chosen = branches.join(values.truth(wins), sides)[name]
            exact_numbers.note_extreme(function, chosen, item, best)
            best = chosen
        return best


def _rows_or_call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if found := rows.made_by(function, args, kwargs):
        return found
    plain = (each.plain() if issubclass(type(each), rows.Rows) else each for each in args)
    return call(function, *plain, **kwargs)
