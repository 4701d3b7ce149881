// The places where host code spends time, and the work that is done at each.

#ifndef DOWNHAUL_CODEGEN_EXPLAIN_SITES_H
#define DOWNHAUL_CODEGEN_EXPLAIN_SITES_H

#include "../Common/Emitter.h"

#include "downhaul/Codegen/Explain.h"
#include "downhaul/Codegen/KernelOps.h"

namespace mlir::dh::explain {

/// Site 0 is the function `main`. The others are its outermost loops, and its launches, products,
/// chains and sorts, in order. What is in an inner site does not count for the outer one.
class Sites {
public:
  explicit Sites(Operation *module);

  ArrayRef<Operation *> all() const { return sites; }
  func::FuncOp main() const { return cast<func::FuncOp>(sites.front()); }
  /// The innermost site that is or holds an op of `main`.
  unsigned siteOf(Operation *op) const;
  dhk::KernelOp kernelOf(dhk::LaunchOp launch) const;
  /// Whether a product goes to an epilogue, in place of being stored.
  bool hasEpilogue(dhk::MatmulOp matmul) const;

private:
  SymbolTable symbols;
  std::vector<Operation *> sites;
  DenseMap<Operation *, unsigned> numbers;
};

/// Launches, bytes, and floating-point operations in single and in double precision.
using Work = std::array<int64_t, 4>;
/// The same, as the host computes them.
using Amounts = std::array<Int, std::tuple_size_v<Work>>;

/// Gives the work of each site, as far as it is known now. For all other work, it adds code that
/// computes the amounts, and calls `whenRun` with the emitter at the place where they hold.
std::vector<Work> countWork(const Sites &sites,
                            function_ref<void(Emitter &, unsigned site, const Amounts &)> whenRun);

} // namespace mlir::dh::explain

#endif // DOWNHAUL_CODEGEN_EXPLAIN_SITES_H
