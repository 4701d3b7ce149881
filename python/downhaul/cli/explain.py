"""`downhaul explain`."""

import dataclasses
import json
import os
from argparse import Namespace
from typing import Any

import numpy as np

import downhaul as dh
from downhaul.cli import programs
from downhaul.cli.outputs import check_output, cleaning_up, writing
from downhaul.cli.progress import step
from downhaul.cli.reporting import UsageError, blaming
from downhaul.cli.sources import open_source
from downhaul.explanation.interface import Explanation, explain_call
from downhaul.runtime.jit import Jitted
from downhaul.runtime.target import Target


def main(options: Namespace) -> None:
    if options.arch is not None:
        _check_arch(options)
    is_function = ":" in options.program and not os.path.exists(options.program)
    explanation = (_of_function if is_function else _of_program)(options)
    if options.output is None:
        with cleaning_up():
            explanation._save_as_temporary()
    else:
        with writing(options.output) as file:
            explanation._write(file, options.output)
    if options.json:
        kernels = [*map(dataclasses.asdict, explanation.kernels)]
        found = {"page": str(explanation.path), "seconds": explanation.seconds, "kernels": kernels}
        print(json.dumps(found, indent=2))
    else:
        print(explanation)


def _check_arch(options: Namespace) -> None:
    if options.target != "cuda":
        raise UsageError("--arch is for --target cuda; code for the CPU is made to run here")
    try:
        Target.resolve(options.target, options.arch)
    except ValueError as error:
        raise UsageError(str(error).replace("None", "no --arch")) from None


def _of_function(options: Namespace) -> Explanation:
    source, generator = open_source(options, options.program), np.random.default_rng(0)

    def filled(value: Any) -> Any:
        return programs.made_up(value, generator) if isinstance(value, dh.ArraySpec) else value

    with source.calling("explain", filled) as (args, kwargs):
        return _explain(options, source.function, args, kwargs)


def _of_program(options: Namespace) -> Explanation:
    if options.program.endswith(".py"):
        raise UsageError(f"name the function in it, as {options.program}:NAME")
    if options.factory or options.tensors:
        raise UsageError("--factory and --tensors are for a function, given as MODULE:NAME")
    if options.output is not None:
        check_output(options, [options.program])
    program = programs.open_program(options)
    arguments, files = programs.read_call(program, options, makes_up=True)
    if options.output is not None:
        check_output(options, files)
    with blaming("the call failed"):
        return _explain(options, program, *program._example(arguments))


def _explain(
    options: Namespace, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Explanation:
    """A function that is jitted already keeps the options that the command line does not give."""
    own = function if isinstance(function, Jitted) else Jitted(function, frozenset(), None)
    target = "cuda" if options.target == "cuda" else own._target
    jitted = Jitted(own.__wrapped__, own._static, options.dynamic or own._dynamic, target)
    programs.configure(options)
    with step("Compiling and timing", options.quiet):
        return explain_call(jitted, args, kwargs, options.arch)
