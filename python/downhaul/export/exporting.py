"""`dh.export`."""

import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from types import MethodType, SimpleNamespace
from typing import Any

import numpy as np

from downhaul.errors import UnsupportedError, hide_library_frames, locate
from downhaul.export import boundaries, exchange, modules, naming, parameters, signatures
from downhaul.export.description import Form, Function
from downhaul.export.front_ends import Held, is_variable_number
from downhaul.export.naming import Weights
from downhaul.export.nests import Parts
from downhaul.export.program import PathError, Program, assemble
from downhaul.export.recording import Example, Recorder, Subject
from downhaul.numpy.operands import number_type
from downhaul.numpy.specs import ArraySpec, with_placeholders
from downhaul.runtime import compiler
from downhaul.runtime.jit import Jitted
from downhaul.tracing.builder import SUPPORTED_DTYPES, is_supported
from downhaul.tracing.capture.scope import current_scope
from downhaul.tracing.capture.size_policy import SizePolicy
from downhaul.tracing.capture.tracer import Call
from downhaul.tracing.capture.wrappers import Fixture
from downhaul.tracing.trace import is_tracing

# Takes the place of a size of 0 or 1, for which code is often not that for other sizes.
_ORDINARY_SIZE = 2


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
    calls = _Call(f, arguments, _is_array_or_number), _Call(f, arguments, _is_array)
    attempt = partial(_attempt, f, calls, dynamic, preserved)

    # A size of 1 may be a batch, or else one that the code needs. A batch comes first.
    small = [axis for x in calls[0].leaves for axis, size in enumerate(x.shape) if size < 2]
    counts = dict.fromkeys([max(small) + 1, int(0 in small)] if dynamic and small else [])
    program = None
    for count in filter(None, counts):
        with suppress(Exception):
            program = program or attempt(count)
    program = program or attempt(0)

    for path in (each for each in paths if each not in program.submodules):
        problem = "the example never calls" if path in preserved else "there is no submodule"
        known = dict.fromkeys(x for x in (*submodules, *program.submodules) if x and x != path)
        raise locate(PathError(f"preserve: {problem}", path, known))
    return program


class _Call:
    """The example, taken apart."""

    def __init__(
        self, f: Any, arguments: parameters.Arguments, is_leaf: Callable[[Any], bool]
    ) -> None:
        self.parts = Parts(is_leaf)
        self.parameters = parameters.take_apart(f, arguments, self.parts)
        self.leaves = [*map(_held, self.parts.names, self.parts.leaves)]


def _attempt(
    f: Any, calls: tuple[_Call, _Call], dynamic: bool, preserved: dict[str, Any], widened_axes: int
) -> Program:
    """`calls` has the example for NumPy code, and for PyTorch code, whose numbers are constants."""

    def subjects(recorder: Recorder, traced: Callable[..., Any]) -> list[Subject]:
        _intercept(recorder, preserved)
        call = calls[recorder.library.is_torch]
        named = zip(call.parts.names, call.leaves, strict=True)
        examples = [_example(name, held, dynamic, widened_axes) for name, held in named]
        name = compiler.name_of(f)
        return [Subject(name, traced, call.parameters, examples, call.parts.originals, False)]

    has_tensors = any(map(exchange.is_tensor, calls[0].parts.leaves))
    recorder, (main,) = record(f, subjects, has_tensors, Weights, symbol="main")
    leaves = calls[main.is_torch].leaves
    signatures.check(main, leaves)
    main = main._replace(example_shapes=tuple(each.shape for each in leaves))
    functions = modules.reachable(recorder.functions | {"main": main}, ["main"])
    weights = naming.with_own_copies(recorder.weights.arrays, written_weights(functions))
    return assemble([recorder.module], functions, ["main"], weights, recorder.weights.buffers)


class _Job(Fixture):
    """What the tracer runs. The functions that it records go to a module of their own."""

    def __init__(self, name: str, run: Callable[[], None]) -> None:
        self.__qualname__ = name
        self._run = run

    def __call__(self) -> None:
        self._run()


