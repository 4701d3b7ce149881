"""`Program.replace`."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from downhaul.errors import ShapeError, UnsupportedError
from downhaul.export import modules, nests, signatures
from downhaul.export.description import Call, Function
from downhaul.export.drafts import Draft, module_of
from downhaul.export.examples import examples_of, measures_of
from downhaul.export.formulas import Values
from downhaul.export.naming import Weights
from downhaul.export.program import Program
from downhaul.export.recording import Subject
from downhaul.locating import locate
from downhaul.runtime import compiler


def replace(program: Program, path: str, f: Callable[..., Any]) -> Program:
    """Traces `f` once for each call of the boundary, and binds those calls to what that gives."""
    if not callable(f):
        raise TypeError(f"replace needs a callable, not a {type(f).__name__}")
    program._callees(path)
    description = program._description
    alternatives = [x for x in description.alternatives if _is_unaffected(program, x, path)]
    kept = _callers(program, path) + modules.reachable(program._functions, alternatives)
    calls = [call for function in kept for call in function.calls if call.path == path]
    originals = [program._functions[call.function] for call in calls]

    used = {each.weight for function in kept for each in function.inputs}
    used_before = {each.weight for function in description.functions for each in function.inputs}
    weights = Weights(f"{path}.")
    for name, array in program.weights.items():
        if name in used or not (name in used_before or name.startswith(f"{path}.")):
            weights.arrays[name] = array
    weights.buffers += (name for name in description.buffers if name in weights.arrays)
    draft = Draft(f, weights, {})
    draft.functions |= program._functions
    draft.modules.append(program._module)

    bound = {}
    for call, original, new in zip(calls, originals, _traced(draft, f, originals), strict=True):
        _check(call, original, new, compiler.name_of(f))
        bound[call.declaration] = call._replace(function=new.symbol)
    for function in kept:
        rebound = tuple(bound.get(call.declaration, call) for call in function.calls)
        draft.functions[function.symbol] = function._replace(calls=rebound)
    return draft.program(description.entries, alternatives)


def _is_unaffected(program: Program, alternative: str, path: str) -> bool:
    """Whether its boundary neither calls the one that is replaced, nor goes with it."""
    names = [each.name for each in modules.reachable(program._functions, [alternative])]
    remaining = (call.path for function in _callers(program, path) for call in function.calls)
    return path not in names and names[0] in remaining


def _callers(program: Program, path: str) -> list[Function]:
    """The functions that stay."""
    found = list(program._entries)
    for function in found:
        found += (program._functions[x.function] for x in function.calls if x.path != path)
    return found


def _traced(draft: Draft, f: Any, originals: Sequence[Function]) -> list[Function]:
    current = originals[0]

    def subjects(traced: Callable[..., Any], _: bool) -> Iterator[Subject]:
        nonlocal current
        for current in originals:
            yield Subject(
                current.name, traced, current.parameters, examples_of(current), None, True
            )

    try:
        return draft.record(f, subjects, current.is_torch)
    except (RuntimeError, TypeError, ValueError) as error:
        own = signatures.written(f._entries[0]) if type(f) is Program else _declared(f)
        message = f"{_refusal(current, compiler.name_of(f), own)}, which fails: {error}"
        raise ShapeError(message) from None


def _declared(f: Any) -> str:
    """What is known of a signature without a trace."""
    if module_of(f) is f:
        return f"({f.extra_repr()})"
    with suppress(ValueError):
        return str(inspect.signature(f))
    return ""


def _check(call: Call, original: Function, replacement: Function, name: str) -> None:
    is_alike = nests.is_alike(original.returned, replacement.returned)
    if not is_alike or _results(original) != _results(replacement):
        raise locate(ShapeError(_refusal(original, name, signatures.written(replacement))))
    problem = None
    for leaf, new in zip(call.arguments, replacement.arguments, strict=True):
        if new.is_written and not leaf.is_written:
            problem = f"it writes to {leaf.name}, which the original did not"
    if call.relies_on_aliasing:
        problem = "the caller writes to memory that the original's result shares with another array"
    if call.is_differentiated and not replacement.is_differentiable:
        problem = "the caller differentiates it, and it has rules of its own for derivatives"
    if problem:
        raise locate(UnsupportedError(f"cannot replace {call.path!r} by {name}: {problem}"))


def _results(function: Function) -> Sequence[tuple[Any, ...]]:
    """The type of each in the example, or its value if that is known before the code runs."""
    values = Values(function, measures_of(function))
    return [
        (
            leaf.dtype,
            [None if extent is None else values.size(extent) for extent in leaf.shape],
            leaf.value and [values[leaf.value.formula]],
        )
        for leaf, *_ in function.results
    ]


def _refusal(original: Function, name: str, signature: str) -> str:
    return (
        f"cannot replace {original.name!r}, as the signatures differ:\n"
        f"  the original is {original.name}{signatures.written(original)}\n"
        f"  the replacement is {name}{signature}"
    )
