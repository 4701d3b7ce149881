"""Who may import or include whom. docs/architecture.md says what each part is for."""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def imports_of(package):
    """Each file under a package, with each dotted name that it imports."""
    files = sorted((ROOT / "python" / package.replace(".", "/")).rglob("*.py"))
    assert files
    for file in files:
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from ((file.name, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((file.name, f"{node.module}.{alias.name}") for alias in node.names)


def includes_of(folder):
    """Each file under a folder, with each header that it includes, as named from a search path."""
    files = [file for file in (ROOT / folder).rglob("*") if file.suffix in (".h", ".cpp")]
    assert files
    for file in files:
        for header in re.findall(r'^#include ["<](.*)[">]', file.read_text(), re.MULTILINE):
            if header.startswith(".."):
                header = os.path.relpath(file.parent / header, ROOT / "lib")
            yield file.name, header.removeprefix("downhaul/")


@pytest.mark.parametrize(
    ("package", "forbidden"),
    [
        ("downhaul.tracing", r"torch|downhaul\.(numpy|torch|transforms|runtime|export|libraries)"),
        ("downhaul.numpy", r"torch|downhaul\.(torch|transforms|runtime|export|libraries|flow)"),
        ("downhaul.torch", r"downhaul\.(numpy|flow)"),
        ("downhaul.transforms", r"torch|downhaul\.(torch|export)"),
        ("downhaul.flow", r"torch|downhaul\.(torch|export)"),
    ],
)
def test_python_layers(package, forbidden):
    found = [each for each in imports_of(package) if re.match(rf"({forbidden})\b", each[1])]
    assert not found


def test_no_module_imports_a_private_name_of_another():
    private = r"downhaul\.(?!_native|_mlir).*\._[a-z]\w*$"
    assert not [each for each in imports_of("downhaul") if re.match(private, each[1])]


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [
        ("lib/Runtime", r"mlir|llvm|nanobind|Python\.h|Dialect|Transforms|Codegen"),
        ("include/downhaul/Runtime", r"mlir|llvm|nanobind|Python\.h|Dialect|Transforms|Codegen"),
        ("lib/Dialect", r"Transforms|Codegen|Runtime"),
        ("lib/Transforms", r"Codegen"),
        ("lib/Codegen/Common", r"Codegen/(CPU|NVVM)"),
        ("lib/Codegen/CPU", r"Codegen/NVVM"),
        ("lib/Codegen/NVVM", r"Codegen/CPU"),
    ],
)
def test_cpp_layers(folder, forbidden):
    assert not [each for each in includes_of(folder) if re.match(forbidden, each[1])]


def test_importing_downhaul_imports_no_other_array_library():
    script = "import sys, downhaul; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "numpy" in modules
    assert not modules & {"torch", "jax", "scipy", "ml_dtypes", "dask"}


def test_importing_downhaul_loads_the_libraries_of_its_environment():
    script = "import downhaul; print(open('/proc/self/maps').read())"
    maps = subprocess.check_output([sys.executable, "-c", script], text=True)
    found = set(re.findall(r"(/\S+)/lib(?:stdc\+\+|gcc_s|g?omp)\.so", maps))
    assert found == {os.path.realpath(f"{sys.base_prefix}/lib")}


@pytest.mark.parametrize("modules", ["downhaul, mlir.ir", "mlir.ir, downhaul"])
def test_another_mlir_may_be_in_the_process(modules):
    script = f"""if True:
        import {modules}, numpy
        for _ in range(2):
            assert downhaul.jit(lambda x: x + 1)(numpy.ones(1)) == 2
            mlir.ir.Module.parse("func.func @f() {{ return }}", mlir.ir.Context())
    """
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
