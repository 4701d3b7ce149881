"""What `dh.export` and its programs need to know of PyTorch."""

import os
import sys
from functools import partial
from typing import Any

import torch

from downhaul import _native
from downhaul.export.description import Form
from downhaul.export.front_ends import Held, Library
from downhaul.torch.capture.leaves import TensorLeaves
from downhaul.torch.recording import dispatch
from downhaul.torch.values.data_numbers import DataNumber
from downhaul.torch.values.encoded import Encoded
from downhaul.torch.values.symbols import SYMBOLIC
from downhaul.tracing.capture.scope import Scope
from downhaul.tracing.sizes import Size
from downhaul.tracing.storage import Array
from downhaul.tracing.symbolic import depends_on_data
from downhaul.tracing.tensor import Tensor

_TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep
_TRUTH_TEST = torch.SymBool.__bool__.__code__
# Where PyTorch itself refuses a size of 1, for which a variance would be NaN.
_SIZE_CHECKS = ("_verify_batch_size", "_verify_spatial_size")
# How many frames PyTorch may put between a truth test and its answer.
_FRAMES_TO_TEST = 5


class TorchLibrary(Library):
    is_torch = True

    def __init__(self, scope: Scope) -> None:
        super().__init__(scope)
        self._recorder = dispatch.current()
        self._leaves = TensorLeaves(self._recorder)

    def is_leaf(self, value: Any) -> bool:
        kind = type(value)
        is_dense = issubclass(kind, torch.Tensor) and not issubclass(kind, Encoded)
        return is_dense or kind in SYMBOLIC

    def is_parameter(self, value: Any) -> bool:
        """Python's numbers are constants, since PyTorch's own code does best with those."""
        return self.is_leaf(value)

    def held(self, value: Any) -> Held | None:
        return _native.run_unredirected(partial(self._held, value))

    def made(self, held: Held) -> Any:
        return _native.run_unredirected(partial(self._made, held))

    def data_size(self, count: Tensor) -> Size:
        return self._recorder.data_size(count)

    def draw(self) -> None:
        self._recorder.use_random_state()

    def take_guards(self) -> None:
        _native.run_unredirected(self._recorder.symbols.take_guards)

    def allow_size_one(self) -> None:
        """PyTorch takes a symbolic size to be at least 2, which within its ops only chooses layouts
        and shortcuts. The user's own comparisons must be guarded all the same."""
        super().allow_size_one()
        symbols = self._recorder.symbols
        evaluate = symbols.environment.evaluate_sym_node

        def guarding(node: Any, *args: Any, **kwargs: Any) -> Any:
            if node.pytype is bool and _answer_shows():
                symbols.guard(node.expr)
            return evaluate(node, *args, **kwargs)

        symbols.environment.evaluate_sym_node = guarding

    def _held(self, value: Any) -> Held | None:
        if type(value) in SYMBOLIC:
            value = self._recorder.symbols.number_of(value)
            if type(value) is DataNumber or depends_on_data(value):
                return Held(Form.ITEM, Array.holding(value.as_tensor()))
        elif self.is_leaf(value):
            return Held(Form.ARRAY, self._leaves.array_of(value))
        return super().held(value)

    def _made(self, held: Held) -> Any:
        if held.form is Form.NUMBER:
            return self._recorder.to_torch(held.value)
        if held.form is Form.ITEM:
            return self._recorder.to_torch(DataNumber(held.value.read()))
        return self._leaves.of_array(held.value)


def _answer_shows() -> bool:
    frame = sys._getframe(1)
    for _ in range(_FRAMES_TO_TEST):
        if frame.f_back is None:
            break
        if frame.f_code is _TRUTH_TEST:
            asker = frame.f_back.f_code
            return asker.co_name in _SIZE_CHECKS or not asker.co_filename.startswith(_TORCH_FOLDER)
        frame = frame.f_back
    return False
