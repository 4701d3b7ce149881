#include "Outlining.h"
#include "ScalarFunctions.h"

#include "downhaul/Codegen/Explain.h"

#include "mlir/IR/OperationSupport.h"
#include "llvm/ADT/MapVector.h"

using namespace mlir;
using namespace mlir::dh;

namespace {

/// With this many rows, further axes do more good inside the loops.
constexpr int64_t kPlentyOfRows = 32;
/// The elements of a row that several loops can pass on through the nearest cache.
constexpr int64_t kShortRow = 4096;

/// Further kernels that differ only in their numbers share one that takes them at run time.
constexpr unsigned kMostSpecialCases = 6;
/// Sizes and strides up to this decide the schedule, and so stay static even there.
constexpr int64_t kSmallNumber = 4;

/// Whether axes `axis` and `axis + 1` of a loop can be walked as one.
bool canCollapse(const Loop &loop, unsigned axis) {
  auto isNested = [&](const Layout &layout) {
    return layout.strides[axis] == layout.strides[axis + 1] * loop.shape[axis + 1];
  };
  return llvm::all_of(loop.stores, [&](const Store &store) { return isNested(store.target); }) &&
         llvm::all_of(loop.nodes(), [&](const Expr *node) {
           return !node->hasLayout() || isNested(node->layout);
         });
}

Location locationOf(const Store &store, const Loop &loop) {
  return store.origin ? Location(store.origin) : loop.loc;
}

Location locationOf(const Loop &loop) { return locationOf(loop.stores.back(), loop); }

class KernelBuilder {
public:
  KernelBuilder(const Group &group, Target target, const UserCounts &users, bool isGeneral)
      : group(group), isGeneral(isGeneral),
        builder(locationOf(group.loops.back()), group.loops.back().loc.getContext()) {
    chooseSharedAxes(target);
    kernel = builder.create<dhk::KernelOp>(
        "kernel", rowAxes.size(), group.isChained && !group.product, group.product != nullptr);
    owner = kernel;
    builder.setInsertionPointToStart(&kernel.getBodyRegion().emplaceBlock());
    shrinkPrivateBuffers(users);
    if (group.product)
      addScratch(group.product, group.loops.front().shape.back());
    for (const Loop &loop : group.loops)
      buildLoop(loop);
  }

  dhk::KernelOp getKernel() const { return kernel; }

  /// Launches `equal` if there is one, and otherwise adds this kernel to the table.
  dhk::LaunchOp launch(dhk::KernelOp equal, HostBuilder &host, KernelTable &kernels) {
    SmallVector<Value> buffers;
    Sizes offsets;
    for (const auto &[buffer, parameter] : bufferParameters) {
      buffers.push_back(buffer);
      offsets.push_back(parameter.offset);
    }
    host.setLoc(kernel.getLoc());
    MixedSizes mixed = host.mixed(offsets);
    SmallVector<Value> sizes;
    for (const auto &[size, parameter] : sizeParameters)
      sizes.push_back(host.valueOf(size));
    dhk::KernelOp callee = equal ? equal : kernels.add(std::move(owner));
    auto op = host.create<dhk::LaunchOp>(callee.getSymName(), buffers, mixed.dynamic, mixed.statics,
                                         sizes);
    if (isa<OpaqueLoc>(kernel.getLoc())) {
      SmallVector<Attribute> origins;
      kernel->walk([&](Operation *inner) { origins.push_back(LocationAttr(inner->getLoc())); });
      op->setAttr(explain::kOriginsAttr, host.getArrayAttr(origins));
    }
    return op;
  }

private:
  struct BufferParameter {
    Value value;
    /// The launch passes this, so that kernels that differ only in offsets are equal.
    SizeExpr offset;
  };

  void chooseSharedAxes(Target target) {
    bool mayShareFewer = target == Target::Cpu && !group.isChained;
    shared = group.isTiny() && mayShareFewer ? 0 : group.shared;
    for (unsigned axis = 0; axis < shared; ++axis)
      if (axis + 1 == shared ||
          !llvm::all_of(group.loops, [&](const Loop &loop) { return canCollapse(loop, axis); }))
        rowAxes.push_back(axis);

    while (mayShareFewer && rowAxes.size() > 1) {
      unsigned fewer = rowAxes[rowAxes.size() - 2] + 1;
      auto hasShortRows = [&](const Loop &loop) {
        return productOf(ArrayRef(loop.shape).drop_front(fewer)).estimate() <= kShortRow;
      };
      SizeExpr rows = productOf(ArrayRef(group.loops.front().shape).take_front(fewer));
      if (rows.estimate() < kPlentyOfRows ||
          (group.loops.size() > 1 && !llvm::all_of(group.loops, hasShortRows)))
        break;
      rowAxes.pop_back();
      shared = fewer;
    }
  }

