"""What the words after a program or function stand for: arrays in files, literals and shapes."""

import ast
import os
import re
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO, Any

import numpy as np

from downhaul.cli.reporting import Failure, UsageError, blaming, suggestion
from downhaul.libraries.loader import DTYPES
from downhaul.numpy.specs import ArraySpec
from downhaul.tracing.builder import is_supported
from downhaul.tracing.sizes import DType

type NDArray = np.ndarray[Any, Any]

_SPEC = re.compile(r"(\w+)\[([^\[\]]*)\]")
# As `numpy.savez` names the arrays that it is given by position.
_UNNAMED = re.compile(r"arr_(\d{1,9})")
_LONGEST_LITERAL = 10_000


@dataclass
class Values:
    """Each is an array, an `ArraySpec` or a Python literal."""

    positional: list[Any] = field(default_factory=list)
    named: dict[str, Any] = field(default_factory=dict)
    files: list[str] = field(default_factory=list)

    def add(self, name: str | None, value: Any) -> None:
        if name is None:
            self.positional.append(value)
        elif name in self.named:
            raise UsageError(f"{name} is given twice")
        else:
            self.named[name] = value


def read_values(words: Sequence[str], names: Sequence[str] = ()) -> Values:
    """`names` are those to expect before a `=`, besides identifiers."""
    values = Values()
    for word in words:
        name, text = _split(word, names)
        suffix = os.path.splitext(text)[1].lower()
        if suffix == ".npy":
            with open(text, "rb") as file:
                values.add(name, _read_array(file, text))
        elif suffix == ".npz" and name is None:
            for member in _read_archive(text):
                values.add(*member)
        elif suffix == ".npz":
            raise UsageError(f"{text} names its own arrays, so it cannot follow {name}=")
        else:
            values.add(name, _parse(text))
            continue
        values.files.append(text)
    return values


def dtype_named(name: str) -> DType:
    if name not in DTYPES[1:]:
        hint = suggestion(name, DTYPES) or f"; use one of {', '.join(DTYPES[1:])}"
        raise UsageError(f"unknown dtype {name!r}{hint}")
    if name == "bfloat16":
        with blaming("bfloat16 needs the package ml_dtypes"):
            import ml_dtypes  # noqa: F401
    # This also makes bfloat16 known to the compiler.
    is_supported(dtype := np.dtype(name))
    return dtype


def _split(word: str, names: Sequence[str]) -> tuple[str | None, str]:
    for name in sorted(names, key=len, reverse=True):
        # A shell passes UTF-8 even where the locale says ASCII.
        for start in (f"{name}=", os.fsdecode(f"{name}=".encode(errors="backslashreplace"))):
            if word.startswith(start):
                return name, word.removeprefix(start)
    name, equals, text = word.partition("=")
    is_named = equals and re.match(r"[^\W\d]", name) and not os.path.exists(word)
    return (name, text) if is_named else (None, word)


def _parse(text: str) -> Any:
    if spec := _SPEC.fullmatch(text):
        sizes = spec[2].split(",") if spec[2].strip() else []
        if not all(size.strip().isdecimal() for size in sizes):
            raise UsageError(f"the sizes in {text} must be whole numbers, as in 'float32[8,16]'")
        try:
            return ArraySpec([*map(int, sizes)], dtype_named(spec[1]))
        except ValueError as error:
            raise UsageError(f"{text}: {error}") from None
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if re.fullmatch(r"[+-]?(inf|nan)", text, re.IGNORECASE | re.ASCII):
        return float(text)
    try:
        if len(text) <= _LONGEST_LITERAL:
            return ast.literal_eval(text)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        pass
    raise UsageError(
        f"{text[:100]!r} is not a .npy or .npz file, a shape such as 'float32[8,16]', or a Python "
        "literal such as 0.5 or '\"text\"'"
    )


def _read_archive(path: str) -> Iterator[tuple[str | None, NDArray]]:
    arrays = {}
    with open(path, "rb") as file, blaming(f"cannot read {path}"), zipfile.ZipFile(file) as archive:
        for info in archive.infolist():
            with archive.open(info) as member:
                name = info.filename.removesuffix(".npy")
                arrays[name] = _read_array(member, f"{info.filename} in {path}")
    unnamed = {int(found[1]): name for name in arrays if (found := _UNNAMED.fullmatch(name))}
    for index in sorted(unnamed):
        yield None, arrays.pop(unnamed[index])
    yield from arrays.items()


def _read_array(file: IO[bytes], name: str) -> NDArray:
    """Row-major and in this machine's byte order, so that no result depends on the file's."""
    with blaming(f"cannot read {name}"):
        array: NDArray = np.lib.format.read_array(file, allow_pickle=False)
    if array.dtype == np.dtype("V2"):
        # The format has no name for bfloat16, and NumPy writes it so.
        return np.asarray(array, order="C").view(dtype_named("bfloat16"))
    if array.dtype.name not in DTYPES:
        raise Failure(f"{name} is of {array.dtype}, and a program takes only numbers and bools")
    return np.asarray(array, np.dtype(array.dtype.name), order="C")
