add_executable(downhaul-opt downhaul-opt.cpp)
target_link_libraries(downhaul-opt PRIVATE MLIR LLVM DownhaulCompiler)
if(SKBUILD)
  set_target_properties(downhaul-opt PROPERTIES
    INSTALL_RPATH $ORIGIN/../lib/python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR}/site-packages/downhaul)
  install(TARGETS downhaul-opt DESTINATION ${SKBUILD_SCRIPTS_DIR})
endif()