  void shrinkPrivateBuffers(const UserCounts &users) {
    DenseMap<Value, const Loop *> firstUsers;
    DenseSet<Value> inSeveralLoops;
    for (const Loop &loop : group.loops)
      for (const Access &access : loop.accesses())
        if (firstUsers.try_emplace(access.layout->buffer, &loop).first->second != &loop)
          inSeveralLoops.insert(access.layout->buffer);

    DenseSet<Value> seen;
    for (const Loop &loop : group.loops) {
      for (const Store &store : loop.stores) {
        Value buffer = store.target.buffer;
        if (!seen.insert(buffer).second || !store.fillsBuffer || users.lookup(buffer) > 1)
          continue;
        if (!inSeveralLoops.contains(buffer) && !store.combiner)
          inRegisters.insert(buffer);
        else if (shared > 0)
          addScratch(buffer, store.target.strides[shared - 1]);
      }
    }
  }

  void addScratch(Value buffer, const SizeExpr &rowLength) {
    MixedSizes count = mixed(rowLength);
    scratch[buffer] =
        builder.create<dhk::ScratchOp>(buffer.getType(), count.dynamic, count.statics);
  }

  Value parameterFor(const SizeExpr &size) {
    for (const auto &[known, parameter] : sizeParameters)
      if (known == size)
        return parameter;
    Value parameter = kernel.getBody()->addArgument(builder.getIndexType(), kernel.getLoc());
    sizeParameters.emplace_back(size, parameter);
    return parameter;
  }

  MixedSizes mixed(ArrayRef<SizeExpr> sizes) {
    return {sizes, [&](const SizeExpr &size) {
              bool isPassed =
                  !size.isStatic() || (isGeneral && std::abs(size.estimate()) > kSmallNumber);
              return isPassed ? parameterFor(size) : Value();
            }};
  }

  /// The kernel's name for a layout's buffer, and the layout on the collapsed axes.
  std::pair<Value, MixedSizes> address(const Layout &layout, ArrayRef<unsigned> axes) {
    Sizes numbers{layout.offset};
    Value buffer = scratch.lookup(layout.buffer);
    for (unsigned axis : axes)
      numbers.push_back(buffer && axis < shared ? 0 : layout.strides[axis]);
    if (layout.buffer && !buffer) {
      if (!bufferParameters.contains(layout.buffer)) {
        Value parameter = kernel.getBody()->insertArgument(
            bufferParameters.size(), layout.buffer.getType(), kernel.getLoc());
        bufferParameters[layout.buffer] = {parameter, layout.offset};
      }
      const BufferParameter &parameter = bufferParameters[layout.buffer];
      buffer = parameter.value;
      numbers.front() = layout.offset - parameter.offset;
    }
    return {buffer, mixed(numbers)};
  }

  void buildLoop(const Loop &loop) {
    // Each collapsed axis has the stride of the innermost axis in it.
    SmallVector<unsigned> axes = rowAxes;
    unsigned rank = loop.shape.size();
    unsigned firstReduced = rank - loop.reduced;
    for (unsigned axis = shared; axis < rank; ++axis)
      if (axis + 1 == rank || axis + 1 == firstReduced || !canCollapse(loop, axis))
        axes.push_back(axis);
    Sizes shape;
    unsigned next = 0;
    for (unsigned axis : axes) {
      shape.push_back(productOf(ArrayRef(loop.shape).slice(next, axis + 1 - next)));
      next = axis + 1;
    }

    builder.setLoc(locationOf(loop));
    MixedSizes sizes = mixed(shape);
    int64_t reduced = llvm::count_if(axes, [&](unsigned axis) { return axis >= firstReduced; });
    auto op = builder.create<dhk::LoopOp>(sizes.dynamic, sizes.statics, reduced, loop.ordered,
                                          loop.sorted);
    OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPointToStart(&op.getBodyRegion().emplaceBlock());
    values.clear();
    justStored.clear();
    for (const Store &store : loop.stores) {
      builder.setLoc(locationOf(store, loop));
      buildStore(store, axes);
    }

    // Some scalar functions compute more than is asked of them.
    for (Operation &scalar : llvm::make_early_inc_range(llvm::reverse(*op.getBody())))
      if (scalar.getNumResults() == 1 && scalar.use_empty())
        scalar.erase();
  }

  void buildStore(const Store &store, ArrayRef<unsigned> axes) {
    Value value = build(store.value, axes);
    Value buffer = store.target.buffer;
    if (!inRegisters.contains(buffer)) {
      Value indirect = store.indirect ? build(store.indirect, axes) : Value();
      auto [parameter, layout] = address(store.target, axes);
      builder.create<dhk::StoreOp>(
          value, parameter, layout.dynamic, layout.statics, indirect,
          store.combiner ? CombinerAttr::get(builder.getContext(), *store.combiner) : nullptr);
    }
    justStored.emplace_back(&store.target, value);
    // After a write in place, the same formula has another value.
    if (llvm::any_of(values, [&](auto known) { return known.first->layout.buffer == buffer; }))
      values.clear();
  }

