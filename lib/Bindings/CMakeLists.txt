execute_process(
  COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_native NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS Jit.cpp Module.cpp
  BuildId.cpp Cache.cpp CudaEntry.cpp DeviceArray.cpp Dispatcher.cpp Entry.cpp Exchange.cpp FrameHook.cpp
  Primitives.cpp Report.cpp Step.cpp Values.cpp Variation.cpp
  Interpreter.cpp PrivateContext.cpp RandomState.cpp)
target_compile_options(_native PRIVATE -O2)
target_link_options(_native PRIVATE LINKER:--build-id=sha1)
target_link_libraries(_native PRIVATE DownhaulCompiler DownhaulRuntime Python::NumPy)
set_target_properties(_native PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${DOWNHAUL_PACKAGE_DIR} INSTALL_RPATH $ORIGIN/lib)
install(TARGETS _native LIBRARY DESTINATION downhaul)

if(NOT SKBUILD)
  # The package is not installed, yet torch.compile must find the entry point of pyproject.toml.
  set(metadata ${DOWNHAUL_PACKAGE_DIR}.dist-info)
  file(CONFIGURE OUTPUT ${metadata}/METADATA
    CONTENT "Metadata-Version: 2.1\nName: downhaul\nVersion: 0\n")
  file(CONFIGURE OUTPUT ${metadata}/entry_points.txt
    CONTENT "[torch_dynamo_backends]\ndownhaul = downhaul.torch.backend:downhaul\n")
endif()
