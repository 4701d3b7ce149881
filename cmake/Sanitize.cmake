# The build type of `./dev sanitize`. It also has the assertions of MLIR's and libstdc++'s headers.

set(flags
  -O0 -g1 -D_GLIBCXX_ASSERTIONS -fsanitize=address,undefined -fno-sanitize-recover=all
  # Otherwise LLVM's allocators poison memory that its prebuilt code hands out without unpoisoning.
  -U__SANITIZE_ADDRESS__
  # These take a third off the build. A null or wild pointer is still caught when it is used.
  -fno-sanitize=alignment,null,pointer-overflow,vptr
  --param=asan-instrumentation-with-call-threshold=0)
list(JOIN flags " " CMAKE_CXX_FLAGS_SANITIZE)
