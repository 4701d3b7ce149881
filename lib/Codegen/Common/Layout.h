// Where the elements of a tensor lie, and what views do to that.

#ifndef DOWNHAUL_CODEGEN_COMMON_LAYOUT_H
#define DOWNHAUL_CODEGEN_COMMON_LAYOUT_H

#include "SizeExpr.h"

#include "mlir/IR/Value.h"

namespace mlir::dh {

/// Maps a position to `offset + sum(position * strides)` in a buffer. An axis of static size 1 has
/// stride 0, so that equal maps compare equal.
struct Layout {
  /// Null where the number itself is wanted, as in an iota.
  Value buffer;
  SizeExpr offset;
  Sizes strides;

  static Layout rowMajor(Value buffer, ArrayRef<SizeExpr> shape);

  bool operator==(const Layout &other) const {
    return buffer == other.buffer && offset == other.offset && strides == other.strides;
  }
  bool operator!=(const Layout &other) const { return !(*this == other); }
};

/// A linear map from a view's positions to its source's.
struct View {
  /// One step along a view's axis moves `step` along the source's `axis`.
  struct Move {
    unsigned axis;
    SizeExpr step;
  };

  Sizes shape;
  /// The source's position of the view's first element; empty for the origin.
  Sizes starts;
  SmallVector<SmallVector<Move, 1>> moves;

  void addAxis(const SizeExpr &size, ArrayRef<Move> axisMoves);
  Layout apply(const Layout &source) const;

  static View slice(ArrayRef<SizeExpr> starts, ArrayRef<SizeExpr> sizes,
                    ArrayRef<int64_t> steps = {});
  /// The slice that takes `size` elements from `start` on one axis, and all of the others.
  static View narrow(ArrayRef<SizeExpr> shape, unsigned axis, const SizeExpr &start,
                     const SizeExpr &size);
  static View transpose(ArrayRef<SizeExpr> shape, ArrayRef<int64_t> permutation);
  /// Repeats the source, whose axes become those from `first` on. Its axes of size 1 stretch.
  static View broadcast(ArrayRef<SizeExpr> from, ArrayRef<SizeExpr> to, unsigned first);
};

/// The layout of the same elements in another shape, if there is one.
std::optional<Layout> reshapeLayout(const Layout &layout, ArrayRef<SizeExpr> from,
                                    ArrayRef<SizeExpr> to);

/// The lowest and highest element reached.
struct Span {
  SizeExpr low, high;
};

/// The span of the axes from `firstAxis` on, if the signs of their strides are known.
std::optional<Span> spanOf(const Layout &layout, ArrayRef<SizeExpr> shape, unsigned firstAxis = 0);

/// The elements of a buffer that a layout reaches.
struct Footprint {
  Layout layout;
  Sizes shape;

  /// These may answer no where the truth is yes, but never the reverse.
  bool isDisjointFrom(const Footprint &other) const;
  bool hasSameElements(const Footprint &other) const;
  bool reachesEachOnce() const;
};

} // namespace mlir::dh

#endif // DOWNHAUL_CODEGEN_COMMON_LAYOUT_H
