#ifndef DOWNHAUL_CODEGEN_COMMON_CHAINING_H
#define DOWNHAUL_CODEGEN_COMMON_CHAINING_H

#include "Outlining.h"

namespace mlir::dh {

/// One launch, or else what becomes a `dhk.chain`.
struct Step {
  std::vector<std::variant<Group, Matmul>> works;
  /// The host op before which it runs.
  Operation *before;
  /// The buffers that only this chain uses, each with the length of its rows.
  SmallVector<std::pair<Value, SizeExpr>, 1> scratch = {};
};

UserCounts countUsers(ArrayRef<Step> steps);

/// Given single launches, joins each product with the elementwise loop that alone reads it. Then
/// joins two products that pass much more on than they read, and the kernels between them.
std::vector<Step> formChains(std::vector<Step> steps, const UserCounts &users, ExprPool &pool);

} // namespace mlir::dh

#endif // DOWNHAUL_CODEGEN_COMMON_CHAINING_H
