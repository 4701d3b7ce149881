// Two ops merge if they are equal and no write came between them to what they read. A clock counts
// writes, and the time of the last one that an op can see is part of its key.

#include "downhaul/Dialect/Dialect.h"
#include "downhaul/Transforms/Passes.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Interfaces/FunctionInterfaces.h"

namespace mlir::dh {

#define GEN_PASS_DEF_CSEPASS
#include "downhaul/Transforms/Passes.h.inc"

namespace {

using Time = uint64_t;

/// When each piece of storage was last written. A value whose storage is unknown, such as a
/// region's argument, may alias any other.
class WriteHistory {
public:
  void addStorage(Value value) { storageOf[value] = value; }

  void addAlias(Value alias, Value source) {
    if (Value storage = storageOf.lookup(source))
      storageOf[alias] = storage;
  }

  /// `target` may be null, for a write to anything.
  void recordWrite(Value target) {
    Value storage = storageOf.lookup(target);
    (storage ? lastWrite[storage] : lastUnknownWrite) = ++now;
  }

  Time getLastWrite(Value source) const {
    Value storage = storageOf.lookup(source);
    return storage ? std::max(lastWrite.lookup(storage), lastUnknownWrite) : now;
  }

  bool wroteUnknownStorage() const { return lastUnknownWrite != 0; }

private:
  DenseMap<Value, Value> storageOf;
  DenseMap<Value, Time> lastWrite;
  Time now = 0;
  Time lastUnknownWrite = 0;
};

SmallVector<Value, 4> getCanonicalOperands(Operation *op) {
  SmallVector<Value, 4> operands(op->getOperands());
  auto conditional = dyn_cast<MayCommuteOpInterface>(op);
  if (op->hasTrait<OpTrait::IsCommutative>() || (conditional && conditional.commutes()))
    llvm::sort(operands, [](Value lhs, Value rhs) { return lhs.getImpl() < rhs.getImpl(); });
  return operands;
}

/// Hashes what an op is, whatever it is applied to.
llvm::hash_code hashKind(Operation *op) {
  return llvm::hash_combine(op->getName(), op->getRawDictionaryAttrs(), op->hashProperties(),
                            TypeRange(op->getResultTypes()));
}

/// Attributes are compared by identity, which keeps 1, 1.0 and true, and 0.0 and -0.0, apart.
bool areEqual(Operation *lhs, Operation *rhs) {
  auto haveEqualBodies = [](Region &left, Region &right) {
    return OperationEquivalence::isRegionEquivalentTo(&left, &right,
                                                      OperationEquivalence::IgnoreLocations);
  };
  return lhs->getName() == rhs->getName() &&
         lhs->getRawDictionaryAttrs() == rhs->getRawDictionaryAttrs() &&
         lhs->getName().compareOpProperties(lhs->getPropertiesStorage(),
                                            rhs->getPropertiesStorage()) &&
         lhs->getResultTypes() == rhs->getResultTypes() &&
         getCanonicalOperands(lhs) == getCanonicalOperands(rhs) &&
         llvm::equal(lhs->getRegions(), rhs->getRegions(), haveEqualBodies);
}

struct Expression {
  Operation *op = nullptr;
  Time lastWrite = 0;
  unsigned hash = 0;

  static Expression of(Operation *op, Time lastWrite) {
    SmallVector<Value, 4> operands = getCanonicalOperands(op);
    llvm::hash_code hash = llvm::hash_combine(hashKind(op), lastWrite, ArrayRef<Value>(operands));
    for (Region &region : op->getRegions())
      for (Operation &inner : region.getOps())
        hash = llvm::hash_combine(hash, hashKind(&inner));
    return {op, lastWrite, static_cast<unsigned>(hash)};
  }
};

struct ExpressionInfo {
  static Expression getEmptyKey() { return {DenseMapInfo<Operation *>::getEmptyKey()}; }
  static Expression getTombstoneKey() { return {DenseMapInfo<Operation *>::getTombstoneKey()}; }
  static unsigned getHashValue(const Expression &expression) { return expression.hash; }

