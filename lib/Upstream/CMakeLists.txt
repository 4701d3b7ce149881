# The parts of MLIR and LLVM that Downhaul uses, as one library for the tools and for Python. It is
# smaller than upstream's libraries, and has names of its own, so that it can go in a wheel.

# All of these can be called, from plug-ins too. Of the other archives, only what these need goes in.
set(mlir_parts
  Analysis AsmParser BytecodeReader BytecodeWriter DialectUtils IR Parser Pass Rewrite Support
  Transforms TransformUtils LspServerLib OptLib CAPIDebug CAPIInterfaces CAPIIR CAPITransforms
  CallInterfaces ControlFlowInterfaces FunctionInterfaces InferTypeOpInterface LoopLikeInterface
  SideEffectInterfaces ViewLikeInterface
  ArithDialect ControlFlowDialect FuncDialect GPUDialect LLVMDialect MathDialect NVVMDialect
  SCFDialect VectorDialect FuncInlinerExtension ArithTransforms VectorTransforms
  ArithToLLVM ControlFlowToLLVM FuncToLLVM GPUToNVVMTransforms LLVMCommonConversion MathToLibm
  MathToLLVM ReconcileUnrealizedCasts SCFToControlFlow VectorToLLVM
  BuiltinToLLVMIRTranslation GPUToLLVMIRTranslation LLVMToLLVMIRTranslation NVVMToLLVMIRTranslation
  TargetLLVMIRExport)
set(llvm_parts
  Analysis Core MC OrcJIT Passes Support TargetParser TransformUtils
  NVPTXCodeGen NVPTXDesc NVPTXInfo X86CodeGen X86Desc X86Info)
list(TRANSFORM mlir_parts REPLACE ".+" "${LLVM_LIBRARY_DIR}/libMLIR\\0.a")
list(TRANSFORM llvm_parts REPLACE ".+" "${LLVM_LIBRARY_DIR}/libLLVM\\0.a")

# Files are named, since upstream's targets would bring in its shared LLVM. lld needs no order.
file(GLOB archives
  ${LLVM_LIBRARY_DIR}/libMLIR*.a ${LLVM_LIBRARY_DIR}/libLLVM*.a ${LLVM_LIBRARY_DIR}/liblld*.a)
list(REMOVE_ITEM archives ${mlir_parts} ${llvm_parts})
find_library(ZLIB_LIBRARY z REQUIRED)
find_library(ZSTD_LIBRARY zstd REQUIRED)
add_library(UpstreamArchives INTERFACE)
target_link_libraries(UpstreamArchives INTERFACE ${archives} ${ZLIB_LIBRARY} ${ZSTD_LIBRARY})

file(CONFIGURE OUTPUT Empty.cpp CONTENT "")
add_library(DownhaulMLIR SHARED ${CMAKE_CURRENT_BINARY_DIR}/Empty.cpp)
target_link_libraries(DownhaulMLIR PRIVATE
  "$<LINK_LIBRARY:WHOLE_ARCHIVE,${mlir_parts},${llvm_parts}>" UpstreamArchives)
# The version and the early binding keep another LLVM in the process from answering our calls.
target_link_options(DownhaulMLIR PRIVATE
  LINKER:--no-undefined,--gc-sections,--strip-all,--build-id=sha1
  LINKER:-Bsymbolic-functions,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/Versions.map)

find_program(PATCHELF patchelf REQUIRED)
set(bindings ${DOWNHAUL_PACKAGE_DIR}/_mlir)
add_custom_command(
  OUTPUT ${bindings}/__init__.py
  COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/copy_bindings.py
          ${Python_STDLIB}/site-packages/mlir ${bindings} ${PATCHELF}
  DEPENDS copy_bindings.py)
add_custom_target(DownhaulMLIRBindings ALL DEPENDS ${bindings}/__init__.py)
install(DIRECTORY ${bindings} DESTINATION downhaul PATTERN __pycache__ EXCLUDE)
