foreach(tool downhaul-opt downhaul-lsp-server)
  add_executable(${tool} ${tool}/${tool}.cpp)
  target_link_libraries(${tool} PRIVATE MLIR LLVM DownhaulCompiler)
  if(SKBUILD)
    set_target_properties(${tool} PROPERTIES
      INSTALL_RPATH $ORIGIN/../lib/python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR}/site-packages/downhaul)
    install(TARGETS ${tool} DESTINATION ${SKBUILD_SCRIPTS_DIR})
  endif()
endforeach()

if(NOT SKBUILD)
  configure_file(downhaul.in ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/downhaul @ONLY)
endif()
