"""Builds one of Python's loops as a `dh.for`, or as a `dh.while` if it may end early.

What must be carried shows only when the body has been traced, so it is traced again whenever it
shows more.
"""

from collections.abc import Callable, Iterator
from typing import Any

from mlir import ir

from downhaul.flow import bodies, rows, values
from downhaul.flow.branches import check_sizes
from downhaul.flow.decisions import MAX_PYTHON_TRIPS, Decisions, Declined
from downhaul.flow.patterns import UNUSED, Hole, Matcher, filled
from downhaul.flow.states import Flag, Slot, State, name_of
from downhaul.numpy import carries, exact_numbers, folding
from downhaul.numpy.array import TracedArray, TracedNumber
from downhaul.numpy.loops import Loop
from downhaul.numpy.operands import number_type, to_tensor
from downhaul.tracing import messages, regions, size_values
from downhaul.tracing.builder import MAX_OPS, Builder
from downhaul.tracing.capture.places import Place
from downhaul.tracing.capture.resuming import Routine
from downhaul.tracing.capture.scope import current_scope
from downhaul.tracing.sizes import INT64
from downhaul.tracing.tensor import Tensor
from downhaul.tracing.trace import current_trace

_CHANGES = "{} is {} before a trip of this loop, but {} after it"

# How many trips a `while` is taken to have.
_USUAL_TRIPS = 100


class _Again(BaseException):
    """The loop must carry more than it does."""


