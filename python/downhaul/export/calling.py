"""Calls a program: chooses the function that takes the arguments, and has it compiled."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from downhaul._mlir import ir
from downhaul.errors import ShapeError
from downhaul.export import parameters, signatures
from downhaul.export.description import Form, Function
from downhaul.export.exchange import Exchange, NDArray, not_a_leaf
from downhaul.export.front_ends import Held, Library, current_library
from downhaul.export.nests import MismatchError
from downhaul.export.splicing import Splice
from downhaul.numpy.operands import to_array
from downhaul.runtime.jit import Jitted
from downhaul.tracing.capture.scope import current_scope
from downhaul.tracing.capture.wrappers import Fixture
from downhaul.tracing.trace import is_tracing

_REFUSALS = (MismatchError, ShapeError)


class Code(NamedTuple):
    module: ir.Module
    functions: Mapping[str, Function]
    weights: Mapping[str, NDArray]


class Caller:
    def __init__(self, code: Code, entries: Sequence[Function]) -> None:
        groups: dict[Any, list[Function]] = {}
        for each in entries:
            leaves = tuple((leaf.form, leaf.is_written) for leaf in each.arguments)
            groups.setdefault((each.parameters, leaves), []).append(each)
        self._name = entries[0].name
        self._choices = [_Choice(code, group) for group in groups.values()]
        self._compiled = [Jitted(each, frozenset(), None) for each in self._choices]

    def __call__(self, arguments: parameters.Arguments) -> tuple[Function, list[Any]]:
        """The function that has run, and the leaves of its result."""
        errors: list[Exception] = []
        for choice, compiled in zip(self._choices, self._compiled, strict=True):
            first = choice.functions[0]
            try:
                leaves = parameters.match(first.parameters, arguments)
                if is_tracing():
                    index, results = choice.splice(leaves, current_library())
                else:
                    exchange = Exchange(first.arguments, leaves)
                    index, flat = compiled(*exchange.arguments)
                    results = exchange.finish(flat)
                return choice.functions[index], results
            except _REFUSALS as error:
                errors.append(error)
        # What has failed on shapes has come further.
        errors.sort(key=lambda error: not isinstance(error, ShapeError))
        raise _joined(errors, f"{self._name}: ")


class _Choice(Fixture):
    """Functions that take the same nests. Guards on the leaves choose among them."""

    def __init__(self, code: Code, functions: Sequence[Function]) -> None:
        self.__qualname__ = functions[0].name
        self.functions = functions
        self._code = code

    def __call__(self, *leaves: Any) -> tuple[int, list[Any]]:
        is_seeded_by_torch = self.functions[0].is_torch and "torch._C" in sys.modules
        library = (_SeededByTorch if is_seeded_by_torch else Library)(current_scope())
        return self.splice(leaves, library)

    def splice(self, leaves: Sequence[Any], library: Library) -> tuple[int, list[Any]]:
        arguments = _held(self.functions[0], leaves, library)
        errors: list[Exception] = []
        for index, function in enumerate(self.functions):
            try:
                values = signatures.check(function, arguments)
            except _REFUSALS as error:
                errors.append(error)
                continue
            results = Splice(*self._code, library).run(function, arguments, values)
            made = {(x.form, id(x.value)): leaf for x, leaf in zip(arguments, leaves, strict=True)}
            return index, [made.setdefault((x.form, id(x.value)), library.made(x)) for x in results]
        raise _joined(errors)


class _SeededByTorch(Library):
    def draw(self) -> None:
        from downhaul.torch.calling.tensors import random_state

        self._scope.inputs.draw_from(self._scope.prologue.call(random_state))


def _held(function: Function, leaves: Sequence[Any], library: Library) -> list[Held]:
    found = []
    for leaf, value in zip(function.arguments, leaves, strict=True):
        if (held := library.held(value)) is None:
            raise not_a_leaf(leaf, value)
        if leaf.form is Form.ITEM and held.form is Form.NUMBER:
            held = Held(Form.ITEM, to_array(held.value))
        found.append(held)
    return found


def _joined(errors: Sequence[Exception], prefix: str = "") -> Exception:
    """Without the lines that a trace has added to their messages."""
    problems: Iterable[str] = dict.fromkeys(str(each).partition("\n")[0] for each in errors)
    return type(errors[0])(prefix + "; and in another case, ".join(problems))
