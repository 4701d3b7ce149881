set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${DOWNHAUL_PACKAGE_DIR}/lib)
add_subdirectory(Upstream)

add_library(DownhaulCompiler SHARED CrashReport.cpp Registration.cpp TextFaults.cpp)
# The key of the disk cache holds this id, and the Python module's.
target_link_options(DownhaulCompiler PRIVATE LINKER:--build-id=sha1,--no-undefined)
target_link_libraries(DownhaulCompiler PUBLIC DownhaulMLIR)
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
