#ifndef DOWNHAUL_CODEGEN_COMMON_OUTLINING_H
#define DOWNHAUL_CODEGEN_COMMON_OUTLINING_H

#include "Grouping.h"
#include "HostBuilder.h"

#include "downhaul/Codegen/KernelOps.h"

namespace mlir::dh {

/// The kernels of a module, of which no two are equal.
class KernelTable {
public:
  explicit KernelTable(Operation *module) : symbols(module) {}

  /// Adds a kernel that is in no block, or destroys it and returns its equal.
  dhk::KernelOp intern(dhk::KernelOp kernel);

private:
  SymbolTable symbols;
  DenseMap<llvm::hash_code, SmallVector<dhk::KernelOp, 1>> kernels;
  unsigned count = 0;
};

/// Builds a group's kernel and its launch. Temporaries that are not in `sharedBuffers`
/// shrink to registers or to one row.
void outline(const Group &group, const DenseSet<Value> &sharedBuffers, HostBuilder &host,
             KernelTable &kernels);

} // namespace mlir::dh

#endif // DOWNHAUL_CODEGEN_COMMON_OUTLINING_H
