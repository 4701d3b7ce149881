#include "Layout.h"

#include "llvm/ADT/STLExtras.h"

using namespace mlir;
using namespace mlir::dh;

namespace {

/// `size` elements, `stride` apart.
struct Run {
  SizeExpr size, stride;

  bool operator==(const Run &other) const { return size == other.size && stride == other.stride; }
};

/// The axes that are longer than 1, innermost first.
SmallVector<Run> axesOf(const Layout &layout, ArrayRef<SizeExpr> shape) {
  SmallVector<Run> axes;
  for (size_t axis = shape.size(); axis-- > 0;)
    if (shape[axis] != 1)
      axes.push_back({shape[axis], layout.strides[axis]});
  return axes;
}

/// Joins each axis with the one before it where it carries on from its end.
SmallVector<Run> joinRuns(ArrayRef<Run> axes) {
  SmallVector<Run> runs;
  for (const Run &axis : axes) {
    if (!runs.empty() && axis.stride == runs.back().stride * runs.back().size)
      runs.back().size = runs.back().size * axis.size;
    else
      runs.push_back(axis);
  }
  return runs;
}

/// The footprint's runs, shortest stride first.
SmallVector<Run> sortedRuns(const Footprint &footprint) {
  SmallVector<Run> axes = axesOf(footprint.layout, footprint.shape);
  llvm::stable_sort(axes, [](const Run &lhs, const Run &rhs) {
    return std::abs(lhs.stride.estimate()) < std::abs(rhs.stride.estimate());
  });
  return joinRuns(axes);
}

} // namespace

Layout Layout::rowMajor(Value buffer, ArrayRef<SizeExpr> shape) {
  Layout layout{buffer, 0, Sizes(shape.size())};
  SizeExpr stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    layout.strides[axis] = shape[axis] == 1 ? 0 : stride;
    stride = stride * shape[axis];
  }
  return layout;
}

void View::addAxis(const SizeExpr &size, ArrayRef<Move> axisMoves) {
  shape.push_back(size);
  moves.emplace_back(size == 1 ? ArrayRef<Move>() : axisMoves);
}

Layout View::apply(const Layout &source) const {
  Layout layout{source.buffer, source.offset, Sizes(shape.size())};
  for (auto [start, stride] : llvm::zip(starts, source.strides))
    layout.offset = layout.offset + start * stride;
  for (auto [stride, axisMoves] : llvm::zip_equal(layout.strides, moves))
    for (const Move &move : axisMoves)
      stride = stride + move.step * source.strides[move.axis];
  return layout;
}

View View::slice(ArrayRef<SizeExpr> starts, ArrayRef<SizeExpr> sizes, ArrayRef<int64_t> steps) {
  View view;
  view.starts = Sizes(starts);
  for (unsigned axis = 0; axis < sizes.size(); ++axis)
    view.addAxis(sizes[axis], {{axis, steps.empty() ? 1 : steps[axis]}});
  return view;
}

View View::narrow(ArrayRef<SizeExpr> shape, unsigned axis, const SizeExpr &start,
                  const SizeExpr &size) {
  Sizes starts(shape.size());
  Sizes sizes(shape);
  starts[axis] = start;
  sizes[axis] = size;
  return slice(starts, sizes);
}

View View::transpose(ArrayRef<SizeExpr> shape, ArrayRef<int64_t> permutation) {
  View view;
  for (int64_t axis : permutation)
    view.addAxis(shape[axis], {{static_cast<unsigned>(axis), 1}});
  return view;
}

View View::broadcast(ArrayRef<SizeExpr> from, ArrayRef<SizeExpr> to, unsigned first) {
  View view;
  for (unsigned axis = 0; axis < to.size(); ++axis) {
    if (axis >= first && axis - first < from.size() && from[axis - first] != 1)
      view.addAxis(to[axis], {{axis - first, 1}});
    else
      view.addAxis(to[axis], {});
  }
  return view;
}

std::optional<Layout> dh::reshapeLayout(const Layout &layout, ArrayRef<SizeExpr> from,
                                        ArrayRef<SizeExpr> to) {
  Layout reshaped{layout.buffer, layout.offset, Sizes(to.size())};
  SmallVector<Run> runs = joinRuns(axesOf(layout, from));
  if (runs.empty() || productOf(from) == 0)
    return reshaped;

  // New axes must fill each run exactly. The outermost takes whatever is left.
  const Run *run = runs.begin();
  SizeExpr filled = 1;
  for (size_t axis = to.size(); axis-- > 0;) {
    if (to[axis] == 1)
      continue;
    reshaped.strides[axis] = run->stride * filled;
    filled = filled * to[axis];
    if (filled == run->size && run != &runs.back()) {
      ++run;
      filled = 1;
    }
  }
  return run == &runs.back() ? std::optional(reshaped) : std::nullopt;
}

std::optional<Span> dh::spanOf(const Layout &layout, ArrayRef<SizeExpr> shape, unsigned firstAxis) {
  Span span{layout.offset, layout.offset};
  for (size_t axis = firstAxis; axis < shape.size(); ++axis) {
    const SizeExpr &stride = layout.strides[axis];
    if (isAtMost(0, stride))
      span.high = span.high + stride * (shape[axis] - 1);
    else if (isAtMost(stride, 0))
      span.low = span.low + stride * (shape[axis] - 1);
    else
      return std::nullopt;
  }
  return span;
}

bool Footprint::isDisjointFrom(const Footprint &other) const {
  if (layout.buffer != other.layout.buffer)
    return true;
  std::optional<Span> mine = spanOf(layout, shape);
  std::optional<Span> theirs = spanOf(other.layout, other.shape);
  return mine && theirs &&
         (isAtMost(mine->high + 1, theirs->low) || isAtMost(theirs->high + 1, mine->low));
}

bool Footprint::hasSameElements(const Footprint &other) const {
  return layout.buffer == other.layout.buffer && layout.offset == other.layout.offset &&
         sortedRuns(*this) == sortedRuns(other);
}

bool Footprint::reachesEachOnce() const {
  SizeExpr reach = 0;
  for (const Run &run : sortedRuns(*this)) {
    SizeExpr distance = isAtMost(run.stride, 0) ? run.stride * -1 : run.stride;
    if (!isAtMost(reach + 1, distance))
      return false;
    reach = reach + distance * (run.size - 1);
  }
  return true;
}
