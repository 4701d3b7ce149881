target_sources(DownhaulCompiler PRIVATE
  Cse.cpp
  Functionalize.cpp
  InferShapes.cpp
  Inline.cpp
  Pipeline.cpp
  Versions.cpp)
