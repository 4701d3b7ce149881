"""What code is compiled for."""

from __future__ import annotations

from typing import NamedTuple

from downhaul import _native
from downhaul.runtime import cuda

_ARCHS = {
    "cpu": "'x86-64', 'x86-64-v2', 'x86-64-v3', 'x86-64-v4', or None for this machine",
    "cuda": "'sm_80', 'sm_86', 'sm_89', 'sm_90' or a later chip, or None for this machine's GPU",
}


class Target(NamedTuple):
    name: str
    # None only for this machine's CPU.
    arch: str | None

    @staticmethod
    def resolve(name: str, arch: str | None = None, device: int | None = None) -> Target:
        """Checks both. A chip that is not named is that of one of this machine's devices."""
        check_target(name)
        if arch is None and name == "cuda":
            return Target(name, cuda.device_arch(device))
        if arch is None:
            return HOST
        is_word = isinstance(arch, str) and arch.isascii() and arch != ""
        if not is_word or not _native.is_supported_arch(name == "cuda", arch):
            raise ValueError(f"unknown arch {arch!r} for target {name!r}; use {_ARCHS[name]}")
        return Target(name, arch)

    @property
    def is_cuda(self) -> bool:
        return self.name == "cuda"

    @property
    def processor(self) -> str:
        """The model and the features that its host code is generated for."""
        return _native.processor_name(self.is_cuda, self.arch or "")

    @property
    def options(self) -> list[str]:
        """With which `downhaul-opt` does all that the JIT does, on any machine."""
        arch = f"arch={self.processor}"
        pipeline = f"nvvm-pipeline=chip={self.arch}" if self.is_cuda else f"cpu-pipeline={arch}"
        return [f"--dh-{pipeline}", f"--dh-check-machine-code={arch}"]


HOST = Target("cpu", None)


def check_target(name: str) -> None:
    if not isinstance(name, str) or name not in _ARCHS:
        raise ValueError(f"unknown target {name!r}; use 'cpu' or 'cuda'")
