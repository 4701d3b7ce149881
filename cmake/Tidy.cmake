# Adds the target `tidy`. Each check depends on its file's object, so that it runs again only
# when the file or a header that it includes has changed.
function(add_tidy_target)
  find_program(CLANG_TIDY clang-tidy)
  foreach(target IN LISTS ARGN)
    get_target_property(sources ${target} SOURCES)
    get_target_property(source_dir ${target} SOURCE_DIR)
    get_target_property(binary_dir ${target} BINARY_DIR)
    list(FILTER sources INCLUDE REGEX "\\.cpp$")
    foreach(source IN LISTS sources)
      cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${source_dir})
      cmake_path(RELATIVE_PATH source BASE_DIRECTORY ${source_dir} OUTPUT_VARIABLE relative)
      # CMake names the objects of sources outside the target's folder so.
      string(REPLACE "../" "__/" relative ${relative})
      set(object ${binary_dir}/CMakeFiles/${target}.dir/${relative}.o)
      add_custom_command(
        OUTPUT ${object}.tidy
        COMMAND ${CLANG_TIDY} --quiet -p ${PROJECT_BINARY_DIR}
                --extra-arg=-isystem${LLVM_INCLUDE_DIR} ${source}
        COMMAND ${CMAKE_COMMAND} -E touch ${object}.tidy
        DEPENDS ${object} ${PROJECT_SOURCE_DIR}/.clang-tidy
        COMMENT "clang-tidy ${relative}")
      list(APPEND stamps ${object}.tidy)
    endforeach()
  endforeach()
  add_custom_target(tidy DEPENDS ${stamps})
endfunction()