  Value build(const Expr *root, ArrayRef<unsigned> axes) {
    Location ofStore = builder.getLoc();
    for (const Expr *node : nodesOf(root)) {
      if (values.contains(node))
        continue;
      builder.setLoc(node->origin ? Location(node->origin) : ofStore);
      SmallVector<Value> operands;
      for (const Expr *operand : node->operands) {
        operands.push_back(values.at(operand));
        Operation *leaf = operands.back().getDefiningOp();
        if (!operand->origin && isa<dhk::LoadOp, arith::ConstantOp>(leaf))
          leaf->setLoc(builder.getLoc());
      }
      values[node] = buildNode(*node, operands, axes);
    }
    builder.setLoc(ofStore);
    return values.at(root);
  }

  Value buildNode(const Expr &node, ValueRange operands, ArrayRef<unsigned> axes) {
    if (node.kind == Expr::Constant)
      return builder.create<arith::ConstantOp>(scalarConstantOf(cast<TypedAttr>(node.attribute)));
    if (node.kind == Expr::Apply)
      return emitScalarFunction(builder, node.function, node.attribute, node.operands.front()->type,
                                node.type, operands);
    for (auto [target, value] : llvm::reverse(justStored))
      if (node.isDirectLoad() && *target == node.layout)
        return value;
    auto [buffer, layout] = address(node.layout, axes);
    Type type = dhk::scalarTypeOf(node.type);
    if (node.kind == Expr::Index)
      return builder.create<dhk::IndexOp>(type, layout.dynamic, layout.statics);
    return builder.create<dhk::LoadOp>(type, buffer, layout.dynamic, layout.statics,
                                       operands.empty() ? Value() : operands.front());
  }

  const Group &group;
  /// Whether static numbers are parameters too.
  bool isGeneral;
  ImplicitLocOpBuilder builder;
  dhk::KernelOp kernel;
  OwningOpRef<dhk::KernelOp> owner;
  /// How many of the loops' axes make up a row, and the innermost axis of each collapsed one.
  unsigned shared = 0;
  SmallVector<unsigned> rowAxes;

  llvm::MapVector<Value, BufferParameter> bufferParameters;
  SmallVector<std::pair<SizeExpr, Value>> sizeParameters;
  DenseSet<Value> inRegisters;
  DenseMap<Value, Value> scratch;

  DenseMap<const Expr *, Value> values;
  SmallVector<std::pair<const Layout *, Value>> justStored;
};

} // namespace

static llvm::hash_code hashOf(dhk::KernelOp kernel) {
  llvm::hash_code hash = llvm::hash_value(kernel.getShared());
  kernel.getBodyRegion().walk([&](Operation *op) {
    hash = llvm::hash_combine(
        hash, OperationEquivalence::computeHash(op, OperationEquivalence::ignoreHashValue,
                                                OperationEquivalence::ignoreHashValue,
                                                OperationEquivalence::IgnoreLocations));
  });
  return hash;
}

dhk::KernelOp KernelTable::find(dhk::KernelOp kernel) {
  for (dhk::KernelOp other : kernels[hashOf(kernel)])
    if (other.getShared() == kernel.getShared() && other.getChained() == kernel.getChained() &&
        other.getEpilogue() == kernel.getEpilogue() &&
        OperationEquivalence::isRegionEquivalentTo(&other.getBodyRegion(), &kernel.getBodyRegion(),
                                                   OperationEquivalence::IgnoreLocations))
      return other;
  return nullptr;
}

dhk::KernelOp KernelTable::add(OwningOpRef<dhk::KernelOp> kernel) {
  kernel->setSymName(("kernel" + Twine(count++)).str());
  symbols.insert(*kernel);
  kernels[hashOf(*kernel)].push_back(*kernel);
  return kernel.release();
}

unsigned KernelTable::countSpecialCase(dhk::KernelOp general) {
  return ++specialCases[hashOf(general)];
}

dhk::LaunchOp dh::outline(const Group &group, Target target, const UserCounts &users,
                          HostBuilder &host, KernelTable &kernels) {
  KernelBuilder special(group, target, users, /*isGeneral=*/false);
  dhk::KernelOp equal = kernels.find(special.getKernel());
  if (!equal) {
    KernelBuilder general(group, target, users, /*isGeneral=*/true);
    if (kernels.countSpecialCase(general.getKernel()) > kMostSpecialCases)
      return general.launch(kernels.find(general.getKernel()), host, kernels);
  }
  return special.launch(equal, host, kernels);
}
