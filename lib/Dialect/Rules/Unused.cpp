// Marks what is needed, backwards from the terminator and from effects, and sweeps the rest away.

#include "RuleBuilder.h"

namespace mlir::dh::rules {
namespace {

class Liveness {
public:
  explicit Liveness(Block &root) : root(root) {}

  bool isLive(Value value) const { return values.contains(value); }

  void keepWithSources(ValueRange range) {
    keepAll(range);
    while (!pending.empty())
      keepSources(pending.pop_back_val());
  }

  void keepEffects() {
    keep(&root.back());
    root.walk([&](Operation *op) {
      if (!isa<RegionOpInterface, YieldOp>(op) && !wouldOpBeTriviallyDead(op))
        keep(op);
    });
    keepWithSources({});
  }

  void sweep(Block &block) {
    for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block))) {
      if (!ops.contains(&op) && !isa<YieldOp>(op))
        op.erase();
      else if (auto regionOp = dyn_cast<RegionOpInterface>(op))
        trim(regionOp);
    }
  }

private:
  void keep(Value value) {
    if (values.insert(value).second)
      pending.push_back(value);
  }

  void keepAll(ValueRange range) {
    for (Value value : range)
      keep(value);
  }

  void keep(Operation *op) {
    if (!ops.insert(op).second)
      return;
    if (op->getBlock() != &root)
      keep(op->getParentOp());
    auto regionOp = dyn_cast<RegionOpInterface>(op);
    keepAll(op->getOperands().drop_back(regionOp ? inputsOf(op).size() : 0));
    if (isa<WhileOp>(op))
      keep(op->getResult(0));
    if (regionOp && !regionOp.yieldsResults()) {
      keepAll(op->getResults());
      keepAll(yieldedBy(op->getRegion(0).front()));
    }
  }

  void keepSources(Value value) {
    if (auto argument = dyn_cast<BlockArgument>(value)) {
      if (argument.getOwner() == &root || !isInside(argument.getOwner()))
        return;
      auto op = dyn_cast<RegionOpInterface>(argument.getOwner()->getParentOp());
      if (!op)
        return;
      keep(inputsOf(op)[argument.getArgNumber()]);
      unsigned fromEnd = argument.getOwner()->getNumArguments() - argument.getArgNumber();
      if (op.isLoop() && fromEnd <= op->getNumResults())
        keep(op->getResult(op->getNumResults() - fromEnd));
      return;
    }
    if (!isInside(value.getParentBlock()))
      return;
    keep(value.getDefiningOp());
    auto op = value.getDefiningOp<RegionOpInterface>();
    if (!op || !op.yieldsResults())
      return;
    unsigned position = cast<OpResult>(value).getResultNumber();
    for (Region &region : op->getRegions())
      keep(yieldedBy(region.front())[position]);
    if (op.isLoop())
      keep(carriedBy(op)[position]);
  }

  /// The root may use values from around it.
  bool isInside(Block *block) const {
    return block == &root ||
           (block->getParentOp() && root.findAncestorOpInBlock(*block->getParentOp()));
  }

  void trim(RegionOpInterface op) {
    OperandRange inputs = inputsOf(op);
    llvm::BitVector unusedResults(op->getNumResults()), unusedInputs(inputs.size(), true);
    for (OpResult result : op->getResults())
      unusedResults[result.getResultNumber()] = !values.contains(result);
    for (Region &region : op->getRegions())
      for (BlockArgument argument : region.getArguments())
        if (values.contains(argument))
          unusedInputs.reset(argument.getArgNumber());

    for (Region &region : op->getRegions()) {
      if (unusedResults.any())
        region.front().back().eraseOperands(unusedResults);
      sweep(region.front());
      region.front().eraseArguments(unusedInputs);
    }
    Values kept;
    for (auto [position, input] : llvm::enumerate(inputs))
      if (!unusedInputs[position])
        kept.push_back(input);
    op.getForwardedOperands().assign(kept);
    if (unusedResults.none())
      return;

    kept.clear();
    for (OpResult result : op->getResults())
      if (!unusedResults[result.getResultNumber()])
        kept.push_back(result);
    Operation *narrower = moveToOpWithResults(op, ValueRange(kept).getTypes());
    ValueRange replacements = narrower->getResults();
    for (auto [result, replacement] : llvm::zip_equal(kept, replacements))
      result.replaceAllUsesWith(replacement);
    op->erase();
  }

  Block &root;
  DenseSet<Operation *> ops;
  DenseSet<Value> values;
  Values pending;
};

} // namespace

void removeUnused(Block &block) {
  Liveness liveness(block);
  liveness.keepEffects();
  liveness.sweep(block);
}

DenseSet<Value> findNeededArguments(Operation *loop, ValueRange values) {
  Liveness liveness(bodyOf(loop));
  liveness.keepWithSources(values);
  DenseSet<Value> needed;
  for (bool hasGrown = true; std::exchange(hasGrown, false);) {
    for (auto [argument, next] : llvm::zip_equal(carriedBy(loop), yieldedBy(bodyOf(loop)))) {
      if (liveness.isLive(argument) && needed.insert(argument).second) {
        liveness.keepWithSources(next);
        hasGrown = true;
      }
    }
  }
  return needed;
}

} // namespace mlir::dh::rules
