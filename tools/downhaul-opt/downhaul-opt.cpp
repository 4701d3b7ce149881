#include "downhaul/Registration.h"

#include "mlir/IR/DialectRegistry.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  mlir::dh::registerDialects(registry);
  mlir::dh::registerPasses();
  return mlir::asMainReturnCode(mlir::MlirOptMain(argc, argv, "Downhaul's passes\n", registry));
}
