"""Writes random NumPy and PyTorch programs, and compares them with eager. See docs/fuzzing.md."""

from pathlib import Path

ROOT = Path(__file__).parents[3]
