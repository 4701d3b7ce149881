"""Which code is the user's, to be rewritten, and which library code a trace may call."""

import argparse
import os
import sys
from functools import cache
from types import BuiltinFunctionType, FunctionType, MethodWrapperType, ModuleType, SimpleNamespace
from typing import Any

from downhaul._native import Treatment

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_ARRAY_PACKAGES = {"downhaul", "mlir", "numpy", "torch"}

# These parts of PyTorch keep state in Python objects or call the user's functions.
_TORCH_REWRITTEN = tuple(
    f"torch.{name}."
    for name in (
        *("nn.modules", "nn.utils", "optim", "distributions", "_functorch.functional_call"),
        *("amp.autocast_mode", "autograd.grad_mode", "utils._contextlib", "utils._pytree"),
    )
)

# These read the attributes of the user's objects, so they are traced like the user's code.
_REWRITTEN = {"copy", "dataclasses"}

# What these do shows nowhere in a result. It happens once, when the function is traced.
# In a test module, an `assert` calls `_pytest` for its message.
OUTPUT_MODULES = {"logging", "pprint", "pytest", "traceback", "warnings"}
_IGNORED = OUTPUT_MODULES | {"_frozen_importlib", "_pytest", "importlib", "linecache", "pdb", "bdb"}

# Their results depend on their arguments alone.
_PURE = {
    *("abc", "bisect", "builtins", "cmath", "collections", "contextlib", "copyreg", "decimal"),
    *("enum", "fractions", "functools", "heapq", "inspect", "itertools", "json", "math"),
    *("numbers", "operator", "re", "statistics", "string", "struct", "textwrap", "types"),
    "typing",
}

# Base classes that keep no state of their own.
_STATELESS = {"abc", "collections.abc", "contextlib", "typing", "numpy.lib.mixins"}
NAMESPACES = (object, SimpleNamespace, argparse.Namespace, *argparse.Namespace.__bases__)


def package_of(module: object) -> str:
    """The top-level package, under its public name: `_heapq` is `heapq`."""
    return str(module).partition(".")[0].removeprefix("_")


def is_library(module: object) -> bool:
    """Whether the module with this name runs as it is."""
    is_rewritten = f"{module}.".startswith(_TORCH_REWRITTEN)
    return not is_rewritten and _is_library_package(str(module).partition(".")[0])


@cache
def _is_library_package(package: str) -> bool:
    if package in _ARRAY_PACKAGES or package == "_pytest" or package.startswith("namedtuple_"):
        return True
    if package in _REWRITTEN or package not in sys.stdlib_module_names:
        return False
    # The user's own `code.py` or `profile.py` hides the standard one.
    file = getattr(sys.modules.get(package), "__file__", None)
    return file is None or file.startswith(_STANDARD_LIBRARY)


def treatment(namespace: dict[str, Any]) -> Treatment:
    """What the frame hook does with functions that have these globals."""
    module = namespace.get("__name__")
    if not is_library(module):
        return Treatment.REWRITE
    package = str(module).partition(".")[0]
    return Treatment.IGNORE if package in _IGNORED or package == "torch" else Treatment.RUN


def has_constant_attributes(module: ModuleType) -> bool:
    package = package_of(module.__name__)
    return is_library(module.__name__) and (package in _ARRAY_PACKAGES or package in _PURE)


def is_safe_to_call(module: str) -> bool:
    package = package_of(module)
    is_array_package = package in _ARRAY_PACKAGES and package != "torch"
    return package in _PURE or package in OUTPUT_MODULES or is_array_package


def is_user_function(function: object) -> bool:
    return type(function) is FunctionType and not is_library(function.__globals__.get("__name__"))


def is_user_class(kind: type) -> bool:
    return not _is_native(kind) and not is_library(kind.__module__)


def layout_base(kind: type) -> type:
    """The nearest base that keeps state where the tracer cannot see it, or else `object`."""
    for base in kind.__mro__:
        if not (is_user_class(base) or base.__module__ in _STATELESS or base in NAMESPACES):
            return base
    return object


def is_unbound(function: BuiltinFunctionType) -> bool:
    """pybind11 binds each of its functions to a record of its own."""
    owner = function.__self__
    is_record = type(owner).__module__ == "pybind11_builtins"
    return owner is None or is_record or isinstance(owner, ModuleType)


def module_of(function: Any) -> str:
    """The name of the module that implements a callable."""
    if type(function) is FunctionType:
        name = str(function.__globals__.get("__name__"))
        return "collections" if name.startswith("namedtuple_") else name
    if type(function) in (BuiltinFunctionType, MethodWrapperType):
        owner = function.__self__
        if is_unbound(function):
            return function.__module__ or "builtins"
        return layout_base(owner if isinstance(owner, type) else type(owner)).__module__
    if isinstance(function, type):
        return layout_base(function).__module__
    return layout_base(getattr(function, "__objclass__", type(function))).__module__


def _is_native(kind: type) -> bool:
    immutable = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE
    return (
        bool(kind.__flags__ & immutable) or type(vars(kind).get("__new__")) is BuiltinFunctionType
    )
