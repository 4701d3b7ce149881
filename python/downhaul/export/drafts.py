"""Gathers the functions and weights of a program, over any number of traces."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from types import MethodType
from typing import Any

from downhaul._mlir import ir
from downhaul.errors import UnsupportedError
from downhaul.export import boundaries, exchange, modules, naming
from downhaul.export.description import Function
from downhaul.export.naming import Weights
from downhaul.export.program import Program, assemble
from downhaul.export.recording import Recorder, Subject
from downhaul.runtime import compiler
from downhaul.tracing.capture.scope import current_scope
from downhaul.tracing.capture.size_policy import SizePolicy
from downhaul.tracing.capture.tracer import Call
from downhaul.tracing.capture.wrappers import Fixture
from downhaul.tracing.trace import is_tracing

# Is given what stands for the function in a trace, and whether that is one of PyTorch code.
type Subjects = Callable[[Callable[..., Any], bool], Iterable[Subject]]


class Draft:
    """`owner` is the function or module whose weights these are."""

    def __init__(self, owner: Any, weights: Weights, preserved: Mapping[str, Any]) -> None:
        if is_tracing():
            raise UnsupportedError("a program cannot be made inside a compiled function")
        self.functions: dict[str, Function] = {}
        self.modules: list[ir.Module] = []
        self.weights = weights
        self._preserved = preserved
        if (module := module_of(owner)) is not None:
            for listing in (module.named_parameters, module.named_buffers):
                for name, tensor in listing(remove_duplicate=False):
                    array = exchange.as_array(tensor, name)
                    assert array is not None
                    weights.add(name, array, listing == module.named_buffers)
        # These stay even if no function uses them.
        self._listed = set(weights.arrays)

    def record(self, f: Any, subjects: Subjects, has_tensors: bool) -> list[Function]:
        """Traces some calls of `f`. If that fails, nothing has changed."""
        torch = sys.modules.get("torch")
        # To reach a tensor makes the trace one of PyTorch code.
        marker = torch.empty(0) if torch and (has_tensors or module_of(f) is not None) else None
        taken = set(modules.symbols_of([*self.functions.values()]))
        attempts: list[tuple[Recorder, list[Function]]] = []

        def run() -> None:
            scope = current_scope()
            scope.capture(scope.guards.constant(marker, "a tensor"))
            recorder = Recorder(self.weights.copy(), taken)
            self._intercept(recorder)
            traced = scope.capture(scope.guards.constant(f, getattr(f, "__name__", "self")))
            # A preserved module may be the subject itself.
            call = traced if id(f) in scope.intercepted else partial(scope.call, traced)
            recorded = map(recorder.record, subjects(call, recorder.library.is_torch))
            attempts.append((recorder, [each.function for each in recorded]))

        with _torch_settings() if torch else nullcontext():
            compiler.trace(Call(_Job(compiler.name_of(f), run), (), {}, SizePolicy(False)))
        recorder, functions = attempts[-1]
        reached = modules.reachable(recorder.functions, [each.symbol for each in functions])
        self.functions |= {each.symbol: each for each in reached}
        self.modules.append(modules.extracted([recorder.module], reached))
        self.weights = recorder.weights
        return functions

    def program(self, entries: Sequence[str], alternatives: Sequence[str]) -> Program:
        functions = modules.reachable(self.functions, [*entries, *alternatives])
        inputs = [each for function in functions for each in function.inputs]
        kept = self._listed.union(each.weight for each in inputs if each.weight)
        weights = {name: array for name, array in self.weights.arrays.items() if name in kept}
        weights = naming.with_own_copies(weights, modules.written_weights(functions))
        return assemble(
            self.modules, functions, entries, alternatives, weights, self.weights.buffers
        )

    def _intercept(self, recorder: Recorder) -> None:
        intercepted = recorder.scope.intercepted
        for path, module in self._preserved.items():
            call = intercepted.get(id(module), module)
            intercepted[id(module)] = partial(boundaries.cross, recorder, path, module, call)


class _Job(Fixture):
    """What the tracer runs. The functions that it records go to a module of their own."""

    def __init__(self, name: str, run: Callable[[], None]) -> None:
        self.__qualname__ = name
        self._run = run

    def __call__(self) -> None:
        self._run()


def module_of(f: Any) -> Any:
    """The `nn.Module` that it is, or is a method of."""
    owner = f.__self__ if type(f) is MethodType else f
    is_module = "torch._C" in sys.modules and isinstance(owner, sys.modules["torch"].nn.Module)
    return owner if is_module else None


@contextmanager
def _torch_settings() -> Iterator[None]:
    """No history, and none of the libraries whose choice would constrain a convolution's sizes."""
    torch = sys.modules["torch"]
    without_mkldnn = torch.backends.mkldnn.flags(enabled=False, allow_tf32=None)
    with torch.no_grad(), without_mkldnn, torch.backends.nnpack.flags(enabled=False):
        yield
