configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)
add_subdirectory(simulator)
add_subdirectory(guard)

add_library(CancelExp MODULE ${PROJECT_SOURCE_DIR}/examples/extending/plugin/CancelExp.cpp)
target_link_libraries(CancelExp PRIVATE Plugin)
