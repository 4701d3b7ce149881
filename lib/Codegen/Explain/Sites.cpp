#include "Sites.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::dh;
using namespace mlir::dh::explain;

Sites::Sites(Operation *module) : symbols(module) {
  // Code that measures sites is built before any pass has needed this dialect.
  module->getContext()->loadDialect<LLVM::LLVMDialect>();
  auto add = [&](Operation *op) {
    numbers[op] = sites.size();
    sites.push_back(op);
  };
  add(symbols.lookup("main"));
  main()->walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (isa<scf::ForOp, scf::WhileOp>(op) && siteOf(op) == 0)
      add(op);
    if (!isa<dhk::LaunchOp, dhk::MatmulOp, dhk::ChainOp, dhk::SortOp>(op))
      return WalkResult::advance();
    add(op);
    return WalkResult::skip();
  });
}

unsigned Sites::siteOf(Operation *op) const {
  while (!numbers.contains(op))
    op = op->getParentOp();
  return numbers.at(op);
}

dhk::KernelOp Sites::kernelOf(dhk::LaunchOp launch) const {
  return symbols.lookup<dhk::KernelOp>(launch.getKernel());
}

bool Sites::hasEpilogue(dhk::MatmulOp matmul) const {
  auto next = dyn_cast_or_null<dhk::LaunchOp>(matmul->getNextNode());
  return next && kernelOf(next).getEpilogue();
}

namespace {

enum Member : uint8_t { Launches, Bytes, Singles, Doubles };

/// A bit for each axis of a loop.
using Axes = uint64_t;
constexpr Axes kAllAxes = ~Axes{0};

Int volumeOf(ArrayRef<Int> sizes, Axes axes) {
  Int volume = 1;
  for (auto [axis, size] : llvm::enumerate(sizes))
    if (axes >> axis & 1)
      volume = volume * size;
  return volume;
}

Axes movingAxes(ArrayRef<Int> strides) {
  Axes axes = 0;
  for (auto [axis, stride] : llvm::enumerate(strides))
    axes |= Axes{!stride.is(0)} << axis;
  return axes;
}

/// The least and the greatest distance from the first element of a box to another.
std::pair<Int, Int> reachOf(ArrayRef<Int> sizes, ArrayRef<Int> strides) {
  Int low = 0, high = 0;
  for (auto [size, stride] : llvm::zip_equal(sizes, strides)) {
    low = low + min(stride, 0) * (size - 1);
    high = high + max(stride, 0) * (size - 1);
  }
  return {low, high};
}

int64_t flopsOf(Operation &op) {
  if (!isa<arith::ArithDialect, math::MathDialect>(op.getDialect()) ||
      !isa<FloatType>(op.getResult(0).getType()) ||
      isa<arith::ConstantOp, arith::SelectOp, CastOpInterface>(op))
    return 0;
  return isa<math::FmaOp>(op) ? 2 : 1;
}

void addFlops(Amounts &amounts, Type type, Int count) {
  Int &total = amounts[type.isF64() ? Doubles : Singles];
  total = total + count;
}

void addBytes(Amounts &amounts, Value buffer, Int elements) {
  if (!isa_and_nonnull<dhk::ScratchOp, dhk::LocalOp>(buffer.getDefiningOp()))
    amounts[Bytes] = amounts[Bytes] + elements * dhk::bytesOf(dhk::elementTypeOf(buffer));
}

/// Estimates how many distinct elements of a buffer some accesses reach: as many as each reaches,
/// but no more than lie between the lowest and the highest.
class Coverage {
public:
  void addIndirect(Int count) { indirect = indirect + count; }

  void add(ArrayRef<Int> sizes, ArrayRef<Int> layout) {
    auto [low, high] = reachOf(sizes, layout.drop_front());
    boxes.push_back({volumeOf(sizes, movingAxes(layout.drop_front())), layout.front(), low, high});
  }

  Int count() const {
    if (boxes.empty())
      return indirect;
    const Box &first = boxes.front();
    Int sum = first.count, low = first.low, high = first.high;
    for (const Box &box : llvm::drop_begin(boxes)) {
      Int distance = box.offset - first.offset;
      sum = sum + box.count;
      low = min(low, distance + box.low);
      high = max(high, distance + box.high);
    }
    return indirect + min(sum, max(high - low + 1, 0));
  }

private:
  struct Box {
    Int count, offset, low, high;
  };

