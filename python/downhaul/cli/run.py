"""`downhaul run`."""

import os
import zipfile
from argparse import Namespace
from typing import IO

import numpy as np

from downhaul.cli import programs
from downhaul.cli.outputs import check_output, writing
from downhaul.cli.progress import step
from downhaul.cli.reporting import UsageError, blaming
from downhaul.cli.values import NDArray
from downhaul.export.description import Function
from downhaul.runtime.wording import counted, printable
from downhaul.tracing.sizes import describe


def main(options: Namespace) -> None:
    suffix = None if options.output is None else os.path.splitext(options.output)[1].lower()
    if suffix not in (None, ".npy", ".npz"):
        raise UsageError(f"the output must be a .npy or .npz file, not {options.output!r}")
    program = programs.open_program(options)
    arguments, files = programs.read_call(program, options)
    if len(program._entries) == 1:
        _check_count(_output_names(program._entries[0]), suffix)
    if suffix:
        check_output(options, [options.program, *files])

    programs.configure(options)
    with step("Compiling and running", options.quiet), blaming("the call failed"):
        function, results = program._call(program._example(arguments))
    _check_count(names := _output_names(function), suffix)
    written = (x for leaf, x in zip(function.arguments, arguments, strict=True) if leaf.is_written)
    arrays = [np.asarray(each) for each in (*results, *written)]
    if not suffix:
        for name, array in zip(names, arrays, strict=True):
            print(f"{printable(name)}: {describe(array.dtype, array.shape)}\n{array}")
        return
    with step(f"Writing {options.output}", options.quiet), writing(options.output) as file:
        if suffix == ".npy":
            _write_array(file, arrays[0])
        else:
            _write_archive(file, names, arrays)


def _output_names(function: Function) -> list[str]:
    written = (leaf.name for leaf in function.arguments if leaf.is_written)
    return [*(result.leaf.name for result in function.results), *written]


def _check_count(names: list[str], suffix: str | None) -> None:
    if suffix == ".npy" and len(names) != 1:
        listed = f" ({', '.join(names)})" if names else ""
        raise UsageError(f"the program gives {counted(len(names), 'array')}{listed}; use a .npz")


def _write_array(file: IO[bytes], array: NDArray) -> None:
    """Row-major, which other readers than NumPy's may assume."""
    np.lib.format.write_array(file, np.asarray(array, order="C"), allow_pickle=False)


def _write_archive(file: IO[bytes], names: list[str], arrays: list[NDArray]) -> None:
    """`np.savez` takes names as keywords, and so not all of them."""
    taken: set[str] = set()
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in zip(map(printable, names), arrays, strict=True):
            while name in taken:
                name += "_"
            taken.add(name)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                _write_array(member, array)
