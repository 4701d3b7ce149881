"""Records the ATen ops that a function calls on fake tensors, below autograd."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial, reduce
from operator import or_
from typing import Any

import torch
from torch._ops import OpOverload, OpOverloadPacket
from torch._subclasses import fake_tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from downhaul import _native
from downhaul.errors import UnsupportedError
from downhaul.locating import count_as_library, locate
from downhaul.torch import aten as _decompositions  # noqa: F401
from downhaul.torch.recording import (
    fake_ops,
    reinterpretations,  # noqa: F401
    schemas,
    special_ops,
    views,
)
from downhaul.torch.recording.eager_checks import EagerChecks
from downhaul.torch.registry import COMPOSITES, DECOMPOSITIONS, Op
from downhaul.torch.values.dtypes import from_torch, to_torch
from downhaul.torch.values.fakes import Fakes
from downhaul.torch.values.symbols import SYMBOLIC
from downhaul.tracing import layout
from downhaul.tracing.capture import replacements
from downhaul.tracing.capture.scope import Scope, current_scope
from downhaul.tracing.sizes import describe, is_empty
from downhaul.tracing.storage import Array
from downhaul.tracing.tensor import Tensor

count_as_library(torch)

type Args = tuple[Any, ...]
type Kwargs = dict[str, Any]
# Is given an op that cannot be compiled and its arguments, and gives its results.
type Unsupported = Callable[[OpOverload, Args, Kwargs], Any]

# The fake op cannot tell the types of its results.
_UNKNOWN_RESULTS = (
    fake_tensor.DataDependentOutputException,
    fake_tensor.DynamicOutputShapeException,
    fake_tensor.UnsupportedOperatorException,
)


class _Mode(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_dispatch__(
        self, op: OpOverload, types: Any, args: Args = (), kwargs: Kwargs | None = None
    ) -> Any:
        if self._recorder.is_paused or op in special_ops.QUERIES:
            return op(*args, **(kwargs or {}))
        return _native.run_unredirected(partial(self._recorder.record, op, args, kwargs or {}))


class _GradModeOfCall(TorchFunctionMode):  # type: ignore[misc]
    """A custom op's autograd kernel turns gradients off before `_Mode` sees the op. Its
    decomposition would then have none."""

    is_enabled = False

    def __torch_function__(
        self, function: Any, types: Any, args: Args = (), kwargs: Kwargs | None = None
    ) -> Any:
        is_op = isinstance(function, OpOverload | OpOverloadPacket)
        self.is_enabled = is_op and torch.is_grad_enabled()
        try:
            return function(*args, **(kwargs or {}))
        finally:
            self.is_enabled = False


class Recorder(Fakes):
    """`decompositions` are the user's, in torch ops, and come before ours."""

    def __init__(
        self,
        scope: Scope,
        adopt: Callable[[torch.Tensor], torch.Tensor],
        decompositions: Mapping[Any, Callable[..., Any]],
        unsupported: Unsupported | None,
    ) -> None:
        super().__init__(scope, adopt)
        self._decompositions = decompositions
        self._unsupported = unsupported
        self._mode = _Mode(self)
        self._grad_mode = _GradModeOfCall()
        self._eager_checks = EagerChecks(self)
        # Of the derivatives that flow into the op that the user has called.
        self.sources = 0

    @contextmanager
    def recording(self) -> Iterator[None]:
        # It logs each exception that it is about to raise.
        logger = logging.getLogger(fake_tensor.__name__)
        was_disabled, logger.disabled = logger.disabled, True
        try:
            watching = self._grad_mode if replacements.of_ops else nullcontext()
            with self.fake_mode, self._mode, watching, self.exits:
                yield
        finally:
            logger.disabled = was_disabled
            self.unbind()

    def nested(self) -> AbstractContextManager[Any]:
        """Records the ops that are called while another is being recorded."""
        return self._mode

    def record(self, op: OpOverload, args: Args, kwargs: Kwargs) -> Any:
        if op in special_ops.LITERALS:
            return special_ops.literal(self, op, *args)
        args = tuple(map(self._owned, args))
        kwargs = {name: self._owned(value) for name, value in kwargs.items()}
        if self.is_in_op:
            return self._dispatch(op, args, kwargs)
        self._eager_checks.check(op, args, kwargs)
        is_wanted = self._grad_mode.is_enabled and op in replacements.of_ops
        with torch.enable_grad() if is_wanted else nullcontext():
            self.sources = reduce(or_, map(self.enter, tensors_in((*args, *kwargs.values()))), 0)
        self.is_in_op = True
        try:
            return self._dispatch(op, args, kwargs)
        except UnsupportedError:
            if self._unsupported is None:
                raise
            return self._unsupported(op, args, kwargs)
        finally:
            self.is_in_op = False
            self.symbols.take_guards()

    def run_fake(self, op: OpOverload, args: Args, kwargs: Kwargs) -> Any:
        """Checks the arguments, and gives results that stand for nothing yet."""
        try:
            returned = fake_ops.run(op, args, kwargs)
        except _UNKNOWN_RESULTS:
            raise
        except Exception as error:
            locate(error)
            raise
        self.symbols.take_guards()
        return returned

    def overwrite(self, tensor: torch.Tensor, contents: Tensor) -> None:
        """As an in-place op does."""
        self.binding(tensor).write(tensor, contents, self.sources)

    def _owned(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return self.own(value)
        return list(map(self._owned, value)) if type(value) in (list, tuple) else value

    def _dispatch(self, op: OpOverload, args: Args, kwargs: Kwargs) -> Any:
        own = self._decompositions.get(op) or self._decompositions.get(op.overloadpacket)
        if own and (result := self._compose(op, own, args, kwargs)) is not NotImplemented:
            return result
        if op in replacements.of_ops:
            with replacements.of_ops.borrowed(op) as registered:
                result = self._compose(op, registered, args, kwargs, is_checked=True)
            if result is not NotImplemented:
                return result
        if op in views.VIEWS:
            return self.take_view(op, op, args, kwargs)
        if special := special_ops.lookup(op):
            return special(self, op, args, kwargs)
        returned = NotImplemented
        if op in DECOMPOSITIONS:
            returned = self._decompose(op, args, kwargs)
        if returned is NotImplemented and op in COMPOSITES:
            returned = self._compose(op, COMPOSITES[op], args, kwargs)
        if returned is NotImplemented and schemas.is_composite(op):
            with self._mode:
                returned = op.decompose(*args, **kwargs)
        if returned is NotImplemented and schemas.written(op):
            returned = self._write_results(op, args, kwargs)
        if returned is NotImplemented and hasattr(op, "impl_aten"):
            returned = self._compose(op, op.impl_aten, args, kwargs)
        if returned is NotImplemented:
            detail = " with these arguments" if op in DECOMPOSITIONS or op in COMPOSITES else ""
            raise UnsupportedError(f"{op} is not supported{detail}")
        return returned

    def take_view(self, op: OpOverload, like: OpOverload, args: Args, kwargs: Kwargs) -> Any:
        """Runs `op`, whose results are those of the view op `like`."""
        source, offset = self.binding(args[0]), args[0].storage_offset()
        returned = self.run_fake(op, args, kwargs)
        given = schemas.by_name(op, args, kwargs)
        if given.get("storage_offset") is not None:
            self.guard_offset(args[0])
        _, *others = given.values()
        call = views.Viewing(self.symbols, returned, offset)
        arrays = views.VIEWS[like](call, source.array, *others)
        for tensor, array in zip(_listed(returned), _listed(arrays), strict=True):
            self.bind_view(tensor, source, array, op is like and views.is_detached(op))
        return returned

    def _decompose(self, op: OpOverload, args: Args, kwargs: Kwargs) -> Any:
        decomposition, given = DECOMPOSITIONS[op], schemas.by_name(op, args, kwargs)
        positional, named, lacked = schemas.passed(op, decomposition)
        for each in lacked:
            if (value := given[each.name]) is not None and (
                isinstance(value, torch.Tensor) or value != each.default
            ):
                raise UnsupportedError(f"{op}: the argument `{each.name}` is not supported")
        try:
            returned = self.run_fake(op, args, kwargs)
        except _UNKNOWN_RESULTS:
            returned = NotImplemented
        written = [given[name] for name in schemas.written(op)]
        call = Op(self, op, given, written or (() if returned is NotImplemented else returned))
        results = decomposition(
            call,
            *(self._converted(each.kind, given[each.name]) for each in positional),
            **{each.name: self._converted(each.kind, given[each.name]) for each in named},
        )
        if results is NotImplemented:
            return results
        if returned is NotImplemented:
            return self._fakes_for(results, args)
        contents = _flattened(results)
        if written:
            for tensor, each in zip(tensors_in(written), contents, strict=True):
                self.overwrite(tensor, each)
            return returned
        if not isinstance(returned, torch.Tensor | list | tuple | None):
            return special_ops.to_number(self, results)
        for index, tensor in enumerate(_flattened(returned)):
            if isinstance(tensor, torch.Tensor):
                self.fill(tensor, contents[index] if index < len(contents) else None, self.sources)
        return returned

    def _fakes_for(self, results: Any, args: Args) -> Any:
        if isinstance(results, list | tuple):
            return type(results)(self._fakes_for(each, args) for each in results)
        shape = self.sizes_to_torch(results.shape)
        strides = self.sizes_to_torch(layout.dense_strides(results.shape))
        device = next((each.device for each in tensors_in(args)), self.device)
        tensor = self.new(shape, strides, to_torch(results.dtype), device)
        self.bind(tensor, Array.holding(results), self.sources)
        return tensor

    def _converted(self, kind: str, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return self.read(value)
        if isinstance(value, list | tuple):
            return [self._converted(kind, each) for each in value]
        if type(value) is torch.SymInt and kind in ("SymInt", "int"):
            return self.symbols.size_of(value)
        if type(value) in SYMBOLIC:
            return self.symbols.scalar_of(value)
        return from_torch(value) if type(value) is torch.dtype else value

    def _compose(
        self,
        op: OpOverload,
        function: Callable[..., Any],
        args: Args,
        kwargs: Kwargs,
        is_checked: bool = False,
    ) -> Any:
        """Records other ops in its place. The results still get the op's own strides."""
        keeps_results = op._schema.is_mutable or op.is_view or schemas.is_composite(op)
        try:
            returned = NotImplemented if keeps_results else self.run_fake(op, args, kwargs)
        except _UNKNOWN_RESULTS:
            returned = NotImplemented
        with self._mode:
            results = function(*args, **kwargs)
        if results is NotImplemented or not isinstance(returned, torch.Tensor | list | tuple):
            return results
        if is_checked:
            _check_results(op, _flattened(returned), _flattened(results))
        for tensor, result in zip(_flattened(returned), _flattened(results), strict=True):
            if isinstance(tensor, torch.Tensor):
                is_given = result is not None and not is_empty(self.array_of(result).shape)
                self.fill(tensor, self.read(result) if is_given else None, self.sources)
        return returned

    def _write_results(self, op: OpOverload, args: Args, kwargs: Kwargs) -> Any:
        """An in-place or `out=` variant."""
        if (functional := schemas.functional(op)) is None:
            return NotImplemented
        given = schemas.by_name(op, args, kwargs)
        targets = tensors_in([given.pop(name) for name in schemas.written(op)])
        is_out = schemas.written(op)[0] in kwargs
        values = [*given.values()] if is_out else [args[0], *given.values()]
        names = [each.name for each in schemas.arguments(functional)]
        options = dict(zip(names, values, strict=False))
        is_real = not any(each.is_complex() for each in tensors_in(values))
        if is_real and "dtype" in names and options.get("dtype") is None:
            options["dtype"] = targets[0].dtype
        leading = [each.name for each in schemas.arguments(functional) if not each.is_keyword]
        operands = tuple(options.pop(name) for name in leading if name in options)
        results = tensors_in([self._dispatch(functional, operands, options)])
        if not is_out or torch.Tag.pointwise in functional.tags:
            _check_casts(results, targets)
        contents = [self.read(each) for each in results]
        shapes = [each.shape for each in targets]
        returned = self.run_fake(op, args, kwargs)
        for tensor, shape, each in zip(targets, shapes, contents, strict=True):
            if tensor.shape == shape:
                self.overwrite(tensor, each)
            else:
                special_ops.check_replaceable(self, op, tensor)
                self.fill(tensor, each, self.sources)
        return returned


def current() -> Recorder:
    """That of the PyTorch code which this thread is tracing."""
    recorder: Recorder = vars(current_scope().front_end)["recorder"]
    return recorder


def tensors_in(values: Sequence[Any]) -> list[torch.Tensor]:
    return [each for each in _flattened(values) if isinstance(each, torch.Tensor)]


def _check_casts(results: list[torch.Tensor], targets: list[torch.Tensor]) -> None:
    """Eager does, but not all fakes do."""
    for result, target in zip(results, targets, strict=True):
        if not torch.can_cast(result.dtype, target.dtype):
            cause = f"result type {result.dtype} can't be cast to the output type {target.dtype}"
            raise locate(RuntimeError(cause))


def _check_results(op: OpOverload, wanted: list[Any], given: list[Any]) -> None:
    def fits(a: Any, b: Any) -> bool:
        if not isinstance(a, torch.Tensor):
            return True
        if not isinstance(b, torch.Tensor) or a.ndim != b.ndim:
            return False
        sizes = zip(a.shape, b.shape, strict=True)
        return all(x == y for x, y in sizes if type(x) is type(y) is int)

    def shown(values: list[Any]) -> str:
        return ", ".join(
            describe(from_torch(x.dtype), x.shape) if isinstance(x, torch.Tensor) else repr(x)
            for x in values
        )

    if len(wanted) != len(given) or not all(map(fits, wanted, given)):
        problem = f"gives ({shown(given)}), where the op gives ({shown(wanted)})"
        raise locate(TypeError(f"the decomposition of {op} {problem}"))


def _listed(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


def _flattened(value: Any) -> list[Any]:
    if not isinstance(value, list | tuple):
        return [value]
    return [leaf for each in value for leaf in _flattened(each)]
