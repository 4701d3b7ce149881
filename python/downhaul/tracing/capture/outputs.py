"""Records how the call path builds what a function returns and stores, from the code's results."""

import operator
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any

from downhaul import _native
from downhaul._native import MISSING, StepKind
from downhaul.errors import UnsupportedError
from downhaul.tracing.capture import libraries
from downhaul.tracing.capture.attributes import class_of, slot_names
from downhaul.tracing.capture.calls import Routed
from downhaul.tracing.capture.front_end import Traced
from downhaul.tracing.capture.identities import Identity
from downhaul.tracing.capture.program import MAX_NESTING, Phase, Slots, Source, Step, too_deep
from downhaul.tracing.capture.scope import Scope
from downhaul.tracing.capture.wrappers import Escaped, Wrapper
from downhaul.tracing.layout import is_always_dense
from downhaul.tracing.messages import with_types
from downhaul.tracing.results import Notes, Placement, TracedModule
from downhaul.tracing.sizes import DType, Shape, is_static, same_shape
from downhaul.tracing.storage import Array
from downhaul.tracing.symbolic import SymbolicSize, depends_on_data, same


class Builder:
    """Records steps that build a nest of values, each object in it once."""

    def __init__(self, scope: Scope, steps: Phase, of_traced: Callable[[Traced], Source]) -> None:
        self._scope = scope
        self._steps = steps
        self._of_traced = of_traced
        self._built: dict[int, tuple[Source, Any]] = {}
        self._depth = 0

    def build(self, value: Any) -> Source:
        if source := self._scope.source_of(value):
            return source
        if id(value) in self._built:
            return self._built[id(value)][0]
        if self._depth >= MAX_NESTING:
            raise too_deep()
        self._depth += 1
        source = self._build_new(value)
        self._depth -= 1
        self._built[id(value)] = source, value
        return source

    def call(self, function: Callable[..., Any], operands: Iterable[Any]) -> Source:
        return self._steps.call(function, *[self.build(operand) for operand in operands])

    def _build_new(self, value: Any) -> Source:
        kind = type(value)
        if kind is SymbolicSize:
            return self.build(value.number())
        if traced := self._scope.front_end.traced(value):
            return self._of_traced(traced)
        if source := self._scope.front_end.build(self, value):
            return source
        if self._scope.is_constant(value) or _is_self_contained_function(value):
            return self._steps.constant(with_types(value))
        if kind is tuple:
            return self.call(_native.make_tuple, value)
        if kind is list:
            return self.call(_native.make_list, value)
        if kind is dict:
            return self.call(_native.make_dict, (part for item in value.items() for part in item))
        if kind in (set, frozenset):
            return self.call(kind, [tuple(value)])
        if kind is Identity:
            return self.build(value.number())
        if kind is Routed:
            return self.build(value.function)
        if issubclass(kind, Wrapper):
            return self.call(kind._of, value._parts)
        if kind is slice:
            return self.call(slice, [value.start, value.stop, value.step])
        if kind is MethodType:
            return self.call(MethodType, [value.__func__, value.__self__])
        if issubclass(kind, tuple) and hasattr(kind, "_make"):
            return self.call(tuple.__new__, [kind, tuple(value)])
        return self._build_object(value)

    def _build_object(self, value: Any) -> Source:
        """Makes it empty and then fills it, so that its attributes may lead back to it."""
        kind = type(value)
        base: Any = libraries.layout_base(kind)
        if base not in (object, dict, OrderedDict, defaultdict, list, deque):
            raise UnsupportedError(
                f"a {class_of(value).__name__} that is made inside a compiled function cannot be "
                "returned or stored outside it"
            )
        allocator = SimpleNamespace if issubclass(kind, SimpleNamespace) else base
        source = self.call(allocator.__new__, [kind])
        self._built[id(value)] = source, value
        if base is defaultdict:
            self.call(base.__init__, [value, value.default_factory, dict(value)])
        elif base is deque:
            self.call(base.__init__, [value, tuple(value), value.maxlen])
        elif base is not object:
            self.call(
                base.__init__, [value, tuple(base.items(value) if base is not list else value)]
            )
        if kind.__dictoffset__:
            variables = self._steps.load(Source(), StepKind.ATTRIBUTE, [source], "__dict__")
            self._steps.call(dict.update, variables, self.build(dict(vars(value))))
        for name in slot_names(kind):
            if (slot := getattr(value, name, MISSING)) is not MISSING:
                self.call(object.__setattr__, [value, name, slot])
        return source


def _is_self_contained_function(value: Any) -> bool:
    return type(value) is FunctionType and not (
        value.__closure__ or value.__defaults__ or value.__kwdefaults__ or vars(value)
    )


