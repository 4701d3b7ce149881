"""Where the compiled code's inputs and a library's results are found at each call."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from downhaul.libraries.arithmetic import as_stored
from downhaul.libraries.captured import Captured
from downhaul.libraries.guards import Fixed, Guards, Value
from downhaul.libraries.parameters import Given
from downhaul.libraries.plan import Base, Form, Refusal, View, dtype_code
from downhaul.tracing.sizes import DType


class Views:
    def __init__(self, guards: Guards, captured: Captured) -> None:
        self._guards = guards
        self._captured = captured

    def of_number(self, value: Value, dtype: DType) -> View:
        stored = Fixed(as_stored(value.value)) if isinstance(value, Fixed) else value
        return View(Base.REGISTER, self._guards.number(stored).register, dtype_code(dtype))

    def of_array(self, value: Value, is_written: bool = False) -> View:
        """All of an argument, or of a captured array."""
        if isinstance(value, Given) and (parameter := value.parameter):
            parameter.is_written |= is_written and parameter.is_writeable
            return View(Base.PARAMETER, parameter.index, dtype_code(parameter.dtype))
        array: Any = value.value if isinstance(value, Fixed) else None
        place = self._captured.locate(array, is_written) if isinstance(array, np.ndarray) else None
        if place is None:
            raise Refusal(f"{value.name} is not an array in the host's memory that it has read")
        strides = [stride // array.itemsize for stride in array.strides]
        region = View(Base.REGION, place[0], dtype_code(array.dtype), is_read_only=True)
        return self.part(
            region, Fixed(place[1]), [*map(Fixed, array.shape)], [*map(Fixed, strides)]
        )

    def part(
        self, whole: View, offset: Value, sizes: Sequence[Value], strides: Sequence[Value]
    ) -> View:
        """A view that starts `offset` bytes after another does."""
        start = self._guards.number(offset).register
        if not isinstance(whole.offset, int):
            start = self._guards.registers.apply("add", "an offset", whole.offset, start)
        return whole._replace(
            form=Form.IN_REGISTERS,
            offset=start,
            sizes=[self._guards.number(size).register for size in sizes],
            strides=[self._guards.number(stride).register for stride in strides],
        )
