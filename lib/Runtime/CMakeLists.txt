add_library(DownhaulRuntime OBJECT Allocator.cpp Parallel.cpp Sort.cpp)
target_compile_options(DownhaulRuntime PRIVATE -O2 -fopenmp)
target_link_libraries(DownhaulRuntime PUBLIC ${LLVM_OPENMP})
