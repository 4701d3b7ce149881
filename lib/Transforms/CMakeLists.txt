target_sources(DownhaulCompiler PRIVATE
  Backward.cpp
  Cse.cpp
  ExpandTransforms.cpp
  FlowNetwork.cpp
  Functionalize.cpp
  HoistFrozen.cpp
  InferShapes.cpp
  Inline.cpp
  PackWeights.cpp
  Partition.cpp
  Parts.cpp
  Pipeline.cpp
  SizeEstimates.cpp
  SplitComplex.cpp
  Versions.cpp
  WidenHalves.cpp)