class Outputs:
    """The epilogue: first the arrays, then the returned nest and the stores."""

    def __init__(self, scope: Scope, returned: Any) -> None:
        self._scope = scope
        self._steps = Phase()
        self._array_steps = Phase()
        self._blocks: list[Source] = []
        # For each traced value, the source that the nest uses and the one that it turns out to be.
        self._pending: list[Source] = []
        self._made: list[Source] = []
        self.traced: list[Traced] = []
        self._is_storing = False
        builder = Builder(scope, self._steps, self._add_traced)
        self.returned = builder.build(returned)
        self._is_storing = True
        for function, *operands in scope.changes():
            builder.call(function, operands)

    def arrays(self) -> list[Array]:
        """What the compiled code is to give for the traced values."""
        inputs, arrays = self._scope.inputs, [each.array for each in self.traced]
        return inputs.on_device.fit(arrays, [*map(inputs.base_of, arrays)])

    def place(self, module: TracedModule) -> None:
        """Makes each array from the compiled code's inputs and results. May add guards."""
        blocks = self._blocks = [Source() for _ in module.blocks]
        steps = self._array_steps
        unclaimed = dict(enumerate(module.blocks))
        for traced, placement in zip(self.traced, module.results, strict=True):
            if placement.block is not None and _is_whole(placement, unclaimed.get(placement.block)):
                del unclaimed[placement.block]
                source = blocks[placement.block]
            else:
                source = self._view(steps, placement, blocks)
            for conversion in self._conversions(traced, placement):
                source = steps.call(conversion, source)
            self._made.append(source)

    def numbered(self, slots: Slots) -> tuple[Step, ...]:
        slots.fill(self._blocks)
        arrays = self._array_steps.numbered(slots)
        slots.update(zip(self._pending, map(slots.__getitem__, self._made), strict=True))
        return arrays + self._steps.numbered(slots)

    def notes(self) -> Notes:
        return Notes()

    def details(self, slots: Slots) -> Any:
        """What more the front end has to say of the call."""
        return None

    def _add_traced(self, traced: Traced) -> Source:
        if self._is_storing and traced.array.storage.initial.builder.depth:
            return self._steps.constant(Escaped())
        self.traced.append(traced)
        self._pending.append(Source())
        return self._pending[-1]

    def _conversions(self, traced: Traced, placement: Placement) -> Iterable[Callable[[Any], Any]]:
        inputs = self._scope.inputs
        base = None if placement.input is None else inputs.addresses[placement.input][0]
        if (holder := inputs.on_device.holder(base)) is None:
            return traced.conversions
        if traced.is_number:
            return _native.to_host, *traced.conversions
        return inputs.on_device.exports(holder)

    def _on_host(self, steps: Phase, block: Source) -> Source:
        is_on_host = self._scope.inputs.on_device.device is None
        return block if is_on_host else steps.call(_native.to_host, block)

    def _view(self, steps: Phase, placement: Placement, blocks: list[Source]) -> Source:
        if placement.block is not None:
            base, start = blocks[placement.block], 0
        else:
            assert placement.input is not None
            base, start = self._scope.inputs.addresses[placement.input]
        if depends_on_data(placement.offset, *placement.shape, *placement.strides):
            assert placement.offset_block is not None
            known = steps.constant((start, placement.writeable, placement.dtype))
            return steps.call(
                view_by, base, known, self._on_host(steps, blocks[placement.offset_block])
            )
        size = placement.dtype.itemsize
        strides = tuple(stride * size for stride in placement.strides)
        offset = start + placement.offset * size
        layout = offset, placement.shape, strides, placement.writeable, placement.dtype
        if not is_static((layout[0], *placement.shape, *strides)):
            described = Builder(self._scope, steps, self._add_traced).build(layout)
        else:
            described = steps.constant(layout)
        if placement.offset_block is None:
            return steps.call(_native.view, base, described)
        return steps.call(
            view_at, base, described, self._on_host(steps, blocks[placement.offset_block])
        )


def _is_whole(placement: Placement, block: tuple[Shape, DType] | None) -> bool:
    return (
        block is not None
        and block[1] == placement.dtype
        and same_shape(block[0], placement.shape)
        and placement.writeable
        and placement.offset_block is None
        and same(placement.offset, 0)
        and is_always_dense(placement.shape, placement.strides)
    )


def view_by(base: Any, known: tuple[int, bool, DType], layout: Any) -> Any:
    (start, writeable, dtype), (offset, *sizes) = known, layout.tolist()
    shape, strides = sizes[: len(sizes) // 2], sizes[len(sizes) // 2 :]
    in_bytes = tuple(stride * dtype.itemsize for stride in strides)
    return _native.view(
        base, (start + offset * dtype.itemsize, tuple(shape), in_bytes, writeable, dtype)
    )


def view_at(base: Any, layout: tuple[Any, ...], elements: Any) -> Any:
    offset = layout[0] + operator.index(elements) * layout[-1].itemsize
    return _native.view(base, (offset, *layout[1:]))
