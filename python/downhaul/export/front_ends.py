"""The traced arrays and numbers of the front end in use, as they enter and leave a function."""

from typing import Any, NamedTuple

import numpy as np

from downhaul.export.description import Form
from downhaul.numpy import counter_draws
from downhaul.numpy.array import Traced, TracedArray, TracedNumber, TracedScalar
from downhaul.numpy.operands import number_type, to_array, to_dtype
from downhaul.tracing import data_sizes, layout
from downhaul.tracing.capture.numbers import as_number, is_number
from downhaul.tracing.capture.scope import Scope, current_scope
from downhaul.tracing.layout import Order
from downhaul.tracing.number import RuntimeNumber
from downhaul.tracing.sizes import DType, Shape, Size, simplified_shape
from downhaul.tracing.storage import Array
from downhaul.tracing.symbolic import depends_on_data, same
from downhaul.tracing.tensor import Tensor
from downhaul.tracing.trace import current_trace


class Held(NamedTuple):
    """A leaf in the tracer's terms: an `Array`, or else the number of a `Form.NUMBER`."""

    form: Form
    value: Any

    @property
    def dtype(self) -> DType:
        is_number = self.form is Form.NUMBER
        return to_dtype(number_type(self.value) if is_number else self.value.dtype)

    @property
    def shape(self) -> Shape:
        shape: Shape = () if self.form is Form.NUMBER else self.value.shape
        return shape

    @property
    def order(self) -> Order:
        """Of its axes in memory. A broadcast counts as row-major."""
        strides = () if self.form is Form.NUMBER else simplified_shape(self.value.strides)
        if any(same(stride, 0) for stride in strides):
            return range(len(strides))
        return layout.memory_order(simplified_shape(self.shape), strides)

    @property
    def measure(self) -> Any:
        """What formulas see of it."""
        return self.value if self.form is Form.NUMBER else self.shape


class Library:
    """NumPy. `downhaul.torch.exporting` has PyTorch's."""

    is_torch = False

    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    def is_leaf(self, value: Any) -> bool:
        return issubclass(type(value), Traced | RuntimeNumber | np.ndarray)

    def is_parameter(self, value: Any) -> bool:
        """Whether an argument of this kind may differ from call to call."""
        return self.is_leaf(value) or is_variable_number(value)

    def held(self, value: Any) -> Held | None:
        if type(value) is TracedNumber:
            return Held(Form.ITEM, value._as_array())
        if depends_on_data(value):
            return Held(Form.ITEM, Array.holding(value.as_tensor()))
        if number_type(value):
            return Held(Form.NUMBER, value)
        if not issubclass(type(value), Traced | np.ndarray | np.generic):
            return None
        return Held(Form.ARRAY if isinstance(value, np.ndarray) else Form.SCALAR, to_array(value))

    def made(self, held: Held) -> Any:
        if held.form is Form.NUMBER:
            return held.value
        if held.form is Form.ARRAY:
            return TracedArray(held.value)
        return (TracedScalar if held.form is Form.SCALAR else TracedNumber)(held.value.read())

    def data_size(self, count: Tensor) -> Size:
        return data_sizes.data_size(TracedNumber(count))

    def draw(self) -> None:
        """Gives the trace its random state."""
        self._scope.inputs.add_random_state(counter_draws.STATE)

    def take_guards(self) -> None:
        """Guards what the library itself has assumed so far."""

    def allow_size_one(self) -> None:
        """Keeps the trace from assuming of symbolic sizes what would change no value."""
        current_trace().allows_size_one = True


def traced_value(number: Any) -> Any:
    """What a size or number is in the call that is being traced. Guards nothing."""
    number = number if depends_on_data(number) else as_number(number)
    return number.source.value if is_number(number) else number


def is_variable_number(value: Any) -> bool:
    """A bool is none, since it mostly chooses a branch."""
    return type(value) in (int, float, complex) or issubclass(type(value), np.number)


def current_library() -> Library:
    scope = current_scope()
    if scope.front_end.leaves is None:
        return Library(scope)
    from downhaul.torch.exporting import TorchLibrary

    return TorchLibrary(scope)
