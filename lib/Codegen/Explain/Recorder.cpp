#include "Origins.h"
#include "Sites.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/AsmState.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::dh;
using namespace mlir::dh::explain;
namespace json = llvm::json;

namespace {

constexpr int64_t kMostElementsShown = 16;

/// The text of a module, and the number that `numberOf` gives the op on each of its lines.
json::Object list(StringRef stage, Operation *module,
                  function_ref<unsigned(Operation *)> numberOf) {
  AsmState::LocationMap positions;
  AsmState state(module,
                 OpPrintingFlags().elideLargeElementsAttrs(kMostElementsShown).assumeVerified(),
                 &positions);
  std::string text;
  llvm::raw_string_ostream stream(text);
  module->print(stream, state);
  std::vector<unsigned> numbers(llvm::count(text, '\n') + 1);
  for (auto [op, position] : positions)
    numbers[position.first - 1] = numberOf(op);
  return json::Object{{"name", stage.str()}, {"text", std::move(text)}, {"origins", numbers}};
}

json::Object describeStep(StringRef name, ArrayRef<int64_t> sizes) {
  json::Array shown;
  for (int64_t size : sizes)
    shown.push_back(ShapedType::isDynamic(size) ? json::Value(nullptr) : json::Value(size));
  return json::Object{{"name", name.str()}, {"sizes", std::move(shown)}};
}

/// What a site runs, in turn.
json::Array stepsOf(Operation *site, const Sites &sites) {
  json::Array steps;
  if (isa<func::FuncOp, scf::ForOp, scf::WhileOp>(site)) {
    steps.push_back(describeStep(isa<func::FuncOp>(site) ? "host" : "loop", {}));
    return steps;
  }
  site->walk([&](Operation *op) {
    if (auto launch = dyn_cast<dhk::LaunchOp>(op)) {
      auto loops = sites.kernelOf(launch).getOps<dhk::LoopOp>();
      steps.push_back(describeStep(launch.getKernel(), (*loops.begin()).getStaticSizes()));
    } else if (auto matmul = dyn_cast<dhk::MatmulOp>(op)) {
      std::string name = llvm::formatv("matmul.{0}", dhk::dtypeOf(matmul.getLhs()));
      steps.push_back(describeStep(name, matmul.getStaticSizes()));
    } else if (auto sort = dyn_cast<dhk::SortOp>(op)) {
      auto sizeOf = [](Value size) {
        return getConstantIntValue(size).value_or(ShapedType::kDynamic);
      };
      steps.push_back(describeStep("sort", {sizeOf(sort.getRows()), sizeOf(sort.getLength())}));
    }
  });
  return steps;
}

SmallVector<Value> buffersWrittenBy(Operation *op, const Sites &sites) {
  using Buffers = SmallVector<Value>;
  return TypeSwitch<Operation *, Buffers>(op)
      .Case([](dhk::MatmulOp op) { return Buffers{op.getProduct()}; })
      .Case([](dhk::SortOp op) { return Buffers{op.getOrder()}; })
      .Case([](dhk::StoreOp op) { return Buffers{op.getBuffer()}; })
      .Case([&](dhk::LaunchOp op) {
        Buffers written;
        for (auto [buffer, parameter] :
             llvm::zip(op.getBuffers(), sites.kernelOf(op).getBody()->getArguments()))
          if (llvm::any_of(parameter.getUsers(), llvm::IsaPred<dhk::StoreOp>))
            written.push_back(buffer);
        return written;
      })
      .Default([](Operation *) { return Buffers(); });
}

/// For each site, the earlier ones that last wrote to the buffers that it uses.
std::vector<std::set<unsigned>> findPredecessors(const Sites &sites) {
  std::vector<std::set<unsigned>> predecessors(sites.all().size());
  DenseMap<Value, unsigned> writers;
  sites.main().walk([&](Operation *op) {
    unsigned site = sites.siteOf(op);
    for (Value operand : op->getOperands())
      if (unsigned writer = writers.lookup(operand); writer != 0 && writer < site)
        predecessors[site].insert(writer);
    for (Value buffer : buffersWrittenBy(op, sites))
      writers[buffer] = site;
    if (auto swap = dyn_cast<dhk::SwapOp>(op))
      writers[swap.getLhs()] = writers[swap.getRhs()] =
          std::max(writers.lookup(swap.getLhs()), writers.lookup(swap.getRhs()));
  });
  return predecessors;
}

/// Whether an op of the host does the graph's own work, unlike those for sizes and memory.
bool isWork(Operation *op, bool isInLoop) {
  if (isa<arith::ArithDialect, math::MathDialect>(op->getDialect()))
    return isInLoop && !isa<arith::ConstantOp, CastOpInterface>(op) &&
           !op->getOperand(0).getType().isIndex();
  return isa<dhk::LaunchOp, dhk::MatmulOp, dhk::SortOp, dhk::LoadOp, dhk::StoreOp, scf::ForOp,
             scf::WhileOp>(op);
}

class Recorder : public Observer {
public:
  void afterStage(std::string_view name, Operation *module) override {
    StringRef stage = name;
    if (stage == "input")
      return listInput(module);
    if (stage == "graph")
      record["nodes"] =
          listNodes(module, [&](Operation *op, unsigned node) { origins.label(op, {{node}, {}}); });
    else if (stage == "kernels")
      record["sites"] = labelSites(module);
    else if (stage == "vector" || stage == "gpu")
      labelSharedFunctions(module);

    stages.push_back(
        list(stage, module, [](Operation *op) { return Origins::numberOf(op->getLoc()); }));
    if (stage == "nvvm")
      module->walk([](gpu::GPUModuleOp kernels) { Origins::addLineTables(kernels); });
    else if (stage == "llvm-dialect")
      Origins::addLineTables(module);
  }

