target_sources(DownhaulCompiler PRIVATE
  ArrayOps.cpp
  Bytecode.cpp
  ControlOps.cpp
  CreationOps.cpp
  Dialect.cpp
  ElementwiseOps.cpp
  IndexingOps.cpp
  ReductionOps.cpp
  Regions.cpp
  Shapes.cpp
  SignatureAttributes.cpp
  SizeOps.cpp
  TransformOps.cpp
  ViewOps.cpp)

add_subdirectory(Rules)
