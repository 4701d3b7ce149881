#include "Chaining.h"
#include "HostLoops.h"
#include "Lowering.h"
#include "Outlining.h"

#include "downhaul/Codegen/Passes.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Iterators.h"

namespace mlir::dh {
#define GEN_PASS_DEF_FUSE
#include "downhaul/Codegen/Passes.h.inc"
} // namespace mlir::dh

using namespace mlir;
using namespace mlir::dh;

namespace {

Operation *launchMatmul(const Matmul &matmul, HostBuilder &host) {
  auto mixedLayout = [&](const Layout &layout) {
    Sizes numbers{layout.offset};
    numbers.append(layout.strides);
    return host.mixed(numbers);
  };
  host.setLoc(matmul.loc);
  MixedSizes sizes = host.mixed(matmul.sizes);
  MixedSizes lhs = mixedLayout(matmul.lhs);
  MixedSizes rhs = mixedLayout(matmul.rhs);
  auto valuesOf = [&](const Sizes &folds) {
    return llvm::map_to_vector(folds, [&](const SizeExpr &number) { return host.valueOf(number); });
  };
  SmallVector<Value> rowFolds = valuesOf(matmul.rowFolds);
  SmallVector<Value> depthFolds = valuesOf(matmul.depthFolds);
  return host.create<dhk::MatmulOp>(matmul.lhs.buffer, matmul.rhs.buffer, matmul.product,
                                    sizes.dynamic, sizes.statics, lhs.dynamic, lhs.statics,
                                    rhs.dynamic, rhs.statics, rowFolds, depthFolds, matmul.packed);
}

/// Moves launches into a chain, which holds its own scratch. Their size arithmetic stays outside.
void chainLaunches(ArrayRef<Operation *> launches, const Step &step, HostBuilder &host) {
  std::vector<MixedSizes> lengths;
  for (const auto &[buffer, length] : step.scratch)
    lengths.push_back(host.mixed(length));
  Block &body = host.create<dhk::ChainOp>().getBodyRegion().emplaceBlock();
  auto builder = ImplicitLocOpBuilder::atBlockEnd(host.getLoc(), &body);
  for (auto [scratch, length] : llvm::zip_equal(step.scratch, lengths)) {
    Value buffer = scratch.first;
    buffer.replaceAllUsesWith(
        builder.create<dhk::ScratchOp>(buffer.getType(), length.dynamic, length.statics));
  }
  for (Operation *launch : launches)
    launch->moveBefore(&body, body.end());
}

/// Replaces a function's graph with host code.
LogicalResult fuse(func::FuncOp function, Target target, KernelTable &kernels,
                   ArrayRef<SizeEquation> known = {}, DenseSet<Value> relocated = {}) {
  Region hostCode;
  HostBuilder host(function.getLoc(), function.getContext());
  host.setInsertionPointToEnd(&hostCode.emplaceBlock());
  ExprPool pool;
  size_t relocatedBefore = relocated.size();
  FailureOr<std::vector<Segment>> segments =
      Lowering(function, target, host, pool, relocated).run(known);
  if (failed(segments))
    return failure();

  if (known.empty() && !host.getEquations().empty())
    return fuse(function, target, kernels, host.getEquations(), std::move(relocated));
  if (relocated.size() != relocatedBefore)
    return fuse(function, target, kernels, known, std::move(relocated));

  std::vector<Step> steps;
  for (Segment &segment : *segments)
    for (auto &work : groupStages(std::move(segment.stages), target, pool))
      steps.push_back({{std::move(work)}, segment.end});
  UserCounts users = countUsers(steps);
  if (target == Target::Cpu)
    steps = formChains(std::move(steps), users, pool);
  for (const Step &step : steps) {
    host.setInsertionPoint(step.before);
    SmallVector<Operation *> launches;
    for (const auto &work : step.works) {
      const auto *matmul = std::get_if<Matmul>(&work);
      launches.push_back(matmul ? launchMatmul(*matmul, host)
                                : outline(std::get<Group>(work), target, users, host, kernels));
    }
    if (launches.size() > 1)
      chainLaunches(launches, step, host);
  }

  hostCode.walk<WalkOrder::PostOrder, ReverseIterator>([](Operation *op) {
    if (op->getNumResults() == 1 && op->getNumRegions() == 0 && op->use_empty())
      op->erase();
  });
  function.getBody().takeBody(hostCode);
  if (target == Target::Cpu)
    tidyHostLoops(function.getBody());
  function.setFunctionType(host.getFunctionType({}, {}));
  function.removeArgAttrsAttr();
  function.removeResAttrsAttr();
  return success();
}

struct FusePass : dh::impl::FuseBase<FusePass> {
  using Base::Base;

  void runOnOperation() override {
    if (target != "cpu" && target != "cuda") {
      getOperation().emitError("target must be cpu or cuda");
      return signalPassFailure();
    }
    SmallVector<func::FuncOp> functions;
    for (Operation &op : *getOperation().getBody()) {
      if (!isa<func::FuncOp>(op)) {
        op.emitOpError("cannot be compiled: a module must hold only functions");
        return signalPassFailure();
      }
      functions.push_back(cast<func::FuncOp>(op));
    }
    KernelTable kernels(getOperation());
    for (func::FuncOp function : functions)
      if (failed(fuse(function, target == "cuda" ? Target::Cuda : Target::Cpu, kernels)))
        return signalPassFailure();
  }
};

} // namespace
