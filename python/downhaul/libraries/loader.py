"""Calls a library that Downhaul has saved. This file needs only NumPy, so it can be copied out.

function = load("model.so")
result = function(x, 0.5)
"""

from __future__ import annotations

import ast
import builtins
import collections
import contextlib
import copy
import ctypes
import json
import operator
import os
import struct
import sys
import tempfile
import threading
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

__all__ = ["DeviceArray", "DeviceError", "FormatError", "Library", "PreparedCall", "load"]

ABI_VERSION = 1
SIGNATURE_SECTION = ".downhaul.signature"
# By their codes in the C header.
DTYPES = (
    *("", "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
)
_READ_ONLY, _ON_DEVICE = 1, 2
# The interface's name for stream 0.
_LEGACY_STREAM = 1
_PYTHON_TYPES = {"bool": bool, "int64": int, "float64": float, "complex128": complex}


class DeviceError(RuntimeError):
    """This machine's CPU or GPU cannot run the library, or has failed."""


class FormatError(ValueError):
    """The file is not a library that this loader can read."""


class _Array(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("dtype", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("sizes", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("flags", ctypes.c_uint64),
        ("owner", ctypes.c_void_p),
    )


class _Queue(ctypes.Structure):
    _fields_ = (("device", ctypes.c_int32), ("stream", ctypes.c_void_p))


class Missing:
    """What lies at a path that the arguments do not have."""


def load(path: str | os.PathLike[str]) -> Library:
    """Loads a library for good. Like any native code, it must come from a source that you trust."""
    signature = _read_signature(path)
    # The system knows libraries by their paths, and would miss that a file has been saved anew.
    with tempfile.TemporaryDirectory() as folder:
        link = os.path.join(folder, "library")
        os.symlink(os.path.realpath(path), link)
        return Library(ctypes.CDLL(link), signature)


class Library:
    """It is called like the function that was traced."""

    def __init__(self, native: ctypes.CDLL, signature: dict[str, Any]) -> None:
        def function(name: str, result: Any, *parameters: Any) -> Any:
            found = native[f"{signature['prefix']}_{name}"]
            found.restype, found.argtypes = result, parameters
            return found

        pointer, count = ctypes.c_void_p, ctypes.c_int32
        self.signature = signature
        self._call = function("call", count, pointer, count, pointer, count, pointer)
        self._release = function("release", None, pointer)
        self._last_error = function("last_error", ctypes.c_char_p)
        self._threads = function("threads", count, count)
        self._queue = _Queue()
        self._random_state = np.zeros(2, np.int64)
        draws = any(each["role"] == "random state" for each in signature["arguments"])
        # Two threads must not draw the same numbers.
        self._turn = _lock_that_forks_wait_for() if draws else contextlib.nullcontext()
        self._arguments = [(each, _parse_path(each["path"])) for each in signature["arguments"]]
        self._tests = [
            (each, [*map(_parse_path, each["paths"])]) for each in signature["python"]["tests"]
        ]
        self._build = _builder(signature["python"]["returns"])
        self.seed()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return PreparedCall(self, args, kwargs)()

    def __repr__(self) -> str:
        return f"<Library of {self.signature['function']}>"

    def prepare(self, /, *args: Any, **kwargs: Any) -> PreparedCall:
        """A call whose arguments are converted once, to be made many times."""
        return PreparedCall(self, args, kwargs)

    def on(self, device: int = 0, stream: int = 0) -> Library:
        """The same library on another GPU or `CUstream`. 0 is the legacy default stream."""
        other = copy.copy(self)
        other._queue = _Queue(_in_range("device", device, 0, 2**31 - 1), operator.index(stream))
        return other

    def seed(self, seed: Any = None) -> None:
        """Does for this library's draws what `dh.random.seed` does."""
        state = np.random.SeedSequence(seed).generate_state(1, np.uint64)
        with self._turn:
            self._random_state[:] = state.view(np.int64)[0], 0

    def set_num_threads(self, count: int) -> None:
        self._threads(_in_range("the number of threads", count, 1, 1024))

    def _check(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """Gives the arguments in the order that paths count them in."""
        count, keywords = (self.signature["python"][key] for key in ("positional", "keywords"))
        if len(args) != count or kwargs.keys() != set(keywords):
            raise TypeError(
                f"{self.signature['function']} was traced with {count} positional arguments and "
                f"the keywords {keywords}"
            )
        given = (*args, *(kwargs[name] for name in keywords))
        for test, paths in self._tests:
            found = _TESTS[test["test"]](*(_follow(given, path) for path in paths))
            if found != test["expected"]:
                raise (TypeError if test["test"] == "type" else ValueError)(
                    f"{test['name']}: the library was compiled for the {test['test']} "
                    f"{test['expected']}, not {found}"
                )
        return given

    def _failure(self) -> Exception:
        name, _, message = self._last_error().decode(errors="replace").partition(": ")
        known = {"DeviceError": DeviceError, "LinAlgError": np.linalg.LinAlgError}
        error: Exception = known.get(name, getattr(builtins, name, RuntimeError))(message)
        return error


def _lock_that_forks_wait_for() -> threading.Lock:
    lock = threading.Lock()
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )
    return lock


_TESTS: dict[str, Callable[..., str]] = {
    "type": lambda value: type(value).__name__,
    "repr": repr,
    "len": lambda value: repr(len(value)),
    "members": lambda value: repr(tuple(value)),
    "truth": lambda value: repr(bool(value)),
    "is": lambda first, second: repr(first is second),
}


class PreparedCall:
    """It reads the contents of its arrays anew each time that it is called."""

    def __init__(self, library: Library, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._library = library
        self._given = library._check(args, kwargs)
        self._leaves = [
            _follow(self._given, path) if path else library._random_state
            for _, path in library._arguments
        ]
        described = [
            _describe(leaf, expected, library._queue)
            for leaf, (expected, _) in zip(self._leaves, library._arguments, strict=True)
        ]
        self._memory = [memory for _, memory in described]
        self._arguments = (_Array * len(described))(*(array for array, _ in described))
        self._result_type = _Array * len(library.signature["results"])

    def __call__(self) -> Any:
        owners = [_Result(self._library._release, result) for result in self._run()]
        values: list[Any] = []
        for owner, result in zip(owners, self._library.signature["results"], strict=True):
            if "is_argument" in result:
                values.append(self._leaves[result["is_argument"]])
            elif "is_result" in result:
                values.append(values[result["is_result"]])
            else:
                if "view_of_argument" in result:
                    owner.base = self._memory[result["view_of_argument"]]
                values.append(_convert(owner, result["role"], self._library._queue))
        return self._library._build(values, self._given)

    def discarding(self) -> None:
        """Makes the call and drops its results, with as little Python as may be."""
        for result in self._run():
            self._library._release(ctypes.addressof(result))

    def _run(self) -> Any:
        library, arguments, results = self._library, self._arguments, self._result_type()
        queue = ctypes.addressof(library._queue)
        with library._turn:
            if library._call(arguments, len(arguments), results, len(results), queue) != 0:
                raise library._failure()
        return results


class _Result:
    """Releases a result when the last array that shows it is gone."""

    __array_interface__: dict[str, Any]

    def __init__(self, release: Callable[[Any], None], array: _Array) -> None:
        self.array = array
        self.base: Any = None
        self._release = release
        self._address = ctypes.addressof(array)

    def __del__(self) -> None:
        self._release(self._address)


class DeviceArray:
    """A result in a GPU's memory, which any consumer of `__cuda_array_interface__` takes."""

    def __init__(self, owner: _Result, dtype: str, interface: dict[str, Any]) -> None:
        self._owner = owner
        self.dtype = dtype
        self.shape = interface["shape"]
        self.__cuda_array_interface__ = interface

    def __repr__(self) -> str:
        return f"<DeviceArray of {self.dtype}{list(self.shape)}>"


def _stored_dtype(name: str) -> np.dtype[Any]:
    return np.dtype("uint16" if name == "bfloat16" else name)


def _convert(owner: _Result, role: str, queue: _Queue) -> Any:
    result = owner.array
    name = DTYPES[result.dtype]
    dtype = _stored_dtype(name)
    interface: dict[str, Any] = {
        "version": 3,
        # NumPy takes no null pointer, even to nothing.
        "data": (result.data or dtype.itemsize, bool(result.flags & _READ_ONLY)),
        "typestr": dtype.str,
        "shape": tuple(result.sizes[: result.rank]),
        "strides": tuple(stride * dtype.itemsize for stride in result.strides[: result.rank]),
    }
    if result.flags & _ON_DEVICE:
        if 0 in interface["shape"]:
            interface["data"] = 0, False
        return DeviceArray(owner, name, {**interface, "stream": queue.stream or _LEGACY_STREAM})
    owner.__array_interface__ = interface
    array = np.asarray(owner)
    if name == "bfloat16" and (ml_dtypes := sys.modules.get("ml_dtypes")):
        array = array.view(ml_dtypes.bfloat16)
    return array if role == "array" else array[()] if role == "scalar" else array.item()


def _describe(value: Any, expected: dict[str, Any], queue: _Queue) -> tuple[_Array, Any]:
    """An argument as the library takes it, and what keeps its memory alive."""
    name, dtype = expected["name"], expected["dtype"]
    if _is_torch(value) and (value.is_neg() or value.is_conj()):
        raise ValueError(f"{name} has a sign change pending; use `.resolve_conj().resolve_neg()`")
    flags, interface = 0, getattr(value, "__cuda_array_interface__", None)
    if interface is None:
        value = _on_host(value, expected)
        interface = value.__array_interface__
    else:
        _check_queue(name, value, interface.get("stream"), queue)
        flags = _ON_DEVICE
    if interface.get("mask") is not None:
        raise TypeError(f"{name} has a mask")

    found = np.dtype(interface["typestr"])
    # No type string names bfloat16.
    is_bfloat16 = dtype == "bfloat16" and found.str in ("<u2", "|V2")
    if not is_bfloat16 and (dtype == "bfloat16" or found != dtype):
        raise TypeError(f"{name} must be of {dtype}, not {getattr(value, 'dtype', found)}")
    sizes, strides = interface["shape"], interface.get("strides")
    steps = None
    if strides is not None:
        if any(
            step % found.itemsize and size > 1 for size, step in zip(sizes, strides, strict=True)
        ):
            raise ValueError(f"{name} is unaligned in memory")
        steps = _words([step // found.itemsize for step in strides])
    address, is_read_only = interface["data"]
    flags |= _READ_ONLY if is_read_only else 0
    return _Array(address, DTYPES.index(dtype), len(sizes), _words(sizes), steps, flags), value


def _is_torch(value: Any) -> bool:
    """PyTorch's interfaces do not tell all about its tensors."""
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def _check_queue(name: str, value: Any, stream: int | None, queue: _Queue) -> None:
    device = value.__dlpack_device__()[1] if hasattr(value, "__dlpack_device__") else queue.device
    if _is_torch(value):
        stream = sys.modules["torch"].cuda.current_stream(device).cuda_stream
    stream = queue.stream if stream is None else stream
    if (device, stream or _LEGACY_STREAM) != (queue.device, queue.stream or _LEGACY_STREAM):
        raise ValueError(
            f"{name} belongs to stream {stream or 0} of device {device}; "
            f"call `library.on({device}, {stream or 0})`"
        )


def _on_host(value: Any, expected: dict[str, Any]) -> Any:
    name, role, dtype = expected["name"], expected["role"], expected["dtype"]
    if role == "number":
        # Each of Python's types has arithmetic of its own.
        if type(value) is not _PYTHON_TYPES[dtype]:
            kind = _PYTHON_TYPES[dtype].__name__
            raise TypeError(f"{name} must be a Python {kind}, not a {type(value).__name__}")
        return np.array(value, dtype)
    if role == "scalar" and isinstance(value, np.generic):
        return np.array(value)
    if type(value) in (np.ndarray, np.memmap):
        return value
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        array = np.from_dlpack(value)
        # Given a null pointer, NumPy allocates memory of its own.
        if array.flags.owndata and array.size:
            raise BufferError(f"{name} has no memory")
        return array
    raise TypeError(f"{name} must be a NumPy {role} of {dtype}, not a {type(value).__name__}")


def _words(numbers: Sequence[int]) -> Any:
    return (ctypes.c_int64 * len(numbers))(*numbers)


def _in_range(name: str, value: int, least: int, most: int) -> int:
    if not least <= operator.index(value) <= most:
        raise ValueError(f"{name} must be from {least} to {most}, not {value}")
    return operator.index(value)


def _parse_path(path: list[Any]) -> list[tuple[bool, Any]]:
    """Steps, each of which says whether it is to an item, and has a key or an attribute's name."""
    steps = [
        (way == "item", ast.literal_eval(key) if way == "item" else key) for way, key in path[1:]
    ]
    return [(True, path[0]), *steps] if path else []


def _follow(value: Any, path: list[tuple[bool, Any]]) -> Any:
    try:
        for is_item, key in path:
            if is_item and isinstance(value, dict) and key not in value:
                return Missing()
            value = value[key] if is_item else getattr(value, key)
    except (AttributeError, LookupError, TypeError):
        return Missing()
    return value


def _builder(node: dict[str, Any]) -> Callable[[list[Any], tuple[Any, ...]], Any]:
    """A function that makes the returned nest from the results and the arguments."""
    kind = node["kind"]
    if kind == "result":
        return lambda results, _: results[node["index"]]
    if kind == "argument":
        path = _parse_path(node["path"])
        return lambda _, given: _follow(given, path)
    if kind == "constant":
        return lambda _, __: ast.literal_eval(node["value"])

    make, parts = _maker(node), [*map(_builder, node["items"])]
    return lambda results, given: make([part(results, given) for part in parts])


def _maker(node: dict[str, Any]) -> Callable[[list[Any]], Any]:
    kind, keys = node["kind"], node.get("keys", [])
    if kind == "dict":
        keys = [*map(ast.literal_eval, keys)]
        return lambda items: dict(zip(keys, items, strict=True))
    if kind == "object":
        return lambda items: types.SimpleNamespace(**dict(zip(keys, items, strict=True)))
    if kind == "named tuple":
        module, name = node["class"]
        # Its own class, if this process has that already.
        made: Any = getattr(sys.modules.get(module), name, None)
        if getattr(made, "_fields", None) != tuple(keys):
            namedtuple: Any = collections.namedtuple
            made = namedtuple(name, keys, rename=True)
        return lambda items: tuple.__new__(made, items)
    return tuple if kind == "tuple" else list


def _read_signature(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Finds its section in the ELF file, so that no code of another library runs."""
    with open(path, "rb") as file:

        def read(offset: int, size: int) -> bytes:
            if offset + size > os.fstat(file.fileno()).st_size:
                raise ValueError("it is cut short")
            return os.pread(file.fileno(), size, offset)

        try:
            magic, table, count, names_index = struct.unpack("<6s34xQ12xHH", read(0, 64))
            if magic != b"\x7fELF\x02\x01":
                raise ValueError("it is no ELF file")
            sections = [*struct.iter_unpack("<I20xQQ24x", read(table, 64 * count))]
            names = read(*sections[names_index][1:])
            wanted = SIGNATURE_SECTION.encode() + b"\0"
            places = [place for name, *place in sections if names.startswith(wanted, name)]
            if not places:
                raise ValueError("it has no signature")
            signature: dict[str, Any] = json.loads(read(*places[0]).rstrip(b"\0"))
        except (ValueError, IndexError) as error:
            raise FormatError(f"{os.fspath(path)!r} is not a Downhaul library: {error}") from None
    if signature["abi"] != ABI_VERSION:
        raise FormatError(f"{os.fspath(path)!r} has ABI {signature['abi']}; use a newer loader")
    return signature