  static bool isEqual(const Expression &lhs, const Expression &rhs) {
    if (lhs.op == rhs.op)
      return true;
    if (rhs.op == getEmptyKey().op || rhs.op == getTombstoneKey().op)
      return false;
    return lhs.hash == rhs.hash && lhs.lastWrite == rhs.lastWrite && areEqual(lhs.op, rhs.op);
  }
};

/// Merges within one block.
class Merger {
public:
  void addStorage(Value value) { history.addStorage(value); }

  void run(Block &block) {
    for (Operation &op : llvm::make_early_inc_range(block))
      if (std::optional<Time> lastWrite = recordEffects(&op))
        merge(&op, *lastWrite);
    for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
      if (isOpTriviallyDead(&op))
        op.erase();
  }

private:
  void merge(Operation *op, Time lastWrite) {
    auto [earlier, isNew] = available.insert(Expression::of(op, lastWrite));
    if (!isNew) {
      op->replaceAllUsesWith(earlier->op);
      op->erase();
    } else if (isa<ViewOpInterface>(op)) {
      history.addAlias(op->getResult(0), op->getOperand(0));
    }
  }

  /// Gives the time of the last write that `op` can see, or nothing if it must not merge.
  std::optional<Time> recordEffects(Operation *op) {
    if (op->getNumRegions() != 0)
      return recordRegionEffects(op);
    if (op->hasTrait<OpTrait::IsTerminator>())
      return std::nullopt;
    if (op->hasTrait<Assertion>())
      return 0;
    auto declared = dyn_cast<MemoryEffectOpInterface>(op);
    if (!declared) {
      history.recordWrite(nullptr);
      return std::nullopt;
    }

    SmallVector<MemoryEffects::EffectInstance> effects;
    declared.getEffects(effects);
    Time lastWrite = 0;
    bool onlyReads = true;
    for (const MemoryEffects::EffectInstance &effect : effects) {
      bool isMemory = effect.getResource() == SideEffects::DefaultResource::get();
      if (isMemory && isa<MemoryEffects::Read>(effect.getEffect())) {
        lastWrite = std::max(lastWrite, history.getLastWrite(effect.getValue()));
        continue;
      }
      onlyReads = false;
      if (!isa<MemoryEffects::Allocate>(effect.getEffect())) {
        if (isMemory)
          history.recordWrite(effect.getValue());
      } else if (effect.getValue()) {
        history.addStorage(effect.getValue());
      }
    }
    return onlyReads ? std::optional(lastWrite) : std::nullopt;
  }

  std::optional<Time> recordRegionEffects(Operation *op) {
    bool writes = false;
    for (Region &region : op->getRegions()) {
      for (Block &block : region) {
        Merger inner;
        inner.run(block);
        writes |= inner.history.wroteUnknownStorage();
      }
    }
    if (!isa<RegionOpInterface>(op)) {
      if (!isMemoryEffectFree(op))
        history.recordWrite(nullptr);
      return std::nullopt;
    }
    // Its regions are isolated: they reach storage only through its operands.
    for (Value operand : op->getOperands())
      if (writes && isa<ArrayType>(operand.getType()))
        history.recordWrite(operand);
    return isMemoryEffectFree(op) ? std::optional<Time>(0) : std::nullopt;
  }

  WriteHistory history;
  DenseSet<Expression, ExpressionInfo> available;
};

struct CsePass : impl::CsePassBase<CsePass> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<FunctionOpInterface>()) {
      for (Block &block : function.getFunctionBody()) {
        Merger merger;
        // Callers pass overlapping arrays as views of one argument.
        for (Value argument : function.getArguments())
          if (isa<ArrayType>(argument.getType()))
            merger.addStorage(argument);
        merger.run(block);
      }
    }
  }
};

} // namespace
} // namespace mlir::dh
