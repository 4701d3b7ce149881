"""MLIR's Python bindings."""

from mlir import ir, passmanager

__all__ = ["ir", "passmanager"]
