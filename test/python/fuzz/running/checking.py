"""Runs a script's calls eagerly and compiled."""

# ruff: noqa: I001 (the guarded allocator and the simulator must be loaded before Downhaul)
import inspect
import linecache
import re
import traceback
import warnings
from collections import Counter
from unittest import mock

import numpy as np
import torch

from fuzz.running import guard
from gpu import simulator
from gpu.assembler import assemble

import downhaul as dh
from downhaul import _native
from downhaul._mlir import ir
from downhaul.runtime import compiler
from fuzz.case import Settings
from fuzz.oracle.derivatives import check_tame
from fuzz.oracle.eager import eager_arguments, overseen
from fuzz.oracle.hooks import Undetermined, instrumented
from fuzz.running.comparing import Mismatch, are_close, compare, compare_derivatives
from fuzz.running.verdict import COMPARED, FAILED, RAISED, REFUSED, UNDETERMINED, Verdict

guard.adopt_device_allocator(_native.__file__)
_FILE = "<fuzzed>"
# The manual says that Downhaul accepts these.
_NEEDLESS_ERRORS = re.compile(
    "data type for einsum|an integer is required|must be of integral type|for ufunc reciprocal"
    "|a single integer, got '(True|False)'|'bool' object has no attribute 'ndim'"
)
# A carry keeps its shape, a batch's members have one, and `torch.func` refuses such writes too.
_LIMITS = re.compile(
    r"ShapeError: (dh\.|vmap: the size of axis|.* before a trip of this loop)"
    r"|RuntimeError: Output \d+ of \w+ is a view and is being modified inplace"
)


def check(script):
    names = {"__name__": "fuzzed"}
    linecache.cache[_FILE] = len(script), None, script.splitlines(keepends=True), _FILE
    exec(compile(script, _FILE, "exec"), names)
    settings = Settings(**names["SETTINGS"])
    begin = script.index("def program(")
    source = "\n" * script.count("\n", 0, begin) + script[begin : script.index("if __name__")]
    calls = _Calls(settings, names["program"], source)
    tally = Counter()
    with (
        warnings.catch_warnings(action="ignore"),
        np.errstate(all="ignore"),
        mock.patch.object(compiler, "compile_module", _compiler_for(settings)),
    ):
        guard.guard_ends(settings.guards_ends)
        dh.set_num_threads(settings.threads)
        try:
            for call in names["CALLS"]:
                verdict = calls.check(names["arguments"](*call))
                if verdict.state == FAILED and settings.dynamo:
                    control = _Calls(settings, names["program"], source, backend="eager")
                    if control.check(names["arguments"](*call)) == verdict:
                        return Verdict(UNDETERMINED, "Dynamo differs alike with no compiler")
                if verdict.state in (FAILED, REFUSED):
                    return verdict._replace(details=f"In the call {call}: {verdict.details}")
                tally.update([verdict.state])
                tally.update(verdict.tally)
        finally:
            simulator.recover()
            loaded = simulator.take_loaded()
            if settings.dynamo:
                torch.compiler.reset()
    try:
        for ptx in loaded:
            assemble(ptx, "--opt-level=0")
    except AssertionError as error:
        return Verdict(FAILED, "ptxas refuses it", str(error))
    best = next((Verdict(state) for state in (COMPARED, RAISED) if tally[state]), verdict)
    return best._replace(tally=tally)


def _compiler_for(settings):
    """`dh.jit` has no options for these."""
    compile_module = compiler.compile_module

    def compile_as_set(module, name, target, *rest, **options):
        if not settings.arena:
            module.attributes["dhk.separate_buffers"] = ir.UnitAttr.get(module.context)
        if settings.target != "cpu":
            target = target._replace(arch=settings.target)
        return compile_module(module, name, target, *rest, **options)

    return compile_as_set


def _is_needless(error):
    return isinstance(error, NotImplementedError) or bool(_NEEDLESS_ERRORS.search(str(error)))


