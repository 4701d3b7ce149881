#ifndef DOWNHAUL_LIB_DIALECT_RULES_MODELS_H
#define DOWNHAUL_LIB_DIALECT_RULES_MODELS_H

// Turns a function into the model of an interface. A function that gives a value is the rule of an
// op with one result. One that gives nothing defines the results itself.

#include "Batcher.h"
#include "ForwardMode.h"
#include "Splitter.h"
#include "Transposer.h"

namespace mlir::dh::rules {

/// Calls a rule, whose first parameter may be an op of any class.
template <typename Result, typename Op, typename... Parameters, typename... Arguments>
Result callRule(Result (*rule)(Op, Parameters...), Operation *op, Arguments &&...arguments) {
  if constexpr (std::is_pointer_v<Op>)
    return rule(op, arguments...);
  else
    return rule(cast<Op>(op), arguments...);
}

template <auto rule>
constexpr bool kGivesValue =
    !std::is_void_v<typename llvm::function_traits<decltype(rule)>::result_t>;

template <auto rule, bool isConstant = false>
struct Derivative : DifferentiableOpInterface::FallbackModel<Derivative<rule, isConstant>> {
  void differentiate(Operation *op, ForwardMode &mode) const {
    if constexpr (kGivesValue<rule>) {
      mode.clonePrimal(op);
      mode.setTangent(op->getResult(0), callRule(rule, op, mode));
    } else {
      callRule(rule, op, mode);
    }
  }
  bool passesTangents(Operation *) const { return !isConstant; }
};

inline Value giveNoTangent(Operation *, ForwardMode &) { return {}; }
using ZeroDerivative = Derivative<giveNoTangent, true>;
using LinearDerivative = Derivative<applyToTangents>;

template <auto rule>
struct Split : SplittableOpInterface::FallbackModel<Split<rule>> {
  void split(Operation *op, Splitter &splitter) const { callRule(rule, op, splitter); }
};

/// The rule may take the result's cotangent, and may give that of the first operand.
template <auto rule>
struct Transpose : LinearOpInterface::FallbackModel<Transpose<rule>> {
  void transpose(Operation *op, Transposer &transposer) const {
    if constexpr (llvm::function_traits<decltype(rule)>::num_args == 2)
      callRule(rule, op, transposer);
    else if constexpr (kGivesValue<rule>)
      transposer.accumulate(op->getOperand(0),
                            callRule(rule, op, transposer, transposer.take(op->getResult(0))));
    else
      callRule(rule, op, transposer, transposer.take(op->getResult(0)));
  }
};

inline void spreadToResults(Operation *op, OpOperand &, Batcher &batcher) {
  batcher.markResults(op);
}
inline void spreadNowhere(Operation *, OpOperand &, Batcher &) {}

template <auto rule, auto spread = spreadToResults>
struct Batch : BatchableOpInterface::FallbackModel<Batch<rule, spread>> {
  void batch(Operation *op, Batcher &batcher) const {
    if constexpr (kGivesValue<rule>)
      batcher.define(op->getResult(0), callRule(rule, op, batcher));
    else
      callRule(rule, op, batcher);
  }
  void spreadBatch(Operation *op, OpOperand &use, Batcher &batcher) const {
    callRule(spread, op, use, batcher);
  }
};

/// The rule takes the axis, and ahead of that the result's number if there can be several.
template <auto rule>
struct Size : SizedOpInterface::FallbackModel<Size<rule>> {
  SizeTerms getSizeTerms(Operation *op, unsigned result, int64_t axis) const {
    if constexpr (llvm::function_traits<decltype(rule)>::num_args == 2)
      return callRule(rule, op, axis);
    else
      return callRule(rule, op, result, axis);
  }
};

inline SizeTerms sizeOfOperand(Operation *op, unsigned result, int64_t axis) {
  return {{op->getOperand(result), axis}};
}

/// For an op that lists its result's sizes.
template <typename Op>
SizeTerms sizeInList(Op op, int64_t axis) {
  Builder builder(op);
  return {{getMixedValues(op.getStaticSizes(), op.getSizes(), builder)[axis]}};
}

using SameSize = Size<sizeOfOperand>;
using LeadingBatch = Batch<applyToBatch>;

void attachControlBatching(MLIRContext &context);
void attachControlRules(MLIRContext &context);
void attachControlSplitting(MLIRContext &context);
void attachCreationRules(MLIRContext &context);
void attachCustomRules(MLIRContext &context);
void attachElementwiseRules(MLIRContext &context);
void attachIndexingRules(MLIRContext &context);
void attachReductionRules(MLIRContext &context);
void attachTransformRules(MLIRContext &context);
void attachViewRules(MLIRContext &context);

template <auto rule, bool annotates = false>
struct Expand : TransformOpInterface::FallbackModel<Expand<rule, annotates>> {
  LogicalResult expand(Operation *op) const {
    if constexpr (kGivesValue<rule>) {
      return callRule(rule, op);
    } else {
      callRule(rule, op);
      return success();
    }
  }
  bool isAnnotation(Operation *) const { return annotates; }
};

/// Which `terms` equal their maximum or minimum `extreme`. If that is NaN, those that are.
Value findWinners(RuleBuilder &builder, Value terms, Value extreme);
/// A float type that can count the winners among elements of another.
Type counterFor(Type element);

/// The number of rows of a tape for `count` trips.
Value buildCapacity(RuleBuilder &builder, Value count);

/// A size inside a region in terms of the inputs of its op, if it is plainly one of theirs.
std::optional<SizeTerm> findOuterSize(SizeTerm term);

/// Replaces each product with a unit vector, such as a Jacobian's basis, by what it selects.
void selectByUnitVectors(VmapOp vmap);

/// Replaces each result by the operand in its place.
void forwardOperands(Operation *op);

} // namespace mlir::dh::rules

#endif // DOWNHAUL_LIB_DIALECT_RULES_MODELS_H