def record(
    f: Callable[..., Any],
    subjects: Callable[[Recorder, Callable[..., Any]], Iterable[Subject]],
    is_torch: bool,
    new_weights: Callable[[], Weights],
    taken: Collection[str] = (),
    symbol: str | None = None,
) -> tuple[Recorder, list[Function]]:
    """Traces calls of `f`. `subjects` gives them, from what stands for `f` in the trace."""
    if is_tracing():
        raise UnsupportedError("a program cannot be made inside a compiled function")
    module, torch = module_of(f), sys.modules.get("torch")
    own = [] if module is None else _tensors_of(module)
    # To reach a tensor makes the trace one of PyTorch code.
    marker = torch.empty(0) if torch and (is_torch or module is not None) else None
    attempts: list[tuple[Recorder, list[Function]]] = []

    def run() -> None:
        scope, weights = current_scope(), new_weights()
        scope.capture(scope.guards.constant(marker, "a tensor"))
        for each in own:
            weights.add(*each)
        recorder = Recorder(weights, taken)
        name = getattr(f, "__name__", "self")
        call = partial(scope.call, scope.capture(scope.guards.constant(f, name)))
        recorded = (recorder.record(each, symbol) for each in subjects(recorder, call))
        attempts.append((recorder, [each.function for each in recorded]))

    with torch.no_grad() if torch else nullcontext():
        compiler.trace(Call(_Job(compiler.name_of(f), run), (), {}, SizePolicy(False)))
    return attempts[-1]


def written_weights(functions: Iterable[Function]) -> list[str]:
    return [x.weight for each in functions for x in each.inputs if x.weight and x.is_written]


def module_of(f: Any) -> Any:
    """The `nn.Module` that it is, or is a method of."""
    owner = f.__self__ if type(f) is MethodType else f
    is_module = "torch._C" in sys.modules and isinstance(owner, sys.modules["torch"].nn.Module)
    return owner if is_module else None


def _tensors_of(module: Any) -> list[tuple[str, Any, bool]]:
    groups = module.named_parameters, module.named_buffers
    return [
        (name, exchange.as_array(tensor, name), group is groups[1])
        for group in groups
        for name, tensor in group(remove_duplicate=False)
    ]


def _intercept(recorder: Recorder, preserved: Mapping[str, Any]) -> None:
    intercepted = recorder.scope.intercepted
    for path, module in preserved.items():
        call = intercepted.get(id(module), module)
        intercepted[id(module)] = partial(boundaries.cross, recorder, path, module, call)


def _is_array(value: Any) -> bool:
    return type(value) is ArraySpec or hasattr(type(value), "__dlpack__")


def _is_array_or_number(value: Any) -> bool:
    return _is_array(value) or is_variable_number(value)


def _held(name: str, value: Any) -> Held:
    if number_type(value):
        return Held(Form.NUMBER, value)
    array = with_placeholders(value) if type(value) is ArraySpec else value
    array = array if isinstance(array, np.generic) else exchange.as_array(array, name)
    form = Form.SCALAR if isinstance(value, np.generic) else Form.ARRAY
    dtype = array.dtype.newbyteorder("=")
    if not is_supported(dtype):
        raise UnsupportedError(
            f"{name} has the dtype {dtype}, which is not among {SUPPORTED_DTYPES}"
        )
    strides = tuple(stride // dtype.itemsize for stride in array.strides)
    return Held(form, SimpleNamespace(dtype=dtype, shape=array.shape, strides=strides))


def _example(name: str, held: Held, dynamic: bool, widened_axes: int) -> Example:
    if held.form is Form.NUMBER:
        return Example(
            name, held.form, held.dtype, (held.value,), (dynamic and type(held.value) is int,)
        )
    sizes = tuple(
        max(size, _ORDINARY_SIZE) if axis < widened_axes else size
        for axis, size in enumerate(held.shape)
    )
    is_symbolic = tuple(dynamic and size >= _ORDINARY_SIZE for size in sizes)
    return Example(name, held.form, held.dtype, sizes, is_symbolic, held.order)
