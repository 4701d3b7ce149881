"""Runs the rest of a call piecewise, once it has met a traced condition or a loop to keep.

Each side of a branch runs until it comes to a block that the other may reach too, or to the end of
a loop's trip. The sides are then joined, with a flag for each block that one has stopped at. So no
block is traced twice, and `break`, `continue`, `return`, `and` and `or` need no rules of their own.
"""

import gc
import itertools
from collections.abc import Callable
from functools import partial
from types import CellType, GeneratorType
from typing import Any

from downhaul._native import MISSING
from downhaul.errors import Error, UnsupportedError
from downhaul.flow import bodies, branches, rows, values
from downhaul.flow.decisions import (
    MAX_PEELED,
    MAX_PYTHON_TRIPS,
    Decisions,
    Declined,
    Site,
    reason_of,
)
from downhaul.flow.loops import KeptLoop
from downhaul.flow.patterns import UNUSED
from downhaul.flow.runaway import Headway
from downhaul.flow.states import State
from downhaul.locating import call_at
from downhaul.tracing.capture.bodies import reachable
from downhaul.tracing.capture.hooks import Unreachable, may_be_kept, refuse_yield
from downhaul.tracing.capture.outline import RETURNED
from downhaul.tracing.capture.resuming import Routine, Stop
from downhaul.tracing.capture.scope import current_scope
from downhaul.tracing.regions import Region
from downhaul.tracing.tensor import Tensor

type Stops = frozenset[int]

# Advancing one of these may run the user's code.
_ACTIVE_ITERATORS = (GeneratorType, map, filter)
_PASSIVE_MODULES = ("builtins", "itertools", "collections")


