"""`dh.export`."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from downhaul.errors import UnsupportedError
from downhaul.export import examples, exchange, modules, parameters
from downhaul.export.description import Function
from downhaul.export.drafts import Draft, module_of
from downhaul.export.examples import ORDINARY_SIZE, Given, Resizing
from downhaul.export.naming import Weights
from downhaul.export.program import PathError, Program, unknown_path
from downhaul.export.recording import Subject
from downhaul.locating import hide_library_frames, locate
from downhaul.runtime import compiler
from downhaul.runtime.jit import Jitted


def export(
    f: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic: bool = False,
    preserve: Iterable[str] = (),
) -> Program:
    """Traces `f(*args, **kwargs)` into a `Program`, without running it: nothing of `f`'s changes.

    With `dynamic=True` the program takes any sizes that the code does not fix. `preserve` has the
    dotted paths of the submodules whose boundaries it keeps, as it does those of `dh.boundary`.
    """
    if not callable(f):
        raise TypeError(f"dh.export needs a callable, not a {type(f).__name__}")
    if not isinstance(args, tuple | list):
        raise TypeError(f"dh.export needs a tuple of arguments, not a {type(args).__name__}")
    if not isinstance(dynamic, bool):
        raise TypeError(f"dynamic must be False or True, not {dynamic!r}")
    paths = list(dict.fromkeys([preserve] if isinstance(preserve, str) else preserve))
    if not all(type(path) is str for path in paths):
        raise TypeError("preserve must hold dotted paths, such as 'layers.0.attention'")
    try:
        return _export(f, (tuple(args), dict(kwargs or {})), dynamic, paths)
    except Exception as error:
        hide_library_frames(locate(error) if isinstance(error, UnsupportedError) else error)
        raise


def _export(f: Any, arguments: parameters.Arguments, dynamic: bool, paths: list[str]) -> Program:
    f = f.__wrapped__ if isinstance(f, Jitted) else f
    module = module_of(f)
    submodules = {} if module is None else dict(module.named_modules(remove_duplicate=False))
    preserved = {path: submodules[path] for path in paths if path and path in submodules}
    draft = Draft(f, Weights(), preserved)
    entries = [each.symbol for each in _Entries(draft, f, arguments, dynamic).trace()]

    calls = [x for each in modules.reachable(draft.functions, entries) for x in each.calls]
    called = dict.fromkeys(call.path for call in calls)
    for path in (each for each in paths if each not in called):
        if path in preserved:
            raise locate(PathError(f"preserve: the example never calls the submodule {path!r}"))
        known = dict.fromkeys(filter(None, (*submodules, *called)))
        raise unknown_path("preserve: there is no submodule", path, known)
    callees = [draft.functions[call.function] for call in calls if call.path in preserved]
    return draft.program(entries, [*_alternatives(draft, callees, preserved)])


class _Entries:
    """The traces of the exported function: several, if its code treats a size of 1 apart."""

    def __init__(
        self, draft: Draft, f: Any, arguments: parameters.Arguments, dynamic: bool
    ) -> None:
        self._draft = draft
        self._f = f
        self._dynamic = dynamic
        self._given = {is_torch: Given(f, arguments, is_torch) for is_torch in (False, True)}
        self._functions: list[Function] = []

    def trace(self) -> list[Function]:
        shapes = [each.shape for each in self._given[True].leaves if each.shape and self._dynamic]
        small = [
            axis for shape in shapes for axis, size in enumerate(shape) if size < ORDINARY_SIZE
        ]
        # A size of 1 may be one that the code needs, but a batch is none.
        for count in dict.fromkeys([max(small) + 1, 1 if 0 in small else 0] if small else []):
            if count and not self._functions:
                with suppress(Exception):
                    self._add(partial(_widened, count))
        if not self._serves(_unchanged):
            self._add(_unchanged)
        for resized in self._singles(shapes[0]) if shapes else ():
            if not self._serves(resized):
                with suppress(Exception):
                    self._add(resized)
        return self._functions

    def _singles(self, shape: Sequence[Any]) -> list[Resizing]:
        """A batch of 1, and for PyTorch a sequence of 1 too, where its length varies."""
        resizing = partial(partial, _replaced, tuple(map(int, shape[:2])))
        if len(shape) < 2 or not self._functions[0].is_torch:
            return [resizing((1,))]
        batch, length = (max(int(size), ORDINARY_SIZE) for size in shape[:2])
        varies = self._serves(resizing((batch, length + 1)))
        return [*map(resizing, [(1,), (batch, 1), (1, 1)] if varies else [(1,)])]

    def _serves(self, resized: Resizing) -> bool:
        return any(self._given[x.is_torch].is_served_by(x, resized) for x in self._functions)

    def _add(self, resized: Resizing) -> None:
        def subjects(traced: Callable[..., Any], is_torch: bool) -> list[Subject]:
            given, name = self._given[is_torch], compiler.name_of(self._f)
            made = given.examples(self._dynamic, resized)
            return [Subject(name, traced, given.parameters, made, given.parts.originals, False)]

        has_tensors = any(map(exchange.is_tensor, self._given[True].parts.leaves))
        (function,) = self._draft.record(self._f, subjects, has_tensors)
        if (given := self._given[function.is_torch]).is_served_by(function, _unchanged):
            shapes = tuple(tuple(map(int, each.shape)) for each in given.leaves)
            function = function._replace(example_shapes=shapes)
        self._functions.append(function)
        self._draft.functions[function.symbol] = function


def _unchanged(axis: int, size: int) -> int:
    return size


def _widened(axis_count: int, axis: int, size: int) -> int:
    return max(size, ORDINARY_SIZE) if axis < axis_count else size


def _replaced(old: Sequence[int], new: Sequence[int], axis: int, size: int) -> int:
    return new[axis] if axis < len(new) and size == old[axis] else size


def _alternatives(
    draft: Draft, callees: Sequence[Function], preserved: Mapping[str, Any]
) -> Iterator[str]:
    """Traces each submodule with fewer arguments, where it can do without them."""
    seen = {(each.name, each.parameters) for each in callees}
    for function in callees:
        path, module = function.name, preserved[function.name]
        for shorter, made in examples.shorter_calls(function, module):
            if (path, shorter) not in seen:
                seen.add((path, shorter))
                subject = Subject(path, module, shorter, made, None, True)
                with suppress(Exception):
                    yield draft.record(module, partial(_only, subject), True)[0].symbol


def _only(subject: Subject, traced: Callable[..., Any], is_torch: bool) -> list[Subject]:
    return [subject._replace(call=traced)]
