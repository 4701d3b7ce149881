"""`downhaul compile`."""

import sys
from argparse import Namespace
from pathlib import Path

from _downhaul_command.options import STAGES
from downhaul.cli import graphs, programs
from downhaul.cli.outputs import check_output, cleaning_up, writing
from downhaul.cli.progress import step
from downhaul.cli.reporting import Failure, UsageError
from downhaul.errors import DeviceError
from downhaul.libraries.programs import compile_cases
from downhaul.libraries.saving import save_library
from downhaul.runtime import compiler
from downhaul.runtime.target import Target

_OTHER_SUFFIXES = (".h", ".dhp", ".mlir", ".ll", ".s", ".ptx")


def main(options: Namespace) -> None:
    stages = STAGES[options.target]
    if options.emit not in ("library", *stages):
        raise UsageError(
            f"--target {options.target} has no stage {options.emit!r}, only {', '.join(stages)}"
        )
    if options.output == "-":
        options.output = None
    if options.output is not None:
        check_output(options, [options.program])
    try:
        target = Target.resolve(options.target, options.arch)
    except ValueError as error:
        raise UsageError(str(error).replace("None", "no --arch")) from None
    except DeviceError as error:
        raise Failure(f"{error}\nTo compile without a GPU, name a chip: --arch sm_90") from None
    (_save_library if options.emit == "library" else _emit_stage)(options, target)


def _save_library(options: Namespace, target: Target) -> None:
    if options.output is None:
        raise UsageError("give -o FILE.so for a library, or --emit STAGE for text")
    library = Path(options.output)
    if library.suffix in _OTHER_SUFFIXES or (library.exists() and not library.is_file()):
        raise UsageError(f"{library} is no name for a library; use .so, or --emit STAGE for text")
    check_output(options, [options.program], str(library.with_suffix(".h")))
    program = programs.open_program(options)
    with step("Compiling", options.quiet):
        if programs.is_text(options.program):
            graphs.check_passes(program._module, options.program)
        cases = compile_cases(program, target)
    with step(f"Writing {library}", options.quiet), cleaning_up():
        save_library(library, cases, program.__name__, target)


def _emit_stage(options: Namespace, target: Target) -> None:
    path = options.program
    if programs.is_text(path):
        # As it is written, with its strides and ties, so that `downhaul-opt` gives the same.
        parsed = graphs.read_module(path)
        if options.emit != "input":
            graphs.check_passes(parsed, path)
        module = parsed.operation
    else:
        program = programs.open_program(options)
        with step("Tracing", options.quiet):
            module = program.graph._module
    with step("Compiling", options.quiet):
        if options.emit == "input":
            text = compiler.to_text(module)
        else:
            text = compiler.compile_for_stages(module, path, target)[options.emit]
    text = text.rstrip("\n") + "\n"
    if options.output is None:
        sys.stdout.write(text)
        return
    with writing(options.output) as file:
        file.write(text.encode())