  SmallVector<Box, 2> boxes;
  Int indirect = 0;
};

class WorkCounter {
public:
  using Listener = function_ref<void(Emitter &, unsigned, const Amounts &)>;

  WorkCounter(const Sites &sites, Listener whenRun)
      : sites(sites), whenRun(whenRun), emitter(sites.main().getLoc(), &sites.main().front()),
        known(sites.all().size()) {}

  std::vector<Work> run() {
    SmallVector<Block *> blocks;
    sites.main()->walk([&](Block *block) {
      if (!isa<dhk::ChainOp>(block->getParentOp()))
        blocks.push_back(block);
    });
    for (Block *block : blocks)
      record(sites.siteOf(block->getParentOp()), block->getTerminator(), ofScalarCode(*block));

    known.front()[Launches] = 1;
    for (Operation *site : sites.all().drop_front()) {
      emitter.setInsertionPoint(site);
      Amounts amounts{1};
      if (!isa<scf::ForOp, scf::WhileOp>(site))
        site->walk([&](Operation *step) {
          TypeSwitch<Operation *>(step).Case<dhk::LaunchOp, dhk::MatmulOp, dhk::SortOp>(
              [&](auto op) { add(op, amounts); });
        });
      record(sites.siteOf(site), site, amounts);
    }
    return std::move(known);
  }

private:
  Int sizeOf(Value size) {
    if (std::optional<int64_t> number = getConstantIntValue(size))
      return *number;
    return {emitter, emitter.create<arith::IndexCastOp>(emitter.getI64Type(), size)};
  }

  SmallVector<Int> resolve(ArrayRef<int64_t> statics, ValueRange dynamic) {
    SizeBindings bindings;
    for (Value size : dynamic)
      bindings.sizes[size] = sizeOf(size);
    return bindings.resolve(statics, dynamic);
  }

  /// Counts work that is done each time that `op` is. Equal trips are counted before their loop.
  void record(unsigned site, Operation *op, Amounts amounts) {
    if (llvm::all_of(amounts, [](Int amount) { return amount.is(0); }))
      return;
    auto isStatic = [&] {
      return llvm::all_of(amounts, [](Int amount) { return amount.getStatic().has_value(); });
    };
    while (isStatic() && isa<scf::ForOp>(op->getParentOp())) {
      auto loop = cast<scf::ForOp>(op = op->getParentOp());
      emitter.setInsertionPoint(loop);
      Int length = max(sizeOf(loop.getUpperBound()) - sizeOf(loop.getLowerBound()), 0);
      Int trips = ceilDiv(length, sizeOf(loop.getStep()));
      for (Int &amount : amounts)
        amount = amount * trips;
    }
    emitter.setInsertionPoint(op);
    if (!isStatic() || op->getParentOp() != sites.main())
      return whenRun(emitter, site, amounts);
    for (auto [total, amount] : llvm::zip_equal(known[site], amounts))
      total += *amount.getStatic();
  }

  static Amounts ofScalarCode(Block &block) {
    Amounts amounts;
    for (Operation &op : block) {
      TypeSwitch<Operation *>(&op).Case<dhk::LoadOp, dhk::StoreOp>(
          [&](auto access) { addBytes(amounts, access.getBuffer(), 1); });
      if (int64_t flops = flopsOf(op))
        addFlops(amounts, op.getResult(0).getType(), flops);
    }
    return amounts;
  }

  void add(dhk::SortOp sort, Amounts &amounts) {
    Int count = sizeOf(sort.getRows()) * sizeOf(sort.getLength());
    addBytes(amounts, sort.getKeys(), count);
    addBytes(amounts, sort.getOrder(), count);
  }

