#include "downhaul/Registration.h"

#include "mlir/IR/DialectRegistry.h"
#include "mlir/Tools/mlir-lsp-server/MlirLspServerMain.h"
#include "llvm/Support/LogicalResult.h"
#include "llvm/Support/thread.h"

/// MLIR's parser recurses at each bracket, and the server reads documents itself, so they cannot be
/// checked first. Only the pages that are used cost memory.
constexpr std::optional<unsigned> kStackBytes = 1U << 30;

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  mlir::dh::registerDialects(registry);
  bool hasFailed = true;
  llvm::thread server(kStackBytes, [&] {
    hasFailed = llvm::failed(mlir::MlirLspServerMain(argc, argv, registry));
  });
  server.join();
  return hasFailed ? EXIT_FAILURE : EXIT_SUCCESS;
}
