add_library(GuardedAllocator SHARED GuardedAllocator.cpp)
target_include_directories(GuardedAllocator PRIVATE ${PROJECT_SOURCE_DIR}/lib/Runtime)
target_compile_options(GuardedAllocator PRIVATE -O2)
