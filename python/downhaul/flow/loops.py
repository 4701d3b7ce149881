"""Builds one of Python's loops as a `dh.for`, or as a `dh.while` if it may end early.

What must be carried shows only when the body has been traced, so it is traced again whenever it
shows more.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from downhaul.flow import bodies, doubts, rows, values
from downhaul.flow.branches import check_sizes
from downhaul.flow.decisions import MAX_PYTHON_OPS, MAX_SHORT_OPS, Declined
from downhaul.flow.patterns import UNUSED, Hole, Matcher, Node, filled
from downhaul.flow.states import Flag, Slot, State, name_of, variables_in
from downhaul.numpy import carries, exact_numbers, folding
from downhaul.numpy.array import TracedArray, TracedNumber, TracedScalar
from downhaul.numpy.carries import LeafType
from downhaul.numpy.loops import Loop
from downhaul.numpy.operands import number_type, to_tensor
from downhaul.tracing import messages, regions, size_values
from downhaul.tracing.builder import MAX_OPS
from downhaul.tracing.capture.places import Place
from downhaul.tracing.capture.resuming import Routine
from downhaul.tracing.capture.scope import current_scope
from downhaul.tracing.sizes import BOOL, INT64
from downhaul.tracing.tensor import Tensor
from downhaul.tracing.trace import current_trace

_CHANGES = "{} is {} before a trip of this loop, but {} after it"


class _Again(BaseException):
    """The loop must carry more than it does."""


class KeptLoop:
    """`run` traces one trip, and `trips` is a `for`'s iterator. A forced loop cannot unroll."""

    def __init__(
        self,
        routine: Routine,
        header: int,
        entry: State,
        trips: rows.Trips | None,
        run: Callable[[State], State],
        is_forced: bool,
    ) -> None:
        self._routine, self._header, self._entry, self._run = routine, header, entry, run
        self._trips = trips
        self._count = None if trips is None else trips.remaining()
        is_entered = entry.flags[header] is True
        self._surely_runs = is_entered and not rows.is_traced(self._count)
        self._is_forced = is_forced
        self.trip_count = trips.rows.expected() if trips else rows.USUAL_TRIPS
        # How many operations a trip would make, if all loops in it were unrolled.
        self.size = 0
        # Whether it makes traced what Python may go on to need, or loses track of aliases.
        self.is_lossy = False
        self._decisions = current_scope().flow.decisions
        self._mark = self._decisions.mark()
        self._body = current_trace().builder
        self._older: dict[int, Any] = {}
        self._matcher = Matcher(_CHANGES, lambda x: values.is_made_in(x, self._body), self._older)
        self._holes = self._matcher.holes
        # The type of each hole that has no value before the loop, and those not yet confirmed.
        self._fillers: dict[Hole, LeafType] = {}
        self._guesses: dict[Hole, LeafType] = {}
        self._patterns = self._first_patterns()
        self._histories: dict[Hole, int] = {}
        # What each hole is going into the loop, and at the end of the latest trace of the body.
        self._initial: list[Any] = []
        self._given: list[Any] = []
        self._item: Any = None
        # By its name, what was done with each Python number before it became a NumPy scalar.
        self._uses_as_number: dict[str, doubts.Uses] = {}

    def build(self, reaches: list[Any], may_peel: bool, may_decline: bool) -> State:
        """`reaches` are the objects that the body can get at."""
        judge = partial(self._judge, may_peel, may_decline and not self._is_forced)
        while True:
            try:
                return self._after(self._attach(reaches, judge))
            except _Again:
                continue

    def forget(self) -> None:
        self._decisions.go_back(self._mark)

    @property
    def _is_counted(self) -> bool:
        return self._trips is not None and self._patterns[Flag(self._header)] is True

    def _body_start(self) -> int:
        start = self._routine.outline.blocks[self._header].following
        assert start is not None
        return start

    def _first_patterns(self) -> dict[Slot, Any]:
        routine, entry = self._routine, self._entry
        needed = slots = entry.slots(routine)
        if self._surely_runs and self._trips:
            needed = State.at(self._body_start(), (), entry.variables).slots(routine)
        patterns = {slot: value for slot, value in slots.items() if type(slot) is not str}
        for name in sorted(routine.outline.stored_in(self._header) - set(routine.cells)):
            patterns[name] = value = needed[name]
            if values.is_array_or_number(value):
                patterns[name] = self._matcher.add_hole(name_of(name), value, UNUSED)
        for slot, kind in self._decisions.carried.get((routine, self._header), {}).items():
            if type(slot) is Flag:
                first = patterns.get(slot, False)
                patterns[slot] = self._matcher.add_hole(name_of(slot), first, UNUSED, is_flag=True)
            elif patterns[slot] is UNUSED:
                patterns[slot] = hole = self._matcher.add_hole(name_of(slot), UNUSED, UNUSED)
                self._give_filler(hole, kind)
                self._guesses[hole] = kind
        return patterns

    def _give_filler(self, hole: Hole, kind: LeafType) -> None:
        self._fillers[hole], filler = kind, values.filler(kind)
        hole.first = filler if hole.is_flag else values.outward(filler)

    def _remember(self) -> None:
        carried = self._decisions.carried[self._routine, self._header] = {}
        for slot, hole in self._patterns.items():
            if type(hole) is Hole and type(slot) is Flag and type(hole.first) is bool:
                carried[slot] = LeafType(TracedNumber, BOOL, ())
            elif type(hole) is Hole and type(slot) is str and hole in self._fillers:
                carried |= {} if self._fillers[hole].shape else {slot: self._fillers[hole]}

    def _attach(self, reaches: list[Any], judge: Callable[[list[Any]], None]) -> list[Any]:
        self._initial = [values.inward(hole.first) for hole in self._holes]
        size = len(self._initial)
        count = None if self._trips is None else to_tensor(self._count, INT64)
        has_counter = count is not None and not self._is_counted

        def step(leaves: list[Any]) -> tuple[list[Any], list[Tensor]]:
            self.forget()
            self._body, number = current_trace().builder, None
            if count is not None:
                number = leaves[-1]._tensor if has_counter else regions.trip()
            goes_on = self._trip(leaves[:size], number, reaches)
            judge(leaves[:size])
            if count is None or number is None:
                return self._given, [values.flag_tensor(goes_on)]
            if not has_counter:
                return self._given, []
            following = number + 1
            goes_on = values.flag_tensor(goes_on) & (following < count)
            return [*self._given, TracedNumber(following)], [goes_on]

        changes = [_CHANGES.format(hole.name, "{}", "{}") for hole in self._holes]
        loop = Loop("this loop", self._initial + [0] * has_counter, changes)
        if count is None or has_counter:
            entering = values.flag_tensor(self._entry.flags[self._header])
            leading = entering if count is None else entering & (count > 0)
            results: list[Any] = loop.run(step, None, [leading], self._surely_runs)
        else:
            trips = self._count if type(self._count) is int else None
            results = loop.run(step, size_values.to_size(count), [], self._surely_runs, trips)
        return results[:size]

    def _trip(self, leaves: list[Any], number: Tensor | None, reaches: list[Any]) -> Any:
        """Traces the body. Gives the flag that says whether it ends at the header."""
        for hole, leaf, initial in zip(self._holes, leaves, self._initial, strict=True):
            if leaf is not initial and not hole.is_flag:
                exact_numbers.note_carried(leaf, initial)
            hole.value, hole.second = self._shown(hole, leaf, initial), UNUSED
        slots = self._filled()
        stack = self._entry.stacks[self._header]
        state = State.at(self._header, stack, variables_in(slots))
        if self._trips is not None and number is not None:
            self._item = self._trips.traced_item(number)
            state = state.moved(self._header, self._body_start(), (*stack, self._item))
        places = {slot: slot.get() for slot in slots if type(slot) is Place}
        try:
            for place in places:
                place.put(slots[place])
            reaches = [*reaches, *state.objects(), *places.values()]
            outcome = bodies.traced(partial(self._run, state), reaches, self._is_forced)
        finally:
            for place, old in places.items():
                place.put(old)
        if outcome.error is not None:
            messages.raise_unless(None, outcome.error)
        self._older.update(outcome.older)
        is_wider = self._widen(outcome.state.slots(self._routine) | outcome.changes)
        if self._take_given(leaves) or is_wider:
            raise _Again
        return outcome.state.flags.get(self._header, False)

    def _filled(self, is_final: bool = False) -> dict[Slot, Any]:
        def is_private(node: Node) -> bool:
            return is_final and self._surely_runs and self._matcher.is_private(node.latest)

        slots: dict[Slot, Any] = {**self._entry.variables}  # type: ignore[dict-item]
        return slots | {slot: filled(x, is_private) for slot, x in self._patterns.items()}

    def _shown(self, hole: Hole, leaf: Any, initial: Any) -> Any:
        """What the user's code gets for a carried value."""
        if leaf is initial:
            return hole.first
        history = self._histories.setdefault(hole, values.history_of(hole.first))
        return leaf if hole.is_flag else values.outward(leaf, history)

    def _widen(self, ending: dict[Slot, Any]) -> bool:
        """Makes the patterns cover the end of a trip. Whether the body then gets other objects."""
        patterns, is_wider = self._patterns, False
        self._matcher.holders.clear()
        goes_on = ending.pop(Flag(self._header), False)
        if self._trips:
            ending[Flag(self._header)] = goes_on
        for slot, value in ending.items():
            if type(slot) is Place and slot not in patterns:
                patterns[slot] = slot.get()
            if type(slot) is not str or slot in patterns:
                old = patterns.get(slot, False if type(slot) is Flag else UNUSED)
                patterns[slot] = self._matcher.match(old, value, name_of(slot), type(slot) is Flag)
                is_wider |= old is not UNUSED and type(old) is not type(patterns[slot])
        return is_wider

    def _take_given(self, passed: list[Any]) -> bool:
        """Whether there are new holes, or one has gained derivatives."""
        self._given, is_changed = [], len(self._holes) > len(passed)
        for index, hole in enumerate(self._holes):
            is_known = index < len(passed)
            is_kept = is_known and (hole.second is UNUSED or hole.second is hole.value)
            self._given.append(passed[index] if is_kept else values.inward(hole.second))
            first = self._initial[index] if is_known else hole.first
            is_changed |= self._check(hole, first, self._given[-1])
            before = self._histories.get(hole, 0) | values.history_of(hole.first)
            self._histories[hole] = before | values.history_of(hole.second)
            is_changed |= self._histories[hole] != before
        return is_changed

    def _check(self, hole: Hole, first: Any, given: Any) -> bool:
        """Whether the hole needs a new filler."""
        if first is given:
            return False
        found = carries.type_of(given)
        if found is None or not (first is UNUSED or values.is_array_or_number(first)):
            raise self._matcher.mismatch(hole.name, first, given)
        check_sizes(hole.name, [each.shape for each in (first, given) if hasattr(each, "shape")])
        if first is not UNUSED and self._guesses.pop(hole, found)[:3] == found[:3]:
            return False
        assert self._body.parent is not None
        with current_trace().building(self._body.parent):
            self._give_filler(hole, found)
        return True

    def _judge(self, may_peel: bool, may_decline: bool, passed: list[Any]) -> None:
        """Raises if the loop is better unrolled, or its first trip is."""
        self.size = self._decisions.size_since(self._mark)
        carried = [
            doubts.Carried(hole.name, *leaves)
            for hole, *leaves in zip(self._holes, self._initial, passed, self._given, strict=True)
            if not hole.is_flag and leaves[1] is not leaves[2]
        ]
        for each in carried:
            is_shown = self._surely_runs and doubts.differs_at_first(self._body, each)
            if not (self._is_used_otherwise(each) or is_shown):
                continue
            if may_peel:
                raise Declined(f"{each.name} is of another type or layout at first", is_final=False)
            if may_decline and number_type(each.initial):
                current_scope().doubts.append(f"{each.name} is a Python number for some trips")
        is_guarded = self._routine.catches_in(self._header) or bodies.is_guarded()
        current_scope().doubts += doubts.about(self._body, carried, self.trip_count, is_guarded)
        if not may_decline:
            return
        found = self._decisions.doubts_since(self._mark)
        if doubts.is_on_numbers(self._body, carried):
            is_fixed = self._count is None or type(self._count) is int
            if found or (is_fixed and self.trip_count * self.size <= MAX_PYTHON_OPS):
                raise Declined(found[0] if found else "it computes with Python's numbers alone")
        elif found and self.trip_count * self.size <= MAX_OPS:
            raise Declined(found[0])
        is_constant = self._is_counted and type(self._count) is int
        is_small = is_constant and self.trip_count * self.size <= MAX_SHORT_OPS
        if is_small and doubts.trips_would_fuse(self._body):
            raise Declined("its trips fuse")

    def _is_used_otherwise(self, carried: doubts.Carried) -> bool:
        """Whether the body does other things now that a Python number has become a NumPy scalar."""
        name, _, passed, given = carried
        if type(passed) is TracedNumber and type(given) is TracedScalar:
            self._uses_as_number[name] = doubts.uses(passed)
        is_retyped = type(passed) is TracedScalar and name in self._uses_as_number
        return is_retyped and self._uses_as_number[name] != doubts.uses(passed)

    def _after(self, results: list[Any]) -> State:
        for hole, *leaves in zip(self._holes, self._initial, self._given, results, strict=True):
            hole.value = self._result(hole, *leaves)
        if current_scope().journal is None:
            # No loop round this one could answer them by unrolling.
            self._decisions.dismiss_doubts(self._mark)
        self._remember()
        slots = self._filled(is_final=True)
        self.is_lossy |= len(current_scope().frozen) > self._mark.frozen
        bodies.assign(slots)
        if self._trips is None:
            slots[Flag(self._header)] = False
        state = State.of(slots)
        if self._header not in state.flags:
            return state
        end = self._routine.outline.blocks[self._header].target
        assert end is not None
        return state.moved(self._header, end, state.stacks[self._header][:-1])

    def _result(self, hole: Hole, initial: Any, given: Any, result: Any) -> Any:
        """What a hole holds after the loop. Where Python can know that, it does."""
        last, over = hole.second, self._trips and self._trips.rows
        if self._surely_runs and last is not UNUSED:
            if not values.is_made_in(last, self._body):
                return last
            if (first := next(x for x in self._holes if x.second is last)) is not hole:
                return first.value
        is_exhausted = self._surely_runs and self._is_counted
        if is_exhausted and last is self._item and isinstance(over, rows.Range):
            return over.item(over.count - 1)
        for other, leaf in zip(self._holes, self._initial, strict=True):
            if leaf is result:
                return other.first
        if type(result) is TracedArray:
            self.is_lossy |= bool(result._array.storage.has_unknown_aliases)
        elif not hole.is_flag:
            exact_numbers.note_result(result, initial, given, self.trip_count)
            self.is_lossy |= folding.depth(initial) is not None or bool(number_type(result))
        return self._shown(hole, result, initial)
