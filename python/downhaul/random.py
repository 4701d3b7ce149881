"""Random numbers that compiled code draws itself, the same with and without `dh.jit`."""

from downhaul.runtime.generator import integers, normal, random, seed, uniform

__all__ = ["integers", "normal", "random", "seed", "uniform"]
