"""What rewritten code asks about its branches and loops during one trace."""

from collections.abc import Callable
from functools import partial
from types import CellType
from typing import Any

from downhaul.flow import builtins, rows, values
from downhaul.flow.decisions import MAX_SHORT_OPS, MAX_SHORT_TRIPS, Decisions, History, Site
from downhaul.flow.frames import Frame
from downhaul.tracing import primitives
from downhaul.tracing.capture.calls import call
from downhaul.tracing.capture.places import Maybe
from downhaul.tracing.capture.resuming import Routine, Stop


class Flow:
    is_traced = staticmethod(values.is_traced)
    negation = staticmethod(builtins.negation)
    identity = staticmethod(builtins.identity)
    contains = staticmethod(builtins.contains)
    extreme = staticmethod(builtins.extreme)
    quantified = staticmethod(builtins.quantified)
    note_type_asked = staticmethod(builtins.note_type_asked)
    total = staticmethod(builtins.total)
    check_identity = staticmethod(builtins.check_identity)

    def __init__(self, history: History) -> None:
        self.decisions = Decisions(history)

    def finish(
        self, routine: Routine, namespace: dict[str, Any], closure: tuple[CellType, ...], *stop: Any
    ) -> Any:
        return Frame(routine, namespace, closure).finish(Stop(*stop))

    def for_loop(self, function: Any) -> Callable[..., Any]:
        """What a `for` statement calls in place of `range` or the like."""
        return partial(_rows_or_call, function)

    def iterable(self, iterable: Any, site: Site) -> Any:
        found = rows.rows_of(iterable)
        if found is None:
            self.decisions.unroll(site, f"it iterates over a {iterable.__class__.__name__}")
            return iterable
        trips = rows.Trips(found, site)
        trips.size_at_start = self.decisions.weight()
        return trips

    def may_be_kept(self, trips: rows.Trips) -> bool:
        """Whether to try to keep a `for`, before its next trip."""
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

    def bound(self, variable: Maybe, message: str) -> Any:
        primitives.check(values.flag_tensor(variable.is_bound), UnboundLocalError, message)
        return variable.value


def _rows_or_call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if found := rows.made_by(function, args, kwargs):
        return found
    plain = (each.plain() if issubclass(type(each), rows.Rows) else each for each in args)
    return call(function, *plain, **kwargs)
