#ifndef DOWNHAUL_LIB_DIALECT_RULES_ACCESSES_H
#define DOWNHAUL_LIB_DIALECT_RULES_ACCESSES_H

#include "RuleBuilder.h"

namespace mlir::dh::rules {

/// The slices that a region takes of an argument, and its updates of them, in inner regions too.
struct Accesses {
  SmallVector<Operation *> ops;
  /// Where the region yields the argument's last version. It does, if there is an update.
  std::optional<unsigned> result;
};

/// Gives nothing if the region does more with the argument, such as to compute with all of it.
std::optional<Accesses> findAccesses(BlockArgument argument);

/// The same, for all regions of an op, if they agree on the result.
std::optional<Accesses> findAccesses(Operation *op, unsigned input);

} // namespace mlir::dh::rules

#endif // DOWNHAUL_LIB_DIALECT_RULES_ACCESSES_H
