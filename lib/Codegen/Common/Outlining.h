#ifndef DOWNHAUL_CODEGEN_COMMON_OUTLINING_H
#define DOWNHAUL_CODEGEN_COMMON_OUTLINING_H

#include "Grouping.h"
#include "HostBuilder.h"

#include "downhaul/Codegen/KernelOps.h"

namespace mlir::dh {

/// How many launches use each buffer. The host, or use from another block, counts for many.
using UserCounts = DenseMap<Value, size_t>;

/// The kernels of a module, of which no two are equal.
class KernelTable {
public:
  explicit KernelTable(Operation *module) : symbols(module) {}

  /// The table's equal of a kernel, or null.
  dhk::KernelOp find(dhk::KernelOp kernel);
  /// Adds a kernel that has no equal in the table.
  dhk::KernelOp add(OwningOpRef<dhk::KernelOp> kernel);
  /// Counts one more kernel that is a special case of `general`, and returns how many there are.
  unsigned countSpecialCase(dhk::KernelOp general);

private:
  SymbolTable symbols;
  DenseMap<llvm::hash_code, SmallVector<dhk::KernelOp, 1>> kernels;
  DenseMap<llvm::hash_code, unsigned> specialCases;
  unsigned count = 0;
};

/// Builds a group's kernel and its launch. Temporaries that no other launch uses shrink to
/// registers or to one row.
dhk::LaunchOp outline(const Group &group, Target target, const UserCounts &users, HostBuilder &host,
                      KernelTable &kernels);

} // namespace mlir::dh

#endif // DOWNHAUL_CODEGEN_COMMON_OUTLINING_H
