"""Compiles traces, and calls the result: the public API."""
