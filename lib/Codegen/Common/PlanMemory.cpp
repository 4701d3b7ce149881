#include "downhaul/Codegen/KernelOps.h"
#include "downhaul/Codegen/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "llvm/ADT/SetVector.h"

#include <map>
#include <set>

namespace mlir::dh {
#define GEN_PASS_DEF_PLANMEMORY
#include "downhaul/Codegen/Passes.h.inc"
} // namespace mlir::dh

using namespace mlir;

namespace {

/// Larger buffers are left to fail on their own at run time, so that offsets cannot overflow.
constexpr int64_t kLargestPlacedCount = int64_t{1} << 36;

/// On a module, this gives each buffer a block of its own, whose bounds an allocator can check.
constexpr llvm::StringLiteral kSeparateBuffers = "dhk.separate_buffers";

/// Best-fit allocation of offsets in an arena that grows as needed.
class Arena {
public:
  int64_t allocate(int64_t bytes) {
    auto fit = gapsBySize.lower_bound({bytes, 0});
    if (fit != gapsBySize.end()) {
      auto [size, offset] = *fit;
      removeGap(offset);
      if (size > bytes)
        addGap(offset + bytes, size - bytes);
      return offset;
    }
    int64_t offset = takeGapEndingAt(end);
    end = offset + bytes;
    return offset;
  }

  void free(int64_t offset, int64_t bytes) {
    int64_t stop = offset + bytes;
    if (gaps.count(stop) != 0)
      stop += removeGap(stop);
    int64_t start = takeGapEndingAt(offset);
    addGap(start, stop - start);
  }

  int64_t size() const { return end; }

private:
  void addGap(int64_t offset, int64_t size) {
    gaps[offset] = size;
    gapsBySize.emplace(size, offset);
  }

  int64_t removeGap(int64_t offset) {
    int64_t size = gaps.extract(offset).mapped();
    gapsBySize.erase({size, offset});
    return size;
  }

  /// Removes the gap that ends at `offset`, if there is one, and returns where free space starts.
  int64_t takeGapEndingAt(int64_t offset) {
    auto after = gaps.lower_bound(offset);
    if (after == gaps.begin())
      return offset;
    auto [start, size] = *std::prev(after);
    return start + size == offset ? offset - removeGap(start) : offset;
  }

  std::map<int64_t, int64_t> gaps;
  std::set<std::pair<int64_t, int64_t>> gapsBySize;
  int64_t end = 0;
};

/// The bytes that a buffer takes in the arena, if it belongs there.
std::optional<int64_t> placedBytes(dhk::AllocOp alloc) {
  std::optional<int64_t> count = getConstantIntValue(alloc.getCount());
  if (!count || *count < 0 || *count > kLargestPlacedCount)
    return std::nullopt;
  int64_t bytes = *count * dhk::bytesOf(dhk::elementTypeOf(alloc));
  return llvm::alignTo(std::max<int64_t>(bytes, 1), dhk::kAlignment);
}

/// Gives each buffer its lifetime, and each of static size its offset in the arena.
class Planner {
public:
  explicit Planner(bool usesArena) : usesArena(usesArena) {}

  /// A buffer lives from its first use to its last. A loop or branch counts as one use of all
  /// that it uses from outside.
  void plan(Block &block) {
    SmallVector<std::pair<Operation *, llvm::SmallSetVector<dhk::AllocOp, 8>>> uses;
    DenseMap<Value, Operation *> lastUsers;
    DenseSet<Value> unplanned, swapped;
    for (Operation &op : block) {
      auto &used = uses.emplace_back(&op, llvm::SmallSetVector<dhk::AllocOp, 8>()).second;
      op.walk([&](Operation *user) {
        for (Value operand : user->getOperands()) {
          auto alloc = operand.getDefiningOp<dhk::AllocOp>();
          if (!alloc || alloc->getBlock() != &block)
            continue;
          used.insert(alloc);
          lastUsers[alloc] = &op;
          if (isa<dhk::ResultOp, dhk::FreeOp>(user))
            unplanned.insert(alloc);
          if (isa<dhk::SwapOp>(user))
            swapped.insert(alloc);
        }
      });
    }

    DenseSet<Value> started;
    for (auto &[op, used] : uses) {
      for (dhk::AllocOp alloc : used) {
        if (!started.insert(alloc).second)
          continue;
        alloc->moveBefore(op);
        std::optional<int64_t> bytes = placedBytes(alloc);
        if (usesArena && bytes && !unplanned.contains(alloc) && !swapped.contains(alloc))
          offsets[alloc] = arena.allocate(*bytes);
      }
      for (Region &region : op->getRegions())
        for (Block &inner : region)
          plan(inner);
      OpBuilder builder(op->getContext());
      builder.setInsertionPointAfter(op);
      for (dhk::AllocOp alloc : used) {
        if (lastUsers[alloc] != op || unplanned.contains(alloc))
          continue;
        if (offsets.contains(alloc))
          arena.free(offsets[alloc], *placedBytes(alloc));
        else
          builder.create<dhk::FreeOp>(alloc.getLoc(), alloc);
      }
    }
  }

  bool usesArena;
  Arena arena;
  llvm::MapVector<dhk::AllocOp, int64_t> offsets;
};

struct PlanMemoryPass : dh::impl::PlanMemoryBase<PlanMemoryPass> {
  void runOnOperation() override {
    if (getOperation().isExternal())
      return;
    Planner planner(!getOperation()->getParentOp()->hasAttr(kSeparateBuffers));
    planner.plan(getOperation().front());
    if (!planner.offsets.empty())
      placeInArena(getOperation().front(), planner.offsets, planner.arena.size());
  }

  void placeInArena(Block &block, const llvm::MapVector<dhk::AllocOp, int64_t> &offsets,
                    int64_t bytes) {
    Location loc = getOperation().getLoc();
    auto builder = OpBuilder::atBlockBegin(&block);
    Value words = builder.create<arith::ConstantIndexOp>(loc, bytes / 8);
    Value arena = builder.create<dhk::AllocOp>(
        loc, MemRefType::get({ShapedType::kDynamic}, builder.getI64Type()), words);
    for (auto [alloc, offset] : offsets) {
      builder.setInsertionPoint(alloc);
      Operation *count = alloc.getCount().getDefiningOp();
      alloc->replaceAllUsesWith(
          builder.create<dhk::PlaceOp>(alloc.getLoc(), alloc.getType(), arena, offset));
      alloc.erase();
      if (count->use_empty())
        count->erase();
    }
    builder.setInsertionPoint(block.getTerminator());
    builder.create<dhk::FreeOp>(loc, arena);
  }
};

} // namespace
