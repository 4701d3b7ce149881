"""Turns the loads and guards of a trace into the formulas and constraints of its functions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from downhaul._native import MISSING, StepKind
from downhaul.errors import UnsupportedError
from downhaul.export import constants, formulas
from downhaul.export.description import Computed, Constant, Constraint, Extent, Formula
from downhaul.locating import user_frame
from downhaul.tracing.capture.numbers import Integer, Number, as_number, is_number
from downhaul.tracing.capture.program import Source
from downhaul.tracing.capture.scope import Scope
from downhaul.tracing.symbolic import simplified

_NAMES = {function: name for name, function in formulas.FUNCTIONS.items()} | {getattr: "part"}


class Ledger:
    """What one function computes from its arguments' sizes and numbers, and what it assumes."""

    def __init__(self, name: str, ledgers: Ledgers) -> None:
        self.name = name
        self.formulas: list[Formula] = []
        self.constraints: list[Constraint] = []
        self._ledgers = ledgers
        self._indices: dict[Formula, int] = {}

    def variable(self, name: str, value: Any, formula: Formula) -> Number:
        """A run-time number that has this value in the trace."""
        scope, source = self._ledgers.scope, Source(name, value)
        self._ledgers.owners[source] = self, self.add(formula)
        scope.guards.load(source, StepKind.CONSTANT, (), value)
        return (Integer if type(value) is int else Number)(scope, source)

    def add(self, formula: Formula) -> int:
        if formula not in self._indices:
            self._indices[formula] = len(self.formulas)
            self.formulas.append(formula)
        return self._indices[formula]

    def index_of(self, source: Source) -> int:
        if source not in self._ledgers.owners:
            return self.add(Formula("constant", constant=_constant(source.value, source.name)))
        owner, index = self._ledgers.owners[source]
        if owner is not self:
            raise reaches_across(self.name, source.name)
        return index

    def computed(self, number: Any) -> Computed:
        number = as_number(number)
        source = number.source if is_number(number) else Source("a number", number)
        return Computed(self.index_of(source))

    def extent(self, size: Any) -> Extent:
        size = simplified(size)
        return size if type(size) is int else self.computed(size)

    def require(self, index: int, expected: Any, condition: str) -> None:
        frame = user_frame()
        location = f"{frame.f_code.co_filename}:{frame.f_lineno}"
        self.constraints.append(Constraint(index, _constant(expected, condition), location))


class Ledgers:
    """Listens to a trace's guards. What depends on no argument becomes a constant of the trace."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.owners: dict[Source, tuple[Ledger, int]] = {}
        scope.guards.listener = self._note

    def _note(
        self, target: Source | str, kind: StepKind, operands: Sequence[Source], constant: Any
    ) -> None:
        ledger = next((self.owners[each][0] for each in operands if each in self.owners), None)
        if ledger is None:
            if isinstance(target, Source) and target not in self.owners:
                target.static = True
            return
        indices = [ledger.index_of(each) for each in operands]
        if isinstance(target, Source):
            if kind is StepKind.ITEM:
                name, indices = "getitem", [*indices, ledger.computed(constant).formula]
            elif kind is not StepKind.CALL or (name := _NAMES.get(constant, "")) == "":
                raise _inexpressible(target.name)
            self.owners[target] = ledger, ledger.add(Formula(name, tuple(indices)))
        elif kind is StepKind.GUARD_VALUE:
            ledger.require(indices[0], constant, target)
        elif constant is type(MISSING):
            raise _inexpressible(target)
        elif ledger.formulas[indices[0]].operation == "pow":
            # The one operator whose result has a type that depends on values.
            ledger.require(ledger.add(Formula("type", (indices[0],))), constant.__name__, target)


def reaches_across(boundary: str, what: str) -> UnsupportedError:
    return UnsupportedError(
        f"{boundary!r} uses {what}, which is none of its arguments or weights, though it is "
        "computed outside that boundary; pass it as an argument"
    )


def _constant(value: Any, name: str) -> Constant:
    constant = constants.constant_of(value)
    if constant is None or constant.type == "object":
        raise _inexpressible(name)
    return constant


def _inexpressible(what: str) -> UnsupportedError:
    return UnsupportedError(
        f"cannot export a use of an argument that only Python can check: {what}"
    )
