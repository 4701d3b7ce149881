# What building, running and checking Downhaul needs. `./dev` installs it; any conda can too.
name: downhaul
channels:
  - conda-forge
dependencies:
  - python=3.12
  - numpy=2.5
  - bytecode=0.17
  - mlir=19.1.7
  - mlir-python-bindings=19.1.7
  - llvmdev=19.1.7
  - _openmp_mutex * *_llvm # libgomp.so.1 is then LLVM's OpenMP runtime, as PyTorch has it here
  - zlib
  # Build
  - lld=19.1.7
  - gxx=13
  - cmake=4
  - ninja=1
  - nanobind=2.12
  - scikit-build-core=1.1
  - ccache=4
  - patchelf=0.19
  - auditwheel=6
  - pybind11 # for its licence, since MLIR's bindings hold its code
  - pip
  # Checks
  - clangxx=19.1.7
  - clang-tools=19.1.7
  - lit=22
  - pytest=9
  - pytest-xdist=3
  - ruff=0.16
  - mypy>=1.18,<3
