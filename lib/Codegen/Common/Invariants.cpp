#include "Invariants.h"
#include "ScalarFunctions.h"

#include "downhaul/Dialect/Dialect.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace mlir::dh;

namespace {

/// The arithmetic for each element from which a tensor is worth storing.
constexpr int kCostly = 8;
/// Tensors of no more elements are left to LLVM, which can keep them in registers.
constexpr int64_t kFewElements = 16;

bool isStatic(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor && tensor.hasStaticShape();
}

bool isLarge(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor && (!tensor.hasStaticShape() || tensor.getNumElements() > kFewElements);
}

int costOf(Operation &op) {
  if (isa<ViewOpInterface>(op) || llvm::none_of(op.getOperandTypes(), isLarge) ||
      !isa<TensorType>(op.getResult(0).getType()))
    return 0;
  return op.hasTrait<Pointwise>() ? costOfScalarFunction(op.getName().getStringRef()) : kCostly;
}

/// The values that are the same on every trip and safe to compute early, each with its cost.
DenseMap<Value, int> findInvariants(RegionOpInterface loop) {
  Block &body = loop->getRegion(0).front();
  DenseMap<Value, int> costs;
  for (Value argument : body.getArguments().drop_back(loop->getNumResults()))
    costs[argument] = 0;
  auto isInvariant = [&](Value value) { return costs.contains(value); };

  // Dynamic sizes bring checks, which must not fail if no trip would have come as far.
  auto counted = dyn_cast<ForOp>(*loop);
  bool isReached = counted && getConstantIntValue(counted.getCount()).value_or(0) > 0;
  for (Operation &op : body.without_terminator()) {
    bool takesInvariants = llvm::all_of(op.getOperands(), isInvariant);
    isReached &= isMemoryEffectFree(&op) || (op.hasTrait<Assertion>() && !takesInvariants);
    if (!takesInvariants || op.getNumResults() != 1 || op.getNumRegions() != 0 ||
        isa<TripOp, BarrierOp>(op) || !isMemoryEffectFree(&op) ||
        (!isReached && !llvm::all_of(op.getOperandTypes(), isStatic)))
      continue;
    int cost = costOf(op);
    for (Value operand : op.getOperands())
      cost += costs.at(operand);
    costs[op.getResult(0)] = std::min(cost, kCostly);
  }
  return costs;
}

void hoistFrom(RegionOpInterface loop) {
  DenseMap<Value, int> costs = findInvariants(loop);
  Block &body = loop->getRegion(0).front();
  // Views stay in the loop, since storing one would copy its source.
  DenseSet<Value> neededInside, neededBefore;
  SmallVector<Value> hoisted;
  for (Operation &op : llvm::reverse(body)) {
    Value result = op.getNumResults() == 1 ? op.getResult(0) : Value();
    bool isInside = !costs.contains(result) || neededInside.contains(result);
    if (isInside && costs.lookup(result) == kCostly && isa<TensorType>(result.getType()) &&
        !isa<ViewOpInterface>(op)) {
      hoisted.push_back(result);
      neededBefore.insert(result);
    } else if (isInside) {
      neededInside.insert(op.operand_begin(), op.operand_end());
    }
    if (neededBefore.contains(result))
      neededBefore.insert(op.operand_begin(), op.operand_end());
  }
  if (hoisted.empty())
    return;

  SmallVector<Value> inputs = OperandRange(loop.getForwardedOperands());
  OpBuilder builder(loop);
  IRMapping before;
  for (auto [argument, input] : llvm::zip_equal(body.getArguments(), inputs))
    before.map(argument, castTo(builder, loop.getLoc(), input, argument.getType()));
  for (Operation &op : body)
    if (op.getNumResults() == 1 && neededBefore.contains(op.getResult(0)))
      builder.clone(op, before);
  for (Value value : hoisted) {
    inputs.insert(inputs.begin(), before.lookup(value));
    value.replaceAllUsesWith(body.insertArgument(0U, value.getType(), value.getLoc()));
  }
  loop.getForwardedOperands().assign(inputs);
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(body)))
    if (op.getNumResults() == 1 && op.use_empty() && costs.contains(op.getResult(0)))
      op.erase();
}

} // namespace

void dh::hoistInvariants(func::FuncOp graph) {
  // Inner loops come first, so that what leaves one can leave the next.
  SmallVector<RegionOpInterface> loops;
  graph.walk([&](RegionOpInterface op) {
    if (op.isLoop())
      loops.push_back(op);
  });
  llvm::for_each(loops, hoistFrom);
}
