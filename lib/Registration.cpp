#include "downhaul/Registration.h"

#include "downhaul/Dialect/Dialect.h"
#include "downhaul/Transforms/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Transforms/Passes.h"

void mlir::dh::registerDialects(DialectRegistry &registry) {
  registry.insert<DhDialect, arith::ArithDialect, func::FuncDialect, math::MathDialect,
                  scf::SCFDialect, vector::VectorDialect>();
}

void mlir::dh::registerPasses() {
  registerCanonicalizerPass();
  registerCSEPass();
  registerGraphTransforms();
}
