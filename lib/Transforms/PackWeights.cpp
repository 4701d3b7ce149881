#include "PackWeights.h"

#include "../Dialect/Rules/RuleBuilder.h"

#include "downhaul/Runtime/Products.h"

using namespace mlir;
using namespace mlir::dh;
using namespace mlir::dh::rules;

static bool isWorthPacking(DotOp dot) {
  ShapedType rhs = typeOf(dot.getRhs());
  int64_t rows = typeOf(dot.getLhs()).getDimSize(0);
  return rhs.getRank() == 2 && rhs.hasStaticShape() &&
         isa<Float32Type, Float64Type>(rhs.getElementType()) &&
         *llvm::min_element(rhs.getShape()) > kDhThinProduct &&
         (ShapedType::isDynamic(rows) || rows > kDhThinProduct);
}

/// The matrix, with columns of zeros up to a whole tile, cut into lines that lie one after another.
static Value pack(RuleBuilder &builder, Value matrix) {
  int64_t line = kDhLineBytes * 8 / bitWidthOf(elementOf(matrix));
  auto columns =
      static_cast<int64_t>(llvm::alignTo(typeOf(matrix).getDimSize(1), line * kDhMostLines));
  Sizes sizes = builder.sizesOf(matrix);
  if (columns != typeOf(matrix).getDimSize(1)) {
    Value zeros = builder.fill(elementOf(matrix), 0, {sizes[0], builder.getIndexAttr(columns)});
    matrix = builder.updateSlice(zeros, matrix, builder.whole(sizes));
  }
  Value lines = builder.reshape(
      matrix, {sizes[0], builder.getIndexAttr(columns / line), builder.getIndexAttr(line)});
  // The barrier is what gets hoisted. Without it, the views that follow would cancel these.
  return builder.create<BarrierOp>(builder.permute(lines, {1, 0, 2}));
}

void dh::packWeights(func::FuncOp function, function_ref<bool(Value)> isWeight) {
  DenseMap<Value, Value> packed;
  for (DotOp dot : llvm::to_vector(function.getOps<DotOp>())) {
    if (!isWeight(dot.getRhs()) || isWeight(dot.getLhs()) || !isWorthPacking(dot))
      continue;
    RuleBuilder builder(dot);
    Value &lines = packed[dot.getRhs()];
    if (!lines)
      lines = pack(builder, dot.getRhs());
    ArrayRef<int64_t> shape = typeOf(lines).getShape();
    Value rhs = builder.reshape(
        builder.permute(lines, {1, 0, 2}),
        {builder.getIndexAttr(shape[1]), builder.getIndexAttr(shape[0] * shape[2])});
    if (rhs.getType() == dot.getRhs().getType()) {
      dot.getRhsMutable().assign(rhs);
      continue;
    }
    Sizes sizes{builder.sizeOf(dot.getLhs(), 0), builder.sizeOf(dot.getRhs(), 1)};
    Value product = builder.slice(builder.create<DotOp>(dot.getLhs(), rhs), builder.whole(sizes));
    dot.getResult().replaceAllUsesWith(builder.castTo(product, dot.getType()));
    dot.erase();
  }
}
