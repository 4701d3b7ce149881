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

  /// The table's equal of a kernel, or null.
  dhk::KernelOp find(dhk::KernelOp kernel);
  /// Adds a kernel, or returns its equal.
  dhk::KernelOp intern(OwningOpRef<dhk::KernelOp> kernel);
  /// Counts one more kernel that is a special case of `general`, and returns how many there are.
  unsigned countSpecialCase(dhk::KernelOp general);

private:
  SymbolTable symbols;
  DenseMap<llvm::hash_code, SmallVector<dhk::KernelOp, 1>> kernels;
  DenseMap<llvm::hash_code, unsigned> specialCases;
  unsigned count = 0;
};

/// Builds a group's kernel and its launch. Temporaries that are not in `sharedBuffers`
/// shrink to registers or to one row.
dhk::LaunchOp outline(const Group &group, Target target, const DenseSet<Value> &sharedBuffers,
                      HostBuilder &host, KernelTable &kernels);

} // namespace mlir::dh

#endif // DOWNHAUL_CODEGEN_COMMON_OUTLINING_H
