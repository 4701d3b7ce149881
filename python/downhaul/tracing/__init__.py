"""What all front ends share: running a function so as to record it as a `dh` module."""

# These fill in `tensor.COMPLEX_RULES`.
from downhaul.tracing import complex_math, complex_reductions  # noqa: F401
