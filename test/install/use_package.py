"""Uses an installed Downhaul as a newcomer would. Run it in an empty folder, outside the checkout.

It is typed, so that checking it shows whether the package's types reach a user.
"""

import os
import re
import subprocess
import sys
import sysconfig
import warnings
from importlib import metadata
from pathlib import Path
from typing import assert_type

import numpy as np
from numpy.typing import NDArray

import downhaul as dh
from downhaul.libraries import loader

type Vector = NDArray[np.float64]

SCRIPTS = Path(sysconfig.get_path("scripts"))


def relax(u: Vector) -> Vector:
    u[1:-1] = 0.5 * (u[:-2] + u[2:])
    return np.exp(-u * u)


def first_or_sum(x: Vector) -> Vector:
    return x[:1] if len(x) == 1 else x.sum(keepdims=True)


def output_of(tool: str, *arguments: str, text: str = "") -> str:
    return subprocess.check_output([SCRIPTS / tool, *arguments], input=text, text=True, timeout=120)


def check_threads_and_fork() -> None:
    compiled, u = dh.jit(relax), np.linspace(0, 1, 1_000_000)
    dh.set_num_threads(2)
    np.testing.assert_allclose(assert_type(compiled(u.copy()), Vector), expected := relax(u.copy()))
    warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)
    if (child := os.fork()) == 0:
        os._exit(not np.allclose(compiled(u), expected))
    assert os.waitpid(child, 0)[1] == 0


def check_tools() -> None:
    graph = assert_type(dh.trace(relax, np.ones(8)), dh.Graph)
    assert "llvm.func @main" in output_of("downhaul-opt", "--dh-cpu-pipeline", text=str(graph))
    assert ".target sm_90" in graph.compile("cuda", "sm_90").stages["ptx"]
    request = '{"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": {"capabilities": {}}}'
    goodbye = (
        '{"jsonrpc": "2.0", "id": 1, "method": "shutdown"}',
        '{"jsonrpc": "2.0", "method": "exit"}',
    )
    messages = "".join(f"Content-Length: {len(x)}\r\n\r\n{x}" for x in (request, *goodbye))
    assert "hoverProvider" in output_of("downhaul-lsp-server", "--log=error", text=messages)


def check_saving() -> None:
    """The program has two cases, for which the linker needs its helper."""
    dh.export(first_or_sum, (np.ones(3),), dynamic=True).save("sum.dhp")
    output_of("downhaul", "compile", "sum.dhp", "-o", "sum.so")
    library = loader.load("sum.so")
    assert [library(np.full(size, 2.0))[0] for size in (1, 4)] == [2, 8]


def check_isolation() -> None:
    """Errors and casts are where MLIR's bindings would import `mlir`."""
    try:
        dh.extend.ir.Type.parse("no_type", dh.extend.ir.Context())
    except Exception as error:
        assert type(error).__name__ == "MLIRError"
    else:
        raise AssertionError("a wrong type was parsed")
    assert "mlir" not in sys.modules
    mapped = {Path(line.split()[-1]) for line in Path("/proc/self/maps").read_text().splitlines()}
    ours = [each for each in mapped if re.match(r"lib(Downhaul|LLVM|MLIR)", each.name)]
    assert {each.parent for each in ours} == {Path(dh.__file__).resolve().with_name("lib")}


def main() -> None:
    assert Path(dh.__file__).is_relative_to(sys.prefix)
    (backend,) = metadata.entry_points(group="torch_dynamo_backends", name="downhaul")
    assert (
        Path(dh.__file__)
        .parent.parent.joinpath(*backend.module.split("."))
        .with_suffix(".py")
        .exists()
    )
    check_threads_and_fork()
    check_tools()
    check_saving()
    check_isolation()
    print(f"{output_of('downhaul', '--version').strip()} works in {sys.prefix}")


if __name__ == "__main__":
    main()
