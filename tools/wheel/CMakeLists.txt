# What `./dev wheel` packs: the ordinary build, which is not compiled again, and what it needs of
# the environment.
cmake_minimum_required(VERSION 3.29)
project(downhaul-wheel LANGUAGES NONE)

install(SCRIPT ${DOWNHAUL_BUILD_DIR}/cmake_install.cmake)

# PyTorch's wheel has a library of this name too, and a process loads only the first. auditwheel
# would give ours a name of its own, and two pools of threads would then spin on the same cores.
file(REAL_PATH $ENV{CONDA_PREFIX}/lib/libgomp.so openmp)
install(PROGRAMS ${openmp} DESTINATION downhaul/lib RENAME libgomp.so.1)

set(gathered $ENV{CONDA_PREFIX}/share/licenses) # by tools/dev/install_environment.py
set(licenses ${SKBUILD_METADATA_DIR}/licenses)
install(FILES NOTICE.md DESTINATION ${licenses})
foreach(package lld llvmdev mlir nanobind pybind11 zstd)
  install(DIRECTORY ${gathered}/${package} DESTINATION ${licenses})
endforeach()
# GCC's packages have only their exception to the GPL. The linker's has its text.
install(FILES ${gathered}/gcc/RUNTIME.LIBRARY.EXCEPTION ${gathered}/ld_impl_linux-64/COPYING3
  DESTINATION ${licenses}/gcc)
install(DIRECTORY $ENV{CONDA_PREFIX}/x86_64-conda-linux-gnu/sysroot/usr/share/licenses/glibc
  DESTINATION ${licenses})
