"""Runs a user's Python for the tracer, and records what it reads and changes outside itself."""
