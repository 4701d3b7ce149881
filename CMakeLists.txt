cmake_minimum_required(VERSION 3.29)
list(APPEND CMAKE_MODULE_PATH ${CMAKE_CURRENT_SOURCE_DIR}/cmake)
if(SKBUILD)
  include(PipBuild)
endif()
project(downhaul LANGUAGES C CXX)

# MLIR identifies a trait by its name as the compiler spells it, and conda-forge builds MLIR with
# GCC. Built with clang, our ops would silently seem to have no traits.
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  message(FATAL_ERROR "Downhaul must be built with GCC, as its MLIR is")
endif()

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O1 -DNDEBUG") # the time goes into MLIR, LLVM and compiled code
include(Sanitize)
set(CMAKE_CXX_VISIBILITY_PRESET default) # MLIR compares the addresses of its type IDs
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# The build lays its products out as an installed package has them.
set(DOWNHAUL_PACKAGE_DIR ${PROJECT_SOURCE_DIR}/python/downhaul CACHE PATH "Where the products go")
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${DOWNHAUL_PACKAGE_DIR}/bin)
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
set(CMAKE_INSTALL_RPATH $ORIGIN/../lib)

find_package(Python 3.12 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
find_package(MLIR 19.1 REQUIRED CONFIG)
# PyTorch's wheel gives its OpenMP runtime this name, and in conda the name leads to PyTorch's too.
find_library(OPENMP_LIBRARY gomp REQUIRED)
list(APPEND CMAKE_MODULE_PATH ${MLIR_CMAKE_DIR} ${LLVM_CMAKE_DIR})
include(TableGen)
include(AddLLVM)
include(AddMLIR)
include(Tidy)

include_directories(${PROJECT_SOURCE_DIR}/include)
include_directories(SYSTEM ${PROJECT_BINARY_DIR}/include ${MLIR_INCLUDE_DIRS})
add_compile_options(-Wall -Wextra -Wno-unused-parameter)
# A process has one of each unique symbol, so another MLIR in it would share our cached type IDs.
add_link_options(LINKER:--no-gnu-unique)

add_subdirectory(include/downhaul)
add_subdirectory(lib)
add_subdirectory(tools)
include(Plugins)
if(NOT SKBUILD)
  add_subdirectory(test)
  add_tidy_target(DownhaulCompiler DownhaulRuntime DownhaulLibrary _native downhaul-opt
                  downhaul-lsp-server linker isolate CancelExp CudaSimulator GuardedAllocator)
endif()
