"""Every call here is checked, and a test may make the compiler wrong."""

import tempfile

import pytest

from downhaul._mlir import ir
from downhaul.runtime import compiler


@pytest.fixture(autouse=True)
def checked(monkeypatch, tmp_path):
    monkeypatch.setenv("DOWNHAUL_CHECK", "1")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


@pytest.fixture
def miscompile(monkeypatch):
    """Has a piece of each graph's text replaced before it is compiled."""
    compile_module = compiler.compile_module

    def plant(old, new):
        def compile_wrongly(module, *rest):
            text = compiler.to_text(module).replace(old, new)
            return compile_module(ir.Operation.parse(text, context=module.context), *rest)

        monkeypatch.setattr(compiler, "compile_module", compile_wrongly)

    return plant
