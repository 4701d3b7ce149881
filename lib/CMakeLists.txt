# The tools and the Python module each supply a different copy of MLIR to this library.
add_library(DownhaulCompiler SHARED CrashReport.cpp Registration.cpp)
# The key of the disk cache holds this id, and the Python module's.
target_link_options(DownhaulCompiler PRIVATE LINKER:--build-id=sha1)
if(SKBUILD)
  install(TARGETS DownhaulCompiler LIBRARY DESTINATION downhaul)
endif()
add_dependencies(DownhaulCompiler DownhaulDialectIncGen DownhaulTransformsIncGen DownhaulCodegenIncGen)
target_precompile_headers(DownhaulCompiler PRIVATE
  <downhaul/Dialect/Dialect.h>
  <mlir/Dialect/Arith/IR/Arith.h>
  <mlir/Dialect/Func/IR/FuncOps.h>
  <mlir/Dialect/LLVMIR/LLVMDialect.h>
  <mlir/Dialect/Math/IR/Math.h>
  <mlir/Dialect/SCF/IR/SCF.h>
  <mlir/Dialect/Vector/IR/VectorOps.h>
  <mlir/IR/ImplicitLocOpBuilder.h>
  <mlir/Pass/Pass.h>
  <mlir/Pass/PassManager.h>)

add_subdirectory(Dialect)
add_subdirectory(Transforms)
add_subdirectory(Codegen)
add_subdirectory(Runtime)
add_subdirectory(Bindings)
