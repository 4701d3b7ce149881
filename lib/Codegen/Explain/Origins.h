// Where the ops of each stage come from.

#ifndef DOWNHAUL_CODEGEN_EXPLAIN_ORIGINS_H
#define DOWNHAUL_CODEGEN_EXPLAIN_ORIGINS_H

#include "mlir/IR/Operation.h"
#include "llvm/Support/JSON.h"

#include <map>
#include <set>

namespace mlir::dh::explain {

struct Origin {
  /// The nodes of the graph that an op does the work of, and the sites that run it.
  std::set<unsigned> nodes, sites;

  void add(const Origin &other);
  bool operator<(const Origin &other) const {
    return std::tie(nodes, sites) < std::tie(other.nodes, other.sites);
  }
};

/// Numbers origins, and puts the numbers in locations, which every pass hands on.
class Origins {
public:
  /// The empty origin is number 0.
  Origins() { numberOf(Origin()); }

  /// The user's line stays inside the new location, for the errors that name it.
  void label(Operation *op, const Origin &origin);
  unsigned numberOf(const Origin &origin);
  static unsigned numberOf(Location location);
  const Origin &of(Location location) const { return *origins[numberOf(location)]; }

  /// Gives each function in the LLVM dialect a line table, whose lines are numbers of origins.
  static void addLineTables(Operation *root);
  llvm::json::Array toJson() const;

private:
  std::map<Origin, unsigned> numbers;
  std::vector<const Origin *> origins;
};

/// Describes the arguments and ops of a graph, which are its nodes, and tells each op's number.
llvm::json::Array listNodes(Operation *module, function_ref<void(Operation *, unsigned)> onOp);

} // namespace mlir::dh::explain

#endif // DOWNHAUL_CODEGEN_EXPLAIN_ORIGINS_H
