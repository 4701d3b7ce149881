// A function as a list of stages, each of which writes to memory.

#ifndef DOWNHAUL_CODEGEN_COMMON_STAGE_H
#define DOWNHAUL_CODEGEN_COMMON_STAGE_H

#include "Expr.h"

#include "downhaul/Dialect/Dialect.h"

#include <variant>

namespace mlir::dh {

/// What kernels are sized for. A CPU needs tens of independent rows, and a GPU thousands.
enum class Target : uint8_t { Cpu, Cuda };

/// A GPU gives a row to one block, and has about this many processors to run blocks.
inline constexpr int64_t kEnoughBlocks = 128;
/// The elements that one block gets through in about the time of a launch.
inline constexpr int64_t kQuickBlock = 16384;

struct Store {
  Layout target;
  const Expr *value;
  /// Added to the target's address.
  const Expr *indirect = nullptr;
  /// Combines the values along the loop's reduced axes.
  std::optional<Combiner> combiner = std::nullopt;
  /// Whether the target is the whole of a temporary buffer, in row-major order.
  bool fillsBuffer = false;
  /// The graph op whose result it writes. The loop's own may be another's, once loops have merged.
  LocationAttr origin = {};
};

/// One load or store of a loop.
struct Access {
  const Layout *layout;
  /// Null for a load.
  const Store *store;
  bool indirect;
};

/// Does its stores, in order, at each position of a box. No axis has static size 1.
struct Loop {
  Location loc;
  Sizes shape;
  SmallVector<Store, 1> stores;
  /// How many trailing axes are reduced.
  unsigned reduced = 0;
  /// Whether two positions may store to one place.
  bool ordered = false;
  /// Whether such positions are adjacent.
  bool sorted = false;

  /// How many leading axes may run in any order.
  unsigned parallelRank() const { return ordered ? 0 : shape.size() - reduced; }
  /// Whether its one store writes each result so far.
  bool isRunning() const {
    return stores.front().combiner && stores.front().target.strides.back() != 0;
  }
  SmallVector<const Expr *> nodes() const;
  /// Loads, then stores. They live as long as the loop is unchanged.
  SmallVector<Access> accesses() const;
  /// The same loop on other axes. Nothing, if `map` gives nothing for some layout.
  std::optional<Loop> mapped(const Sizes &newShape, ExprPool &pool,
                             function_ref<std::optional<Layout>(const Layout &)> map) const;
};

struct Matmul {
  Location loc;
  /// [batch..., m, n, k].
  Sizes sizes;
  Layout lhs, rhs;
  Value product;
  /// As `dhk.matmul` has them.
  Sizes rowFolds = {}, depthFolds = {};
  bool packed = false;
};

/// Stages between two points at which the host reads memory.
struct Segment {
  std::vector<std::variant<Loop, Matmul>> stages;
  /// The host op before which they must have run.
  Operation *end = nullptr;
};

} // namespace mlir::dh

#endif // DOWNHAUL_CODEGEN_COMMON_STAGE_H
