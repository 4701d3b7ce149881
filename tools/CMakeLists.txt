configure_file(downhaul.in ${PROJECT_BINARY_DIR}/bin/downhaul @ONLY)
foreach(tool downhaul-opt downhaul-lsp-server)
  add_executable(${tool} ${tool}/${tool}.cpp)
  target_link_libraries(${tool} PRIVATE DownhaulCompiler)
  file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${tool} ${PROJECT_BINARY_DIR}/bin/${tool} SYMBOLIC)
endforeach()

# What `save_library` runs.
add_executable(linker linker/Link.cpp)
set_target_properties(linker PROPERTIES OUTPUT_NAME ld.lld)
add_executable(isolate linker/Isolate.cpp)
foreach(tool linker isolate)
  target_link_libraries(${tool} PRIVATE DownhaulMLIR UpstreamArchives)
  target_link_options(${tool} PRIVATE LINKER:--gc-sections)
endforeach()

install(TARGETS downhaul-opt downhaul-lsp-server linker isolate DESTINATION downhaul/bin)
