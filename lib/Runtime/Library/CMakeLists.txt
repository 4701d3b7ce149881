# What `save_library` links compiled code with. It goes into the package, so that saving needs only
# a linker.
add_library(DownhaulLibrary OBJECT
  Arguments.cpp Call.cpp Exports.cpp Numbers.cpp Plan.cpp Report.cpp Threads.cpp)
target_include_directories(DownhaulLibrary PRIVATE ${PROJECT_SOURCE_DIR}/python/downhaul/libraries)
target_compile_options(DownhaulLibrary PRIVATE -O2 -march=x86-64 -ffp-contract=off)

set(support ${DOWNHAUL_PACKAGE_DIR}/libraries/support)
install(DIRECTORY ${support} DESTINATION downhaul/libraries)
set(link ${CMAKE_CXX_COMPILER} -nostdlib -B${LLVM_TOOLS_BINARY_DIR} -fuse-ld=lld)

# The runtime, with what it needs of the C++ library, and the conversions that LLVM calls where a
# processor lacks F16C.
set(objects $<TARGET_OBJECTS:DownhaulLibrary> $<TARGET_OBJECTS:DownhaulRuntime>)
add_custom_command(
  OUTPUT ${support}/runtime.o
  COMMAND ${CMAKE_COMMAND} -E make_directory ${support}
  COMMAND ${link} -r -Wl,--strip-debug -o ${support}/runtime.o
          ${objects} -u __extendhfsf2 -u __truncsfhf2 -u __truncdfhf2
          -l:libstdc++.a -lgcc -lgcc_eh -lc_nonshared
  DEPENDS DownhaulLibrary DownhaulRuntime ${objects}
  COMMAND_EXPAND_LISTS)
set(outputs ${support}/runtime.o)

# Stubs name the C library's symbols without their versions, so that an older one will do too.
foreach(library libc.so.6 libm.so.6 libdl.so.2 libpthread.so.0 ld-linux-x86-64.so.2)
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=${library}
                  OUTPUT_VARIABLE original OUTPUT_STRIP_TRAILING_WHITESPACE)
  execute_process(COMMAND ${LLVM_TOOLS_BINARY_DIR}/llvm-nm --dynamic --defined-only ${original}
                  OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL " [A-Za-z0-9_]+@@" symbols "${listing}")
  list(TRANSFORM symbols REPLACE " (.+)@@" ".globl \\1\n\\1:\n")
  list(JOIN symbols "" assembly)
  file(CONFIGURE OUTPUT ${library}.s CONTENT "${assembly}")
  add_custom_command(
    OUTPUT ${support}/${library}.stub
    COMMAND ${CMAKE_COMMAND} -E make_directory ${support}
    COMMAND ${link} -shared -s -Wl,-soname,${library}
            -o ${support}/${library}.stub ${library}.s
    DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/${library}.s)
  list(APPEND outputs ${support}/${library}.stub)
endforeach()
add_custom_target(DownhaulLibrarySupport ALL DEPENDS ${outputs})
