# What `find_package(Downhaul)` gives a pass plug-in, in a checkout and once installed.

add_library(Plugin INTERFACE)
target_link_libraries(Plugin INTERFACE DownhaulCompiler)
target_include_directories(Plugin INTERFACE
  "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include;${PROJECT_BINARY_DIR}/include>"
  $<INSTALL_INTERFACE:downhaul/include>)
target_compile_features(Plugin INTERFACE cxx_std_17)
target_compile_definitions(Plugin INTERFACE NDEBUG) # as MLIR has: some of its classes depend on it
target_link_options(Plugin INTERFACE LINKER:--no-undefined)

install(TARGETS Plugin DownhaulCompiler DownhaulMLIR EXPORT Downhaul
  LIBRARY DESTINATION downhaul/lib)
install(DIRECTORY include/downhaul ${PROJECT_BINARY_DIR}/include/downhaul
  DESTINATION downhaul/include FILES_MATCHING
  PATTERN *.h PATTERN *.h.inc PATTERN *.td PATTERN CMakeFiles EXCLUDE)
install(EXPORT Downhaul NAMESPACE Downhaul:: FILE DownhaulTargets.cmake DESTINATION downhaul/cmake)
install(FILES cmake/DownhaulConfig.cmake DESTINATION downhaul/cmake)

export(EXPORT Downhaul NAMESPACE Downhaul:: FILE ${DOWNHAUL_PACKAGE_DIR}/cmake/DownhaulTargets.cmake)
configure_file(cmake/DownhaulConfig.cmake ${DOWNHAUL_PACKAGE_DIR}/cmake/DownhaulConfig.cmake
  COPYONLY)
