"""Finds the function that MODULE:NAME names, and makes its arguments of the command line's."""

import importlib
import importlib.util
import inspect
import os
import sys
import traceback
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

import downhaul as dh
from downhaul.cli.outputs import check_output
from downhaul.cli.progress import step
from downhaul.cli.reporting import Failure, UsageError, blaming, suggestion
from downhaul.cli.values import Values, read_values
from downhaul.export.drafts import module_of
from downhaul.locating import is_user_file, locate
from downhaul.tracing.sizes import is_bfloat16


class Source(NamedTuple):
    function: Any
    name: str
    values: Values
    takes_tensors: bool

    @contextmanager
    def calling(
        self, what: str, prepare: Callable[[Any], Any] = lambda value: value
    ) -> Iterator[tuple[tuple[Any, ...], dict[str, Any]]]:
        """Gives the arguments to a block that traces the function."""

        def example(value: Any) -> Any:
            return _example(prepare(value), self.takes_tensors)

        with running(f"cannot {what} {self.name}"):
            args = tuple(map(example, self.values.positional))
            kwargs = {key: example(value) for key, value in self.values.named.items()}
            try:
                yield args, kwargs
            except Exception as error:
                if not self.takes_tensors and "torch" in sys.modules:
                    error.add_note("It was given NumPy arrays. If it takes tensors, add --tensors.")
                raise


def open_source(options: Namespace, text: str) -> Source:
    place, colon, name = text.rpartition(":")
    if not (place and colon and name):
        raise UsageError(f"{text!r} must be MODULE:NAME, such as model.py:net")
    values = read_values(options.arguments)
    if options.output is not None:
        check_output(options, values.files)

    with step(f"Importing {place}", options.quiet):
        module = _import(place)
    if options.output is not None:
        check_output(options, [getattr(module, "__file__", None) or ""])
    function = _find(module, place, name)
    if options.factory or isinstance(function, type):
        with step(f"Calling {name}", options.quiet), running(f"{name}()"):
            function = function()
        name += "()"
    if not callable(function):
        raise UsageError(f"{name} is a {type(function).__name__}, which cannot be called")
    _check_call(function, name, values.positional, values.named)
    return Source(function, name, values, options.tensors or module_of(function) is not None)


@contextmanager
def running(what: str) -> Iterator[None]:
    """The user's code, whose exceptions are to name its line."""
    with blaming(what):
        try:
            yield
        except SystemExit as stop:
            raise Failure(
                f"{what}: it exits with {stop.code!r}; put a script's own work under "
                "`if __name__ == '__main__':`"
            ) from stop
        except Exception as error:
            frames = traceback.walk_tb(error.__traceback__)
            if any(is_user_file(frame.f_code.co_filename) for frame, _ in frames):
                locate(error)
            raise


def _import(place: str) -> ModuleType:
    """Searches where `python FILE` or `python -m MODULE` would."""
    if place.endswith(".py") or os.sep in place:
        path = Path(place).resolve()
        # This names the cause if there is no such file.
        open(place, "rb").close()
        sys.path.insert(0, str(path.parent))
        # A file such as random.py must not take the place of a module that is in use.
        name = path.stem if path.stem not in sys.modules else f"{path.stem}_exported"
        spec = importlib.util.spec_from_loader(name, SourceFileLoader(name, str(path)))
        assert spec is not None and spec.loader is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        with running(f"cannot import {place}"):
            spec.loader.exec_module(module)
        return module
    sys.path.insert(0, os.getcwd())
    with running(f"cannot import {place}"):
        return importlib.import_module(place)


def _find(module: ModuleType, place: str, path: str) -> Any:
    found: Any = module
    for name in path.split("."):
        with running(f"cannot read {path}"):
            if not hasattr(found, name):
                raise UsageError(f"{place} has no {path!r}{suggestion(name, dir(found))}")
            found = getattr(found, name)
    return found


def _check_call(function: Any, name: str, args: list[Any], kwargs: dict[str, Any]) -> None:
    is_module = module_of(function) is function
    try:
        signature = inspect.signature(function.forward if is_module else function)
    except ValueError:  # some functions written in C have none
        return
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        hint = "" if signature.parameters else "; if it makes the model, add --factory"
        raise UsageError(f"the examples do not fit {name}: {error}{hint}") from None


def _example(value: Any, as_tensor: bool) -> Any:
    if not as_tensor or not isinstance(value, np.ndarray | dh.ArraySpec):
        return value
    import torch

    if isinstance(value, dh.ArraySpec):
        value = np.zeros(value.shape, value.dtype)
    if is_bfloat16(value.dtype):
        return torch.from_numpy(value.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(value)