  std::string read() override {
    record["origins"] = origins.toJson();
    record["stages"] = std::move(stages);
    return llvm::formatv("{0}", json::Value(std::move(record)));
  }

private:
  /// Graph passes know nothing of labels, so these lines have the number of a traced node, plus 1.
  void listInput(Operation *module) {
    DenseMap<Operation *, unsigned> numbers;
    record["traced"] =
        listNodes(module, [&](Operation *op, unsigned node) { numbers[op] = node + 1; });
    record["input"] = list("input", module, [&](Operation *op) { return numbers.lookup(op); });
  }

  json::Array labelSites(Operation *module) {
    Sites sites(module);
    std::vector<Origin> ofSites(sites.all().size());
    llvm::MapVector<Operation *, Origin> ofKernelOps;
    sites.main().getBody().walk([&](Operation *op) {
      unsigned site = sites.siteOf(op);
      Origin origin{origins.of(op->getLoc()).nodes, {site}};
      if (auto locations = dyn_cast_or_null<ArrayAttr>(op->removeAttr(kOriginsAttr))) {
        const Attribute *next = locations.begin();
        sites.kernelOf(cast<dhk::LaunchOp>(op))->walk([&](Operation *inner) {
          Origin own{origins.of(cast<LocationAttr>(*next++)).nodes, {site}};
          ofKernelOps[inner].add(own);
          origin.add(own);
        });
      }
      if (isWork(op, site != 0))
        ofSites[site].add(origin);
      origins.label(op, isa<dhk::ChainOp>(op) ? ofSites[site] : origin);
    });
    for (const auto &[op, origin] : ofKernelOps)
      origins.label(op, origin);

    std::vector<bool> needsRun(sites.all().size());
    OwningOpRef<Operation *> copy = module->clone();
    std::vector<Work> work = countWork(
        Sites(*copy), [&](Emitter &, unsigned site, const Amounts &) { needsRun[site] = true; });
    std::vector<std::set<unsigned>> predecessors = findPredecessors(sites);
    json::Array described;
    for (auto [site, op] : llvm::enumerate(sites.all()))
      described.push_back(
          json::Object{{"steps", stepsOf(op, sites)},
                       {"nodes", json::Array(ofSites[site].nodes)},
                       {"predecessors", json::Array(predecessors[site])},
                       {"work", needsRun[site] ? json::Value(nullptr) : json::Array(work[site])}});
    return described;
  }

  /// A schedule builds the kernels of products and sorts once, for all the sites that name them.
  void labelSharedFunctions(Operation *module) {
    SymbolTable symbols(module);
    llvm::StringMap<Origin> users;
    module->walk([&](LLVM::AddressOfOp address) {
      StringRef name = address.getGlobalName();
      // A GPU's kernels are named by strings.
      if (auto global = symbols.lookup<LLVM::GlobalOp>(name))
        if (auto text = dyn_cast_or_null<StringAttr>(global.getValueOrNull()))
          name = text.getValue().drop_back();
      users[name].add(origins.of(address.getLoc()));
    });
    module->walk([&](FunctionOpInterface function) {
      Location own = function.getLoc();
      if (function.isExternal() || !(isa<UnknownLoc>(own) || isa<gpu::GPUFuncOp>(function)))
        return;
      origins.label(function, users[function.getName()]);
      function->walk([&](Operation *op) {
        if (op->getLoc() == own)
          op->setLoc(function.getLoc());
      });
    });
  }

  Origins origins;
  json::Object record;
  json::Array stages;
};

} // namespace

std::shared_ptr<Observer> explain::createRecorder() { return std::make_shared<Recorder>(); }