  void add(dhk::MatmulOp matmul, Amounts &amounts) {
    SmallVector<Int> sizes = resolve(matmul.getStaticSizes(), matmul.getSizes());
    addFlops(amounts, dhk::dtypeOf(matmul.getProduct()), productOf(sizes) * 2);
    if (!sites.hasEpilogue(matmul))
      addBytes(amounts, matmul.getProduct(), productOf(ArrayRef(sizes).drop_back()));
    Int k = sizes.pop_back_val();
    Int n = sizes.pop_back_val();
    Int m = sizes.pop_back_val();
    auto shapeOf = [&](Int rows, Int columns) {
      SmallVector<Int> shape = sizes;
      shape.append({rows, columns});
      return shape;
    };

    // The windows of a convolution overlap, and its folds say how far they reach.
    SmallVector<Int> lhs = resolve(matmul.getStaticLhsLayout(), matmul.getLhsLayout());
    lhs.erase(lhs.begin());
    auto [low, high] = reachOf(shapeOf(m, k), lhs);
    for (auto [size, folds] : {std::pair(m, matmul.getRowFolds()), {k, matmul.getDepthFolds()}})
      for (size_t run = 0; run < folds.size(); run += 2)
        high = high + max(size - 1, 0) / max(sizeOf(folds[run]), 1) * sizeOf(folds[run + 1]);
    addBytes(amounts, matmul.getLhs(),
             min(volumeOf(shapeOf(m, k), movingAxes(lhs)), max(high - low + 1, 0)));

    SmallVector<Int> rhs = resolve(matmul.getStaticRhsLayout(), matmul.getRhsLayout());
    Axes axes = movingAxes(ArrayRef(rhs).drop_front());
    if (matmul.getPacked())
      axes |= kAllAxes << sizes.size();
    addBytes(amounts, matmul.getRhs(), volumeOf(shapeOf(k, n), axes));
  }

  void add(dhk::LaunchOp launch, Amounts &amounts) {
    dhk::KernelOp kernel = sites.kernelOf(launch);
    SizeBindings bindings;
    for (auto [parameter, size] :
         llvm::zip_equal(kernel.getBody()->getArguments().take_back(launch.getSizes().size()),
                         launch.getSizes()))
      bindings.sizes[parameter] = sizeOf(size);

    // By the buffer, and whether it is loaded or stored.
    llvm::MapVector<std::pair<Value, OperationName>, Coverage> coverages;
    DenseSet<std::tuple<Value, OperationName, Attribute, Attribute>> seen;
    for (auto loop : kernel.getOps<dhk::LoopOp>()) {
      SmallVector<Int> sizes = bindings.resolve(loop.getStaticSizes(), loop.getSizes());
      // An op counts once for each position on the axes along which its value changes.
      DenseMap<Value, Axes> varying;
      auto layoutOf = [&](auto op) {
        return bindings.resolve(op.getStaticLayout(), op.getLayout());
      };
      auto cover = [&](auto access) {
        SmallVector<Int> layout = layoutOf(access);
        Axes axes =
            movingAxes(ArrayRef(layout).drop_front()) | varying.lookup(access.getIndirect());
        auto parameter = dyn_cast<BlockArgument>(access.getBuffer());
        // Each row has scratch of its own.
        if (!parameter)
          return axes | ~(kAllAxes << kernel.getShared());
        Value buffer = launch.getBuffers()[parameter.getArgNumber()];
        Coverage &coverage = coverages[{buffer, access->getName()}];
        if (access.getIndirect())
          coverage.addIndirect(volumeOf(sizes, axes));
        else if (!access.getLayout().empty() ||
                 seen.insert({buffer, access->getName(), access.getStaticLayoutAttr(),
                              loop.getStaticSizesAttr()})
                     .second)
          coverage.add(sizes, layout);
        return axes;
      };

      for (Operation &op : *loop.getBody()) {
        if (auto store = dyn_cast<dhk::StoreOp>(op)) {
          cover(store);
          if (store.getCombiner() && isa<FloatType>(store.getValue().getType()))
            addFlops(amounts, store.getValue().getType(), productOf(sizes));
          continue;
        }
        Axes axes = 0;
        if (auto load = dyn_cast<dhk::LoadOp>(op))
          axes = cover(load);
        else if (auto index = dyn_cast<dhk::IndexOp>(op))
          axes = movingAxes(ArrayRef<Int>(layoutOf(index)).drop_front());
        for (Value operand : op.getOperands())
          axes |= varying.lookup(operand);
        varying[op.getResult(0)] = axes;
        if (int64_t flops = flopsOf(op))
          addFlops(amounts, op.getResult(0).getType(), volumeOf(sizes, axes) * flops);
      }
    }
    for (const auto &[key, coverage] : coverages)
      addBytes(amounts, key.first, coverage.count());
  }

  const Sites &sites;
  Listener whenRun;
  Emitter emitter;
  std::vector<Work> known;
};

} // namespace

std::vector<Work> explain::countWork(const Sites &sites, WorkCounter::Listener whenRun) {
  return WorkCounter(sites, whenRun).run();
}