class Frame:
    def __init__(
        self, routine: Routine, namespace: dict[str, Any], closure: tuple[CellType, ...]
    ) -> None:
        self._routine = routine
        self._outline = routine.outline
        self._closure = closure
        self._resume = routine.function(namespace, closure)
        self._decisions: Decisions = current_scope().flow.decisions

    def finish(self, stop: Stop) -> Any:
        """What the function returns. For a generator, its variables, next block and stack."""
        is_generator = self._routine.is_generator
        stops = self._outline.pauses if is_generator else frozenset([RETURNED])
        state = self._run(self._state_after(stop, stops), stops)
        if not state.flags:
            raise Unreachable
        if not is_generator:
            return state.stacks[RETURNED][0]
        block, *others = state.flags
        if others:
            self._at(self._outline.blocks[stop.block].line, refuse_yield)
        return self._place(state, block)

    def _place(self, state: State, block: int) -> tuple[Any, ...]:
        variables = map(state.variables.__getitem__, self._routine.variables)
        return *variables, block, state.stacks[block][::-1]

    def _run(self, state: State, stops: Stops) -> State:
        """Goes on until only blocks among `stops` are left to run."""
        while ready := state.flags.keys() - stops:
            block = self._outline.blocks[min(ready, key=self._outline.order)]
            if not block.is_header:
                state = self._step(state, block.number, stops)
            elif block.iterates:
                state = self._for(state, block.number, stops)
            else:
                state = self._while(state, block.number, stops)
        return state

    def _step(self, state: State, block: int, stops: Stops) -> State:
        """Runs from one of a state's blocks, under its flag."""
        if state.flags[block] is True:
            return self._execute(state, block, stops)
        others = state.without(block)
        stops = self._fenced(stops, block, [*others.flags])
        return self._at(
            self._outline.blocks[block].line,
            self._branch,
            values.flag_tensor(state.flags[block]),
            state,
            lambda: self._run(self._execute(state.among(block), block, stops), stops),
            lambda: others,
        )

    def _execute(self, state: State, block: int, stops: Stops) -> State:
        stop = self._resume(*self._place(state, block), stops)
        return self._state_after(stop, stops)

    def _state_after(self, stop: Stop, stops: Stops) -> State:
        variables = dict(zip(self._routine.variables, stop.variables, strict=True))
        if not stop.is_at_branch:
            return State.at(stop.block, stop.stack, variables)
        line = self._outline.blocks[stop.block].instructions[-1].line
        return self._at(line, self._decide, stop, variables, stops)

    def _decide(self, stop: Stop, variables: dict[str, Any], stops: Stops) -> State:
        block, (*stack, tested) = self._outline.blocks[stop.block], stop.stack
        targets, condition = block.successors, values.truth(tested)
        if block.instructions[-1].name == "POP_JUMP_IF_TRUE":
            targets.reverse()
        if targets[1] in self._outline.doomed and targets[0] not in self._outline.doomed:
            targets, condition = targets[::-1], ~condition
        states = [State.at(target, tuple(stack), variables) for target in targets]

        def side(own: int) -> State:
            fence = self._fenced(stops, block.number, [targets[1 - own]])
            start = self._outline.blocks[targets[own]]
            # A `while` takes the flag for its first condition.
            is_left = start.is_header and not start.iterates
            return states[own] if is_left else self._run(states[own], fence)

        return self._branch(condition, states[0], partial(side, 0), partial(side, 1), states[1])

    def _fenced(self, stops: Stops, block: int, others: list[int]) -> Stops:
        """Where what runs from a block must stop, while these others wait."""
        outline, loops = self._outline, self._outline.blocks[block].loops
        ahead = [outline.ahead(other) for other in others if other not in loops]
        return stops.union(*ahead, outline.beyond(loops[-1]) if loops else ()) - outline.doomed

    def _branch(
        self,
        condition: Tensor,
        before: State,
        taken: Callable[[], State],
        other: Callable[[], State],
        untaken: State | None = None,
    ) -> State:
        """If `taken` raises, the function goes on outside the branch, from `untaken`."""
        sides, outcomes = [], []
        for body in (taken, other):
            region = Region()
            with region.entered():
                outcome = bodies.traced(body, [*before.objects(), self._closure])
            if body is taken and not outcome.state.flags:
                branches.fail_if(condition, region, outcome.error)
                return untaken or other()
            slots = outcome.state.slots(self._routine) | outcome.changes
            sides.append(branches.Side(region, slots, outcome.older))
            outcomes.append(outcome)
        if not outcomes[1].state.flags:
            branches.fail_if(~condition, sides[1].region, outcomes[1].error)
            sides[1] = branches.Side(Region(), dict.fromkeys(sides[0].slots, UNUSED), {})
        slots = branches.join(condition, sides)
        bodies.assign(slots)
        for name, value in before.variables.items():
            # Only `super()` and debuggers read a dead variable.
            if slots[name] is UNUSED and all(
                x.state.variables.get(name) is value for x in outcomes
            ):
                slots[name] = value
        return State.of(slots)

    def _for(self, state: State, header: int, stops: Stops) -> State:
        """Keeps what is left of a `for`, or else starts its next trip."""
        *below, iterator = stack = state.stacks[header]
        if may_be_kept(iterator):
            kept = self._keep(state, header, iterator.site, iterator, iterator.done)
            if isinstance(kept, State):
                return kept
            if _is_final(kept, iterator.done):
                iterator.unroll()
        if state.flags[header] is True:
            return self._execute(state, header, stops)
        block = self._outline.blocks[header]
        assert block.target is not None and block.following is not None
        self._at(block.line, self._check_passive, state, iterator)
        if (item := self._at(block.line, next, iterator, MISSING)) is MISSING:
            return state.moved(header, block.target, tuple(below))
        return state.moved(header, block.following, (*stack, item))

    def _check_passive(self, state: State, iterator: Any) -> None:
        """An unrolled loop takes all items, even those after a `break` that the run will meet."""
        if type(iterator) is rows.Trips:
            return
        scope = current_scope()
        named = reachable(scope, [*state.variables.values(), self._closure])
        pending, is_passive = [iterator], True
        while pending and is_passive:
            kind = type(each := pending.pop())
            is_passive = id(each) not in named and kind.__module__ in _PASSIVE_MODULES
            is_passive &= not issubclass(
                kind, (*_ACTIVE_ITERATORS, itertools.count, itertools.cycle)
            )
            for part in gc.get_referents(each):
                parts = part if type(part) is tuple else [part]
                pending += (x for x in parts if hasattr(type(x), "__next__"))
        if not is_passive:
            raise UnsupportedError(
                f"cannot leave a loop over this {type(iterator).__name__} on a traced condition; "
                "loop over a range, an array or a list, or use `while`"
            )

    def _while(self, state: State, header: int, stops: Stops) -> State:
        """Keeps a `while`, perhaps after some trips, or else unrolls it."""
        lines = (self._outline.blocks[each].line for each in self._outline.loops[header])
        site = self._routine.filename, min(filter(None, lines), default=self._routine.line)
        inner, is_unrolling = stops | self._outline.beyond(header), False
        # Trips since the last try began, and in all.
        peeled = done = next_try = 0
        headway = Headway(self._outline, header)
        while header in state.flags:
            is_forced, failure = state.flags[header] is not True, None
            if is_unrolling and (is_forced or done == MAX_PYTHON_TRIPS):
                is_unrolling, peeled = False, 0
            if not is_unrolling:
                kept = self._keep(state, header, site, None, peeled, done)
                if isinstance(kept, State):
                    return kept
                failure, is_unrolling = kept, _is_final(kept, peeled)
                next_try = MAX_PYTHON_TRIPS if isinstance(kept, Declined) else 0
            self._at(site[1], headway.check, state.variables, next_try)
            try:
                state = self._run(self._step(state, header, inner), inner)
            except Error:
                if is_forced and failure and not isinstance(failure, Declined):
                    raise failure from None
                raise
            peeled, done = peeled + 1, done + 1
        return state

    def _keep(
        self,
        state: State,
        header: int,
        site: Site,
        trips: rows.Trips | None,
        peeled: int,
        done: int = 0,
    ) -> State | Exception:
        """The state after the loop, or else why its next trip is to be unrolled."""
        scope, decisions = current_scope(), self._decisions
        is_forced = rows.is_traced(trips.rows.count) if trips else state.flags[header] is not True
        count = trips.rows.expected() if trips else 0
        if not is_forced and (reason := decisions.history.unrolled.get(site)):
            decisions.unroll(site, reason, is_failure=True)
            return Declined(reason)
        if not (is_forced or done or decisions.is_worth_a_try(site, count)):
            decisions.give_up(site)
            return Declined("")
        stops = self._outline.beyond(header) | {RETURNED}

        def trip(start: State) -> State:
            return self._run(start if trips else self._execute(start, header, stops), stops)

        loop = KeptLoop(self._routine, header, state, trips, trip, is_forced)
        may_peel = peeled < MAX_PEELED and not (trips and is_forced)
        try:
            reaches = [*state.objects(), self._closure]
            kept = self._at(site[1], loop.build, reaches, may_peel, done < MAX_PYTHON_TRIPS)
        except Exception as error:
            if is_forced and not may_peel:
                scope.swallowed = scope.swallowed or error
                raise
            loop.forget()
            decisions.unroll(site, reason_of(error), is_failure=True)
            if _is_final(error, peeled):
                decisions.give_up(site)
            return error
        if not is_forced:
            costs = decisions.history.suspects if loop.is_lossy else decisions.history.kept
            costs[site] += loop.trip_count * loop.size
        decisions.keep(site, loop.trip_count, loop.size, done or peeled)
        return kept

    def _at[T](self, line: int | None, function: Callable[..., T], *args: Any) -> T:
        """Calls a function so that its ops and errors are those of one of the user's lines."""
        routine = self._routine
        return call_at(routine.filename, line or routine.line, routine.name, function, *args)


def _is_final(failure: Exception, peeled: int) -> bool:
    """Whether to give up on keeping a loop, rather than try again after one more trip."""
    return peeled >= MAX_PEELED or (isinstance(failure, Declined) and failure.is_final)
