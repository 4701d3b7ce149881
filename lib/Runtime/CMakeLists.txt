add_library(DownhaulRuntime OBJECT Allocator.cpp Parallel.cpp)
target_link_libraries(DownhaulRuntime PUBLIC OpenMP::OpenMP_CXX)
