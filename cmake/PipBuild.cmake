# Points a pip build at the conda environment that its Python comes from. That need not be active,
# and pip may run in a virtual environment on top of it.

if(SKBUILD_STATE STREQUAL "editable")
  message(FATAL_ERROR "Downhaul has no editable install. To work on it, use ./dev run.")
endif()

execute_process(COMMAND ${Python_EXECUTABLE} -c "import sys; print(sys.base_prefix, end='')"
                OUTPUT_VARIABLE environment COMMAND_ERROR_IS_FATAL ANY)
foreach(needed lib/cmake/mlir lib/python3.12/site-packages/mlir bin/g++ bin/ld.lld bin/ccache)
  if(NOT EXISTS ${environment}/${needed})
    message(FATAL_ERROR
      "Building Downhaul needs the Python of an environment made from its environment.yml, but "
      "this one's, ${environment}, has no ${needed}. Make that environment, and install there:\n"
      "  conda env create --file environment.yml && conda activate downhaul\n"
      "Or run ./dev wheel in a clone. It needs no conda, and its wheel installs here.")
  endif()
endforeach()

list(PREPEND CMAKE_PREFIX_PATH ${environment})
set(CMAKE_C_COMPILER ${environment}/bin/gcc)
set(CMAKE_CXX_COMPILER ${environment}/bin/g++)
set(CMAKE_LINKER_TYPE LLD)
set(CMAKE_EXE_LINKER_FLAGS_INIT -B${environment}/bin) # where GCC finds lld
set(CMAKE_MODULE_LINKER_FLAGS_INIT -B${environment}/bin)
set(CMAKE_SHARED_LINKER_FLAGS_INIT -B${environment}/bin)

# pip builds a URL in a new folder each time. With relative paths, those builds share their objects.
set(CMAKE_CXX_COMPILER_LAUNCHER
  ${environment}/bin/ccache base_dir=${CMAKE_SOURCE_DIR} sloppiness=pch_defines,time_macros)

set(DOWNHAUL_PACKAGE_DIR ${CMAKE_BINARY_DIR}/package CACHE PATH "")