class KeptLoop:
    """`run` traces one trip. `trips` is the iterator of a `for`."""

    def __init__(
        self,
        routine: Routine,
        header: int,
        entry: State,
        trips: rows.Trips | None,
        run: Callable[[State], State],
    ) -> None:
        self._routine, self._header, self._entry, self._run = routine, header, entry, run
        self._trips = trips
        self._count = None if trips is None else trips.rows.count - trips.done
        is_entered = entry.flags[header] is True
        self._surely_runs = is_entered and not rows.is_traced(self._count)
        # Whether it could not be unrolled.
        self.is_forced = rows.is_traced(self._count) if trips else not is_entered
        self.trip_count = _USUAL_TRIPS if trips is None else rows.expected(self._count)
        # How many operations a trip would make, if all loops in it were unrolled.
        self.size = 0
        # Whether it makes traced what Python may go on to need, or loses track of aliases.
        self.is_lossy = False
        self._decisions: Decisions = current_scope().flow.decisions
        self._body = current_trace().builder
        self._older: dict[int, Any] = {}
        self._matcher = Matcher(_CHANGES, lambda x: values.is_made_in(x, self._body), self._older)
        self._patterns = self._first_patterns()
        self._histories: dict[Hole, int] = {}
        # What each hole is going into the loop, and at the end of the latest trace of the body.
        self._initial: list[Any] = []
        self._given: list[Any] = []
        self._item: Any = None
        self._may_peel = self._may_decline = False

    def build(self, reaches: list[Any], may_peel: bool, may_decline: bool) -> State:
        self._may_peel, self._may_decline = may_peel, may_decline and not self.is_forced
        mark = self._decisions.mark()
        while True:
            try:
                results = self._attach(reaches, mark)
            except _Again:
                continue
            return self._after(results)

    @property
    def _is_counted(self) -> bool:
        return self._trips is not None and self._patterns[Flag(self._header)] is True

    def _first_patterns(self) -> dict[Slot, Any]:
        outline, entry = self._routine.outline, self._entry
        if self._surely_runs and self._trips:
            start = outline.blocks[self._header].following
            assert start is not None
            slots = State.at(start, (), entry.variables).slots(self._routine)
        else:
            slots = entry.slots(self._routine)
        patterns = {
            slot: x for slot, x in entry.slots(self._routine).items() if type(slot) is not str
        }
        for name in sorted(outline.stored_in(self._header) - set(self._routine.cells)):
            patterns[name] = value = slots[name]
            if values.is_array_or_number(value):
                patterns[name] = self._matcher.add_hole(name_of(name), value, UNUSED)
        return patterns

    def _attach(self, reaches: list[Any], mark: Any) -> list[Any]:
        holes = self._matcher.holes
        self._initial = [values.inward(hole.first) for hole in holes]
        names = [hole.name for hole in holes]
        entering = values.flag_tensor(self._entry.flags[self._header])
        count = None if self._trips is None else to_tensor(self._count, INT64)
        has_counter = count is not None and not self._is_counted

        def step(leaves: list[Any]) -> tuple[list[Any], list[Tensor]]:
            self._decisions.go_back(mark)
            self._body = current_trace().builder
            number = None
            if count is not None:
                number = leaves[-1]._tensor if has_counter else regions.trip()
            goes_on = self._trip(leaves[: len(names)], number, reaches)
            self.size = self._decisions.size_since(mark)
            self._judge(leaves, mark)
            if count is None or number is None:
                return self._given, [values.flag_tensor(goes_on)]
            if not has_counter:
                return self._given, []
            following = number + 1
            goes_on = values.flag_tensor(goes_on) & (following < count)
            return [*self._given, TracedNumber(following)], [goes_on]

        subjects = [
            _CHANGES.format(name.replace("{", "(").replace("}", ")"), "{}", "{}") for name in names
        ]
        loop = Loop("this loop", self._initial + [0] * has_counter, subjects)
        if count is None or has_counter:
            leading = entering if count is None else entering & (count > 0)
            results: list[Any] = loop.run(step, None, [leading], self._surely_runs)
        else:
            results = loop.run(step, size_values.to_size(count), [], self._surely_runs)
        return results[: len(names)]

    def _trip(self, leaves: list[Any], number: Tensor | None, reaches: list[Any]) -> Any:
        """Traces the body. Gives the flag that says whether it ends at the header."""
        holes = self._matcher.holes
        for hole, leaf, initial in zip(holes, leaves, self._initial, strict=True):
            if leaf is not initial and not hole.is_flag:
                exact_numbers.note_carried(leaf, initial)
            hole.value, hole.second = self._shown(hole, leaf, initial), UNUSED
        slots = {slot: filled(pattern) for slot, pattern in self._patterns.items()}
        places = {slot: slot.get() for slot in slots if type(slot) is Place}
        variables = self._entry.variables | State.of(_variables(slots)).variables
        state = State.at(self._header, self._entry.stacks[self._header], variables)
        if self._trips is not None and number is not None:
            start = self._routine.outline.blocks[self._header].following
            assert start is not None
            done = self._trips.done
            self._item = self._trips.rows.traced_item(number + done if done else number)
            state = state.moved(self._header, start, (*state.stacks[self._header], self._item))
        try:
            for place in places:
                place.put(slots[place])
            reaches = [*reaches, *state.objects(), *places.values()]
            outcome = bodies.traced(lambda: self._run(state), reaches, self.is_forced)
        finally:
            for place, old in places.items():
                place.put(old)
        if outcome.error is not None:
            messages.raise_unless(None, outcome.error)
        self._older.update(outcome.older)
        self._widen(outcome, leaves)
        return outcome.state.flags.get(self._header, False)

    def _shown(self, hole: Hole, leaf: Any, initial: Any) -> Any:
        """What the user's code gets for a carried value."""
        if leaf is initial:
            return hole.first
        history = self._histories.setdefault(hole, values.history_of(hole.first))
        return leaf if hole.is_flag else values.outward(leaf, history)

    def _widen(self, outcome: bodies.Outcome, passed: list[Any]) -> None:
        """Makes the patterns cover the end of a trip."""
        holes, patterns = self._matcher.holes, self._patterns
        ending = outcome.state.slots(self._routine) | outcome.changes
        ending.setdefault(Flag(self._header), False)
        if self._trips is None:
            del ending[Flag(self._header)]
        is_changed = False
        for slot, value in ending.items():
            if type(slot) is Place and slot not in patterns:
                patterns[slot] = slot.get()
            if type(slot) is not str or slot in patterns:
                old = patterns.get(slot, False if type(slot) is Flag else UNUSED)
                patterns[slot] = self._matcher.match(old, value, name_of(slot), type(slot) is Flag)
                # An object that the body replaces is passed to it as a copy from now on.
                is_changed |= old is not UNUSED and type(old) is not type(patterns[slot])

        self._given = []
        for index, hole in enumerate(holes):
            is_kept = hole.second is UNUSED or hole.second is hole.value
            self._given.append(
                passed[index] if is_kept and index < len(passed) else values.inward(hole.second)
            )
            history = self._histories.get(hole, 0) | values.history_of(hole.second)
            is_changed |= history != self._histories.get(hole, history)
            self._histories[hole] = history | values.history_of(hole.first)
            first = self._initial[index] if index < len(passed) else hole.first
            self._check_hole(hole, first, self._given[-1])
        if is_changed or len(holes) > len(passed):
            raise _Again

    def _check_hole(self, hole: Hole, first: Any, given: Any) -> None:
        found = carries.type_of(given)
        if first is given:
            return
        if found is None or not (
            first is UNUSED or values.is_array_or_number(first) or carries.type_of(first)
        ):
            raise self._matcher.mismatch(hole.name, first, given)
        shapes = [each.shape for each in (first, given) if hasattr(each, "shape")]
        check_sizes(hole.name, shapes)
        if first is UNUSED:
            assert self._body.parent is not None
            with current_trace().building(self._body.parent):
                filler = values.filler(found)
                hole.first = filler if hole.is_flag else values.outward(filler)

    def _judge(self, leaves: list[Any], mark: Any) -> None:
        """Raises if the loop is better unrolled, or its first trip is."""
        scope = current_scope()
        carried = [
            (hole, initial, leaf, given)
            for hole, initial, leaf, given in zip(
                self._matcher.holes, self._initial, leaves, self._given, strict=False
            )
            if not hole.is_flag and given is not leaf
        ]
        for hole, initial, leaf, given in carried:
            if exact_numbers.grows_fast(leaf, given) or (
                values.foreign() and number_type(leaf) is int
            ):
                scope.doubts.append(f"{hole.name} may pass 64 bits")
            if self._may_peel and self._surely_runs and self._is_unlike(initial, leaf, given):
                raise Declined(f"{hole.name} is of another type or layout at first", is_final=False)
        outline = self._routine.outline
        lines = {outline.blocks[each].line for each in outline.loops[self._header]}
        is_guarded = not lines.isdisjoint(outline.catching_lines) or bodies.is_guarded()
        if is_guarded and any(op.name in ("dh.check", "dh.raise") for op in _ops(self._body.block)):
            scope.doubts.append("a `try` would not see its errors")
        if current_trace().windows.keep_lengths:
            scope.doubts.append("a slice in it may be clipped")
        if not self._may_decline:
            return
        doubts = self._decisions.doubts_since(mark)
        is_fixed = self._count is None or type(self._count) is int
        if _is_on_numbers(self._body, [(x[1], x[3]) for x in carried]):
            if doubts or (is_fixed and self.trip_count <= MAX_PYTHON_TRIPS):
                raise Declined(doubts[0] if doubts else "it computes with Python's numbers alone")
        elif doubts and self.trip_count * self.size <= MAX_OPS:
            raise Declined(doubts[0])

    def _is_unlike(self, initial: Any, leaf: Any, given: Any) -> bool:
        """Whether the first trip would differ, as it gets the type that the later ones have."""
        if type(leaf) is TracedArray and type(given) is TracedArray and leaf.ndim > 1:
            first, second = carries.type_of(leaf), carries.type_of(given)
            return bool(first and second and first.order != second.order)
        if not number_type(initial) or number_type(leaf):
            return False
        # Beside another dtype of its kind, a Python number would have given way.
        kind = "i" if leaf.dtype.kind in "iu" else "f"
        found = set()
        for op in _ops(self._body.block):
            for value in (*op.operands, *op.results):
                element = str(value.type).rpartition(
                    "x" if "complex" not in str(value.type) else "<"
                )[2]
                found.add(element.rpartition("<")[2].rstrip(">"))
        return len({x for x in found - {"i1", ""} if kind in x[:2] and x[-1].isdigit()}) > 1

    def _after(self, results: list[Any]) -> State:
        trips, is_counted = self._trips, self._is_counted
        for hole, initial, result in zip(self._matcher.holes, self._initial, results, strict=True):
            last = hole.second
            if self._surely_runs and last is not UNUSED and folding.depth(last) == 0:
                hole.value = last
            elif self._surely_runs and is_counted and trips and last is self._item:
                hole.value = trips.rows.item(trips.rows.count - 1)
            else:
                hole.value = self._shown(hole, result, initial)
                if result is not initial and not hole.is_flag:
                    self._note_result(hole, initial, result)
        slots = {slot: filled(pattern) for slot, pattern in self._patterns.items()}
        bodies.assign(slots)
        if trips is None:
            slots[Flag(self._header)] = False
        state = State.of({**self._entry.variables} | slots)
        if self._header not in state.flags:
            return state
        end = self._routine.outline.blocks[self._header].target
        assert end is not None
        return state.moved(self._header, end, state.stacks[self._header][:-1])

    def _note_result(self, hole: Hole, initial: Any, result: Any) -> None:
        given = self._given[self._matcher.holes.index(hole)]
        exact_numbers.note_result(result, initial, given, self.trip_count)
        if type(result) is TracedArray:
            self.is_lossy |= result._array.storage.has_unknown_aliases
        else:
            self.is_lossy |= folding.depth(initial) is not None or bool(number_type(result))


def _variables(slots: dict[Slot, Any]) -> dict[Slot, Any]:
    return {slot: value for slot, value in slots.items() if type(slot) is str}


def _ops(block: ir.Block) -> Iterator[ir.Operation]:
    for op in (each.operation for each in block.operations):
        yield op
        for region in op.regions:
            yield from _ops(region.blocks[0])


def _is_on_numbers(body: Builder, carried: list[tuple[Any, Any]]) -> bool:
    """Whether Python alone could run a loop with this body, and these first and last values."""
    known = current_scope().number_tensors()
    return all(value in known for value in body.captures) and all(
        number_type(first) and folding.depth(first) is not None and number_type(last)
        for first, last in carried
    )