class _Calls:
    def __init__(self, settings, program, source, backend="downhaul"):
        self.settings = settings
        self.code = instrumented(f"{source}\nresults = program(*given)")
        self.parameters = list(inspect.signature(program).parameters)
        self.returned = re.findall(r"\w+", source.rpartition("return")[2])
        if settings.dynamo:
            self.compiled = torch.compile(program, backend=backend, dynamic=settings.dynamic)
        else:
            target = "cuda" if settings.is_cuda else "cpu"
            self.compiled = dh.jit(program, dynamic=settings.dynamic, target=target)

    def check(self, arguments):
        overseer, namespace = overseen(self.settings)

        def run_eagerly(*given):
            overseer.execute(self.code, names := namespace | {"given": given})
            return names["results"]

        def observe_eager():
            given, blocks = guard.moved(arguments, guard.plain_bytes)
            return self._observe(run_eagerly, eager_arguments(self.settings, given), blocks)

        expected = None
        try:
            eager = observe_eager()
            for each in eager.values() if self.settings.derivatives else ():
                check_tame(torch.as_tensor(each, dtype=torch.float64))
        except Undetermined as why:
            return Verdict(UNDETERMINED, str(why))
        except Exception as error:
            if isinstance(error, MemoryError) or "can't allocate" in str(error):
                return Verdict(UNDETERMINED, "it is too large")
            if self.settings.derivatives:
                return Verdict(UNDETERMINED, "PyTorch cannot differentiate it", repr(error))
            expected = error

        try:
            ours = self._observe(self.compiled, *guard.moved(arguments, guard.guarded_bytes))
        except Exception as error:
            return self._judge_error(error, expected, overseer.lines_reached)
        if _is_needless(expected):
            return Verdict(UNDETERMINED, "only eager refuses a type")
        if expected:
            return Verdict(FAILED, "no error", f"eager raises {expected!r}")
        try:
            if self.settings.derivatives:
                return Verdict(COMPARED, tally=compare_derivatives(ours, eager))
            return Verdict(COMPARED, tally=compare(ours, eager, overseer))
        except Mismatch as mismatch:
            if self.settings.derivatives:
                overseer.rounds_otherwise = True
                if not are_close(observe_eager(), eager):
                    return Verdict(UNDETERMINED, "eager's own rounding grows as much")
            return Verdict(FAILED, *mismatch.args)

    def _observe(self, function, given, blocks):
        """All that a caller can see after a call, by name."""
        seen = {f"argument {name}": x for name, x in zip(self.parameters, given, strict=True)}
        seen |= {f"memory {at}": block for at, block in enumerate(blocks)}
        if self.settings.backward:
            return seen | self._with_gradients(function, given)
        results = function(*given)
        return seen | {f"result {name}": x for name, x in zip(self.returned, results, strict=True)}

    def _with_gradients(self, function, given):
        is_leaf = [isinstance(x, torch.Tensor) and x.is_floating_point() for x in given]
        given = [
            x.detach().requires_grad_() if leaf else x
            for x, leaf in zip(given, is_leaf, strict=True)
        ]
        results = function(*given)
        seen = {f"result {name}": x for name, x in zip(self.returned, results, strict=True)}
        weighted = [x.flatten() @ torch.arange(x.numel(), dtype=x.dtype).cos() for x in results]
        sum(weighted).backward()
        for name, x, leaf in zip(self.parameters, given, is_leaf, strict=True):
            if leaf:
                seen[f"gradient {name}"] = torch.zeros_like(x) if x.grad is None else x.grad
        return seen

    def _judge_error(self, error, expected, lines_reached):
        if isinstance(error, torch._dynamo.exc.BackendCompilerFailed):
            error = error.inner_exception
        summary = f"{type(error).__name__}: {str(error).partition('\n')[0]}"
        kind = re.sub(r"[-\d]+|`\w+`|\w+\[[^]]*\]", "_", summary)[:90]
        details = "".join(traceback.format_exception(error, limit=-6))
        is_limit = _LIMITS.match(summary)
        if is_limit or isinstance(error, dh.UnsupportedError | dh.TraceError | NotImplementedError):
            return Verdict(RAISED if expected else REFUSED, kind, details)
        if isinstance(error, torch._dynamo.exc.TorchRuntimeError) and not expected:
            return Verdict(UNDETERMINED, "Dynamo fails before it calls any backend", details)
        # Both sides of a branch are traced. An error of compiled code has no frame of the program.
        lines = [x.lineno for x in traceback.extract_tb(error.__traceback__) if x.filename == _FILE]
        if lines and lines[-1] not in lines_reached and "internal error" not in summary:
            return Verdict(RAISED if expected else REFUSED, "an error where eager does not get")
        if expected is None:
            return Verdict(FAILED, kind, details)
        if self._is_like(error, expected):
            return Verdict(RAISED)
        if _is_needless(expected) and "internal error" not in summary:
            return Verdict(UNDETERMINED, "only eager refuses a type")
        return Verdict(FAILED, "another error", f"eager raises {expected!r}, but\n{details}")

    def _is_like(self, error, expected):
        if "internal error" in str(error):
            return False
        if isinstance(error, IndexError) and "shape mismatch: value array" in str(expected):
            return "which has size 0" in str(error)  # a subscript with two mistakes
        # Tracing may meet a later error before the run meets a bad index or divisor.
        if self.settings.library == "torch" or isinstance(expected, IndexError | ZeroDivisionError):
            kinds = RuntimeError, IndexError, ValueError, TypeError, OverflowError
            return isinstance(error, (type(expected), *kinds))
        return isinstance(
            error, next(x for x in type(expected).__mro__ if x.__module__ == "builtins")
        )
