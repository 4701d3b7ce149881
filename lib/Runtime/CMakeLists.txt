add_library(DownhaulRuntime OBJECT Allocator.cpp Parallel.cpp Sort.cpp ThreadPool.cpp
  Products/Blocking.cpp Products/Chain.cpp Products/Multiplier.cpp Products/Packing.cpp
  Cuda/Device.cpp Cuda/Driver.cpp Cuda/Elements.cpp Cuda/Memory.cpp Cuda/Modules.cpp Cuda/Run.cpp)
target_compile_options(DownhaulRuntime PRIVATE -O2 -march=x86-64 -fopenmp)
target_link_libraries(DownhaulRuntime PUBLIC ${OPENMP_LIBRARY} ${CMAKE_DL_LIBS})

add_subdirectory(Library)
