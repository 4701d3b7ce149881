"""The command line's grammar and help. Each command is run by the module of its name."""

import argparse
import math
import os
import re
import sys
from collections.abc import Callable, Sequence

PACKAGE = os.path.join(os.path.dirname(os.path.dirname(__file__)), "downhaul")

_OVERVIEW = """\
examples:
  downhaul export model.py:net 'float32[8,3,224,224]' --dynamic -o net.dhp
  downhaul inspect net.dhp
  downhaul run net.dhp images.npy -o logits.npy
  downhaul compile net.dhp -o net.so
  downhaul bench net.dhp 'float32[1,3,224,224]'
  downhaul explain net.dhp -o net.html

'downhaul COMMAND --help' says more. The exit status is 2 for wrong use, and 1 for a failure.
"""
_EXPORT = """\
An ARGUMENT is positional, or NAME=VALUE for a keyword. Its value is one of:
  x.npy              an array
  inputs.npz         its arrays as keywords; those named arr_0, arr_1, ... are positional
  'float32[8,16]'    an array of this dtype and shape
  0.5, True, None    a Python literal; also '(1, 2)' and '"mean"'

examples:
  downhaul export physics:step u.npy dt=0.01 -o step.dhp
  downhaul export model.py:net 'float32[8,3,224,224]' --dynamic -o net.dhp
  downhaul export models:make_gpt --factory 'input_ids=int64[2,16]' --preserve h.0.attn -o gpt.dhp
"""
_ARGUMENTS = """\
The arguments are the arrays and numbers that 'downhaul inspect' lists. Give them in that order, or
as NAME=VALUE. A value is one of:
  x.npy              an array, in any memory order or byte order
  inputs.npz         its arrays, by name; those named arr_0, arr_1, ... go in order
  0.5, 3, True, 2j   a number
  'float32[8,16]'    an array of this dtype and shape: random if it is of floats, otherwise zeros
"""
_RUN = f"""\
{_ARGUMENTS}
Arguments that the program writes to follow its results. Their files do not change.

examples:
  downhaul run net.dhp images.npy                  print the results
  downhaul run net.dhp images.npy -o logits.npy
  downhaul run step.mlir state.npz dt=0.01 -o next.npz
"""
_BENCH = f"""\
{_ARGUMENTS}
An array that is left out is made up, if its sizes are static.

examples:
  downhaul bench step.mlir dt=0.01
  downhaul bench net.dhp 'float32[1,3,224,224]' --threads 1 --json
"""
_EXPLAIN = """\
A function takes its arguments as for 'downhaul export', and a program as for 'downhaul bench'. An
array such as 'float32[8,16]' is random if it is of floats, and otherwise zeros.

examples:
  downhaul explain physics.py:step u.npy dt=0.01 -o step.html
  downhaul explain net.dhp --threads 1
  downhaul explain model.py:net 'float32[8,3,224,224]' --target cuda
"""
_COMPILE = """\
A library holds the weights, and needs only the C library. Its C header is written beside it.

stages:
  cpu    input, graph, kernels, vector, llvm-dialect, llvm, asm
  cuda   input, graph, kernels, gpu, nvvm, llvm-dialect, llvm, ptx

examples:
  downhaul compile net.dhp -o net.so                      write net.so and net.h
  downhaul compile net.dhp --arch x86-64-v3 -o net.so     for any processor with AVX2
  downhaul compile net.dhp --emit kernels | less
  downhaul compile step.mlir --target cuda --arch sm_90 --emit ptx -o step.ptx
"""
_INSPECT = """\
examples:
  downhaul inspect net.dhp
  downhaul inspect net.dhp --weights --table | less
  downhaul inspect net.dhp --json
"""
_CACHE = """\
DOWNHAUL_CACHE_DIR names the folder, or is 'off'. DOWNHAUL_CACHE_SIZE is its limit, such as 500M.

examples:
  downhaul cache info
  downhaul cache clear
"""
STAGES = {
    "cpu": ("input", "graph", "kernels", "vector", "llvm-dialect", "llvm", "asm"),
    "cuda": ("input", "graph", "kernels", "gpu", "nvvm", "llvm-dialect", "llvm", "ptx"),
}

type Parser = argparse.ArgumentParser


