execute_process(
  COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

# The bindings' library exports all of MLIR. Linking libMLIR too would load a second copy.
find_library(MLIR_PYTHON_CAPI MLIRPythonCAPI REQUIRED HINTS ${Python_SITEARCH}/mlir/_mlir_libs)

nanobind_add_module(_native NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS Jit.cpp Module.cpp
  BuildId.cpp Cache.cpp CudaEntry.cpp DeviceArray.cpp Dispatcher.cpp Entry.cpp Exchange.cpp FrameHook.cpp
  Primitives.cpp Report.cpp Step.cpp Values.cpp Variation.cpp
  Interpreter.cpp RandomState.cpp)
target_compile_options(_native PRIVATE -O2)
target_link_options(_native PRIVATE LINKER:--build-id=sha1)
target_link_libraries(_native PRIVATE
  ${MLIR_PYTHON_CAPI} LLVM DownhaulCompiler DownhaulRuntime Python::NumPy)

if(SKBUILD)
  set_target_properties(_native PROPERTIES INSTALL_RPATH $ORIGIN)
  install(TARGETS _native LIBRARY DESTINATION downhaul)
else()
  set_target_properties(_native PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/python/downhaul)
  # The package is not installed, yet torch.compile must find the entry point of pyproject.toml.
  set(metadata ${PROJECT_SOURCE_DIR}/python/downhaul.dist-info)
  file(CONFIGURE OUTPUT ${metadata}/METADATA
    CONTENT "Metadata-Version: 2.1\nName: downhaul\nVersion: 0\n")
  file(CONFIGURE OUTPUT ${metadata}/entry_points.txt
    CONTENT "[torch_dynamo_backends]\ndownhaul = downhaul.torch.backend:downhaul\n")
endif()
