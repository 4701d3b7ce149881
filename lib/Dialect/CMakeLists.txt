target_sources(DownhaulCompiler PRIVATE
  ArrayOps.cpp
  ControlOps.cpp
  CreationOps.cpp
  Dialect.cpp
  ElementwiseOps.cpp
  IndexingOps.cpp
  ReductionOps.cpp
  Shapes.cpp
  SignatureAttributes.cpp
  SizeOps.cpp
  ViewOps.cpp)
