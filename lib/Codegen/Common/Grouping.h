#ifndef DOWNHAUL_CODEGEN_COMMON_GROUPING_H
#define DOWNHAUL_CODEGEN_COMMON_GROUPING_H

#include "Stage.h"

namespace mlir::dh {

/// Loops that become one kernel. Each of its rows reads only what that row has written.
struct Group {
  std::vector<Loop> loops;
  /// How many leading axes the loops share.
  unsigned shared = 0;
  /// Whether it is a step of a chain, whose rows are then exactly those axes.
  bool isChained = false;
  /// The product of which it is the epilogue, if any.
  Value product = nullptr;

  /// Whether all the loops are too short to be worth threads.
  bool isTiny() const;
};

/// Joins loops that can run row by row, so that what they pass on stays in the cache, and merges
/// those that can run element by element. The result is in an order that keeps all dependences.
std::vector<std::variant<Group, Matmul>> groupStages(std::vector<std::variant<Loop, Matmul>> stages,
                                                     Target target, ExprPool &pool);

} // namespace mlir::dh

#endif // DOWNHAUL_CODEGEN_COMMON_GROUPING_H