def parse(words: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="downhaul",
        description="Export, inspect, run, compile and time tensor programs.",
        epilog=_OVERVIEW,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    parser.add_argument(
        "--cmake-dir", action="store_true", help="show Downhaul_DIR for a plug-in's build, and exit"
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, (summary, epilog, add_options) in _COMMANDS.items():
        command = commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog=epilog,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        command.set_defaults(command=name)
        # By default, -1e-3 and -inf would be taken for options.
        command._negative_number_matcher = re.compile(r"-(\.?\d|inf$|nan$)")
        add_options(command)
        command.add_argument("-q", "--quiet", action="store_true", help="show no progress")

    if words and words[0] in commands.choices:
        options: argparse.Namespace = commands.choices[words[0]].parse_intermixed_args(words[1:])
        return options
    options = parser.parse_args(words)
    if options.cmake_dir:
        print(os.path.join(PACKAGE, "cmake"))
        parser.exit()
    if options.version:
        from importlib.metadata import version  # which is slow to import

        print(f"downhaul {version('downhaul')}")
        parser.exit()
    parser.print_help(sys.stderr)
    parser.exit(2)


def _export(parser: Parser) -> None:
    parser.add_argument(
        "source", metavar="MODULE:NAME", help="a function or nn.Module; MODULE may be a .py file"
    )
    _add_arguments(parser, "examples of its arguments")
    _add_output(parser, "the .dhp file to write", required=True)
    _add_function_options(parser)
    parser.add_argument(
        "--preserve",
        metavar="PATH",
        action="append",
        default=[],
        help="keep this submodule's boundary; may be repeated",
    )


def _inspect(parser: Parser) -> None:
    _add_program(parser)
    parser.add_argument("--weights", action="store_true", help="list each weight and buffer")
    parser.add_argument("--table", action="store_true", help="list each op, with its metadata")
    parser.add_argument("--json", action="store_true", help="print JSON")


def _run(parser: Parser) -> None:
    _add_call(parser)
    _add_output(parser, "a .npy file for one result, or a .npz file for any number")


def _compile(parser: Parser) -> None:
    _add_program(parser)
    _add_output(parser, "the library, or the file for a stage's text")
    parser.add_argument(
        "--emit",
        metavar="STAGE",
        choices=("library", *dict.fromkeys(STAGES["cpu"] + STAGES["cuda"])),
        default="library",
        help="give the text of this stage, and no library",
    )
    parser.add_argument("--target", choices=STAGES, default="cpu", help="(default: cpu)")
    parser.add_argument(
        "--arch",
        help="x86-64, x86-64-v2 to x86-64-v4, or sm_80 and later (default: this machine's)",
    )


def _bench(parser: Parser) -> None:
    _add_call(parser)
    parser.add_argument(
        "--seconds",
        type=_number(float, 0, math.inf),
        default=1.0,
        help="how long to go on calling (default: 1)",
    )
    parser.add_argument("--json", action="store_true", help="print JSON, with times in seconds")


def _cache(parser: Parser) -> None:
    parser.add_argument(
        "action", choices=("info", "clear"), help="show its folder and size, or empty it"
    )
    parser.add_argument("--json", action="store_true", help="print JSON, with sizes in bytes")


def _explain(parser: Parser) -> None:
    parser.add_argument(
        "program", metavar="WHAT", help="a function as MODULE:NAME, or a .dhp or .mlir file"
    )
    _add_arguments(parser, "its arguments")
    _add_output(parser, "the HTML page to write (default: a new temporary file)")
    _add_function_options(parser)
    _add_run_options(parser)
    parser.add_argument("--target", choices=STAGES, default="cpu", help="(default: cpu)")
    parser.add_argument(
        "--arch", help="for cuda, sm_80 or later (default: this machine's, or else sm_90)"
    )
    parser.add_argument("--json", action="store_true", help="print JSON, with times in seconds")


def _add_function_options(parser: Parser) -> None:
    parser.add_argument(
        "--factory",
        action="store_true",
        help="call NAME with no arguments and take what it returns, as is done with a class",
    )
    parser.add_argument("--dynamic", action="store_true", help="make the arrays' sizes symbolic")
    parser.add_argument(
        "--tensors",
        action="store_true",
        help="pass the arrays as PyTorch's tensors, as is done for an nn.Module",
    )


def _add_program(parser: Parser) -> None:
    parser.add_argument("program", metavar="PROGRAM", help="a .dhp or .mlir file")


def _add_arguments(parser: Parser, meaning: str) -> None:
    parser.add_argument("arguments", metavar="ARGUMENT", nargs="*", default=[], help=meaning)


def _add_call(parser: Parser) -> None:
    _add_program(parser)
    _add_arguments(parser, "its arrays and numbers")
    _add_run_options(parser)


def _add_run_options(parser: Parser) -> None:
    parser.add_argument(
        "--threads",
        metavar="N",
        type=_number(int, 1, 1024),
        help="(default: OMP_NUM_THREADS, or else the cores allowed)",
    )
    parser.add_argument(
        "--seed", metavar="N", type=_number(int, 0, math.inf), help="for the program's random draws"
    )


def _add_output(parser: Parser, meaning: str, required: bool = False) -> None:
    parser.add_argument("-o", "--output", metavar="FILE", required=required, help=meaning)
    parser.add_argument("--force", action="store_true", help="let the output replace an input")


def _number(kind: type[int | float], least: float, most: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= (value := kind(text)) <= most:
            limits = f"at least {least}" if math.isinf(most) else f"from {least} to {most}"
            raise argparse.ArgumentTypeError(f"must be {limits}, not {text}")
        return value

    return number


_COMMANDS: dict[str, tuple[str, str, Callable[[Parser], None]]] = {
    "export": ("trace a function or module, and save it with its weights", _EXPORT, _export),
    "inspect": ("show a program's signature, submodules and weights", _INSPECT, _inspect),
    "run": ("call a program on arrays from files", _RUN, _run),
    "compile": ("make a native library of a program, or show a stage", _COMPILE, _compile),
    "bench": ("time a program's compilation and its calls", _BENCH, _bench),
    "explain": ("show what each line is compiled to, and time each kernel", _EXPLAIN, _explain),
    "cache": ("show or empty the disk cache of compiled code", _CACHE, _cache),
}
