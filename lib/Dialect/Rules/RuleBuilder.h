#ifndef DOWNHAUL_LIB_DIALECT_RULES_RULEBUILDER_H
#define DOWNHAUL_LIB_DIALECT_RULES_RULEBUILDER_H

#include "../Shapes.h"

#include "downhaul/Dialect/Regions.h"
#include "downhaul/Dialect/Rules.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"

namespace mlir::dh::rules {

using Sizes = SmallVector<OpFoldResult>;
using Values = SmallVector<Value>;

/// The elements that a slice selects.
struct Box {
  Sizes starts, sizes;
  Shape steps;

  bool operator==(const Box &other) const {
    return starts == other.starts && sizes == other.sizes && steps == other.steps;
  }
};

inline int64_t rankOf(Value tensor) { return typeOf(tensor).getRank(); }
inline Type elementOf(Value tensor) { return typeOf(tensor).getElementType(); }
inline Shape axesFrom(int64_t begin, int64_t end) {
  return llvm::to_vector<6>(llvm::seq(begin, end));
}

template <typename Range, typename Function>
Values mapValues(Range &&range, Function function) {
  Values values;
  for (auto &&each : range)
    values.push_back(function(each));
  return values;
}

inline Values lookUp(ValueRange values, const IRMapping &mapping) {
  return mapValues(values, [&](Value value) { return mapping.lookup(value); });
}

inline OperandRange inputsOf(Operation *op) {
  return cast<RegionOpInterface>(op).getForwardedOperands();
}
inline OperandRange yieldedBy(Block &block) { return block.back().getOperands(); }

inline Block &bodyOf(Operation *op, unsigned region = 0) { return op->getRegion(region).front(); }
inline OperandRange leadingOperandsOf(Operation *op) {
  return op->getOperands().drop_back(inputsOf(op).size());
}
inline OperandRange initialValuesOf(Operation *op) {
  return inputsOf(op).take_back(cast<RegionOpInterface>(op).isLoop() ? op->getNumResults() : 0);
}

/// The arguments of a loop's body that it carries.
inline Block::BlockArgListType carriedBy(Operation *loop) {
  return loop->getRegion(0).getArguments().take_back(loop->getNumResults());
}

/// The carried arguments of a loop's body that some trip needs in order to compute `values`.
DenseSet<Value> findNeededArguments(Operation *loop, ValueRange values);

/// Removes the checks and reports in and under an op, which is a copy of one that has run.
void eraseEffects(Operation *op);

/// The real number that fills a tensor, if that is plain.
std::optional<double> findNumber(Value tensor);

/// A shape as Python prints it.
std::string describeShape(Value tensor);

/// Builds ops of the dialect from mixed sizes, and remembers whether a rule has failed.
class RuleBuilder : public ImplicitLocOpBuilder {
public:
  /// Builds in front of `op`.
  explicit RuleBuilder(Operation *op) : ImplicitLocOpBuilder(op->getLoc(), op) {}

  /// Reports the first fault of the user's program, as the Python exception `error`. The rule
  /// still builds something of the right type, so that its callers need not unwind.
  void refuse(StringRef error, const Twine &message);
  void refuseForLackOfRule(Operation *op, StringRef transform);
  LogicalResult getStatus() const { return failure(hasFailed); }

  OpFoldResult sizeOf(Value tensor, int64_t axis);
  Sizes sizesOf(Value tensor);
  Value indexOf(OpFoldResult size);
  Value tensorOf(OpFoldResult size) { return createOrFold<FromSizeOp>(indexOf(size)); }

  template <typename Op>
  OpFoldResult compute(OpFoldResult lhs, OpFoldResult rhs) {
    Value size = createOrFold<Op>(indexOf(lhs), indexOf(rhs));
    return isa<Attribute>(lhs) && isa<Attribute>(rhs) ? getAsOpFoldResult(size) : size;
  }

