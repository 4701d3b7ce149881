#include "PackWeights.h"
#include "Parts.h"

#include "downhaul/Dialect/Rules.h"
#include "downhaul/Transforms/Passes.h"

#include "mlir/IR/BuiltinOps.h"

namespace mlir::dh {

#define GEN_PASS_DEF_HOISTFROZENPASS
#include "downhaul/Transforms/Passes.h.inc"

namespace {

/// What is known of a value that is the same in every call.
struct Fixed {
  /// How much memory it would be read from.
  int64_t bytes = 0;
  bool usesWeights = false;
};

int64_t bytesOf(Value value) {
  auto type = dyn_cast<RankedTensorType>(value.getType());
  if (!type || !type.hasStaticShape())
    return 0;
  return type.getNumElements() * llvm::divideCeil(bitWidthOf(type.getElementType()), 8);
}

/// Leaves out a formula that is larger than its operands, which is cheaper to evaluate than to
/// read.
DenseMap<Value, Fixed> findFixed(func::FuncOp function, ArrayRef<unsigned> frozen) {
  DenseMap<Value, Fixed> fixed;
  llvm::BitVector written = findWrittenArguments(function);
  for (unsigned position : frozen)
    if (Value argument = function.getArgument(position); !written[position])
      fixed[argument] = {bytesOf(argument), true};
  for (Operation &op : function.front().without_terminator()) {
    if (!wouldOpBeTriviallyDead(&op) ||
        !llvm::all_of(op.getOperands(), [&](Value operand) { return fixed.contains(operand); }))
      continue;
    Fixed read;
    for (Value operand : op.getOperands()) {
      read.bytes = std::max(read.bytes, fixed.at(operand).bytes);
      read.usesWeights |= fixed.at(operand).usesWeights;
    }
    for (Value result : op.getResults()) {
      int64_t bytes = bytesOf(result);
      if (isa<ViewOpInterface>(op))
        fixed[result] = {std::min(bytes, read.bytes), read.usesWeights};
      else if (!op.hasTrait<Pointwise>() || isa<BarrierOp>(op) || bytes <= read.bytes)
        fixed[result] = {bytes, read.usesWeights};
    }
  }
  return fixed;
}

/// What calls need of the fixed values. Views, sizes and what uses no weights stay where they are.
SmallVector<Value> findHoisted(func::FuncOp function, const DenseMap<Value, Fixed> &fixed) {
  SmallVector<Value> hoisted;
  DenseSet<Value> needed;
  for (Operation &op : llvm::reverse(function.front())) {
    bool stays = !wouldOpBeTriviallyDead(&op);
    for (Value result : llvm::reverse(op.getResults())) {
      if (!needed.contains(result))
        continue;
      if (fixed.lookup(result).usesWeights && isa<TensorType>(result.getType()) &&
          !isa<ViewOpInterface>(op))
        hoisted.push_back(result);
      else
        stays = true;
    }
    if (stays)
      needed.insert(op.operand_begin(), op.operand_end());
  }
  std::reverse(hoisted.begin(), hoisted.end());
  return hoisted;
}

void hoistFrozen(func::FuncOp function, ArrayRef<unsigned> frozen) {
  DenseMap<Value, Fixed> fixed = findFixed(function, frozen);
  SmallVector<Value> hoisted = findHoisted(function, fixed);
  if (hoisted.empty())
    return;
  Part once(function, "once");
  for (BlockArgument argument : function.getArguments())
    if (fixed.contains(argument))
      once.shareArgument(argument);
  once.finish(hoisted);

  unsigned count = function.getNumArguments();
  function.insertArguments(SmallVector<unsigned>(hoisted.size(), count),
                           ValueRange(hoisted).getTypes(), {},
                           llvm::map_to_vector(hoisted, [](Value x) { return x.getLoc(); }));
  for (auto [value, argument] : llvm::zip_equal(hoisted, function.getArguments().drop_front(count)))
    value.replaceAllUsesWith(argument);
  rules::removeUnused(function.front());
}

struct HoistFrozenPass : impl::HoistFrozenPassBase<HoistFrozenPass> {
  using Base::Base;

  void runOnOperation() override {
    for (auto function : llvm::to_vector(getOperation().getOps<func::FuncOp>())) {
      if (failed(checkFunctional(function)) ||
          failed(checkPositions(function, arguments, function.getNumArguments(), "argument")))
        return signalPassFailure();
      if (pack) {
        DenseMap<Value, Fixed> fixed = findFixed(function, arguments);
        packWeights(function, [&](Value value) { return fixed.lookup(value).usesWeights; });
      }
      hoistFrozen(function, arguments);
    }
  }
};

} // namespace
} // namespace mlir::dh
