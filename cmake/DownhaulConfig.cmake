# Defines Downhaul::Plugin, to which a pass plug-in links. It must link to no other MLIR or LLVM.

if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  set(Downhaul_FOUND FALSE)
  set(Downhaul_NOT_FOUND_MESSAGE "A plug-in must be built with GCC, as Downhaul and its MLIR are")
  return()
endif()

include(CMakeFindDependencyMacro)
find_dependency(MLIR 19.1 CONFIG) # for its headers
include(${CMAKE_CURRENT_LIST_DIR}/DownhaulTargets.cmake)
target_include_directories(Downhaul::Plugin INTERFACE ${MLIR_INCLUDE_DIRS} ${LLVM_INCLUDE_DIRS})