  /// The sizes of a result, in terms of what `lookup` makes of those of its operands. Any that it
  /// cannot tell is null.
  Sizes deriveSizes(OpResult result, function_ref<OpFoldResult(SizeTerm)> lookup);

  Value integer(int64_t number);
  Value fill(Type element, double number, const Sizes &sizes);
  Value fillLike(Value model, double number) {
    return fill(elementOf(model), number, sizesOf(model));
  }
  Value empty(Type element, const Sizes &sizes);
  /// Each element's position along one axis.
  Value positions(const Sizes &sizes, int64_t axis);

  Value broadcast(Value tensor, const Sizes &sizes);
  /// Repeats `tensor` along `axes` of `sizes`, which it lacks.
  Value repeat(Value tensor, ArrayRef<int64_t> axes, const Sizes &sizes);
  /// Repeats `tensor` along the last axes of `sizes`.
  Value repeatInner(Value tensor, const Sizes &sizes) {
    return repeat(tensor, axesFrom(rankOf(tensor), sizes.size()), sizes);
  }
  Value reshape(Value tensor, const Sizes &sizes);
  Value permute(Value tensor, ArrayRef<int64_t> permutation);
  Value moveAxis(Value tensor, int64_t from, int64_t to);
  Value swapLastAxes(Value tensor) {
    return moveAxis(tensor, rankOf(tensor) - 1, rankOf(tensor) - 2);
  }

  Box whole(const Sizes &sizes);
  Box narrow(const Sizes &sizes, int64_t axis, OpFoldResult start, OpFoldResult size);
  Value slice(Value tensor, const Box &box);
  Value updateSlice(Value tensor, Value update, const Box &box);
  Value reverse(Value tensor, int64_t axis);
  Value scatter(Value tensor, Value update, ValueRange indices, std::optional<Combiner> combiner);

  /// Either may be null, which stands for zero.
  Value add(Value lhs, Value rhs);
  Value convert(Value tensor, Type element);
  Value compare(Comparison predicate, Value lhs, Value rhs) {
    return create<CompareOp>(predicate, lhs, rhs);
  }
  Value select(Value condition, Value onTrue, Value onFalse) {
    return create<SelectOp>(condition, onTrue, onFalse);
  }
  /// `tensor` where the condition holds, else zero. It may be null, and is not measured.
  Value keepWhere(Value condition, Value tensor);
  Value reduce(Combiner combiner, Value tensor, ArrayRef<int64_t> axes);
  Value castTo(Value tensor, Type type) { return dh::castTo(*this, getLoc(), tensor, type); }

  /// A copy of an op of one result, with other operands.
  Value rebuild(Operation *op, ValueRange operands, Type type);

  /// Builds a region, given what a loop carries, and gives what it yields. It may use any value
  /// from around it, which then becomes an input.
  using BodyBuilder = function_ref<Values(unsigned region, ValueRange carried)>;

  /// Builds the regions that `state` has, and then the op, whose other operands `state` has too.
  Operation *buildRegionOp(OperationState &state, ValueRange carried, BodyBuilder body);

  /// Builds an op of the kind of `model`, with the operands `leading` ahead of its inputs.
  Values buildLike(Operation *model, ValueRange leading, ValueRange carried, BodyBuilder body);
  Values buildIf(Value condition, function_ref<Values()> onTrue, function_ref<Values()> onFalse);
  Values buildFor(OpFoldResult count, ValueRange carried,
                  function_ref<Values(Value trip, ValueRange carried)> body);

  /// Clones an op that has run before: its checks have passed, and it has printed.
  void cloneWithoutEffects(Operation &op, IRMapping &mapping) { eraseEffects(clone(op, mapping)); }

protected:
  void setStatus(LogicalResult status) { hasFailed |= failed(status); }

private:
  bool hasFailed = false;
};

} // namespace mlir::dh::rules

#endif // DOWNHAUL_LIB_DIALECT_RULES_RULEBUILDER_H
