#include "downhaul/Codegen/KernelOps.h"

#include "mlir/Interfaces/ViewLikeInterface.h"

#include "downhaul/Codegen/KernelDialect.cpp.inc"

#define GET_OP_CLASSES
#include "downhaul/Codegen/KernelOps.cpp.inc"

void mlir::dhk::DhkDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "downhaul/Codegen/KernelOps.cpp.inc"
      >();
}
