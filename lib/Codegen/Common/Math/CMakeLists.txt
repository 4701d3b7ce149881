target_sources(DownhaulCompiler PRIVATE
  ExpandMath.cpp
  Exponential.cpp
  Logarithm.cpp
  Trigonometric.cpp)
