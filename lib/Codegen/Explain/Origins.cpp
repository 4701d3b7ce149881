#include "Origins.h"

#include "downhaul/Codegen/Explain.h"
#include "downhaul/Dialect/Dialect.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "llvm/BinaryFormat/Dwarf.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::dh;
using namespace mlir::dh::explain;
namespace json = llvm::json;

void Origin::add(const Origin &other) {
  nodes.insert(other.nodes.begin(), other.nodes.end());
  sites.insert(other.sites.begin(), other.sites.end());
}

void Origins::label(Operation *op, const Origin &origin) {
  op->setLoc(OpaqueLoc::get(numberOf(origin), TypeID::get<Origin>(), op->getLoc()));
}

unsigned Origins::numberOf(const Origin &origin) {
  auto [entry, isNew] = numbers.try_emplace(origin, origins.size());
  if (isNew)
    origins.push_back(&entry->first);
  return entry->second;
}

unsigned Origins::numberOf(Location location) {
  auto label = location->findInstanceOf<OpaqueLoc>();
  return label ? label.getUnderlyingLocation() : 0;
}

void Origins::addLineTables(Operation *root) {
  MLIRContext *context = root->getContext();
  auto newId = [&] { return DistinctAttr::create(UnitAttr::get(context)); };
  auto file = LLVM::DIFileAttr::get(context, "origins", "");
  auto unit = LLVM::DICompileUnitAttr::get(newId(), llvm::dwarf::DW_LANG_C, file,
                                           StringAttr::get(context, ""), /*isOptimized=*/true,
                                           LLVM::DIEmissionKind::DebugDirectivesOnly);
  auto type = LLVM::DISubroutineTypeAttr::get(context, ArrayRef<LLVM::DITypeAttr>());
  root->walk([&](LLVM::LLVMFuncOp function) {
    if (function.isExternal())
      return;
    function.walk([&](Operation *op) {
      op->setLoc(FileLineColLoc::get(file.getName(), numberOf(op->getLoc()), 0));
    });
    auto scope = LLVM::DISubprogramAttr::get(newId(), unit, file, function.getName(),
                                             function.getName(), file, /*line=*/0, /*scopeLine=*/0,
                                             LLVM::DISubprogramFlags::Definition, type);
    function->setLoc(FusedLoc::get(context, function.getLoc(), scope));
  });
}

json::Array Origins::toJson() const {
  json::Array list;
  for (const Origin *origin : origins)
    list.push_back(
        json::Object{{"nodes", json::Array(origin->nodes)}, {"sites", json::Array(origin->sites)}});
  return list;
}

static json::Object describeNode(const Twine &name, TypeRange types, Location location) {
  std::string type;
  llvm::raw_string_ostream stream(type);
  llvm::interleaveComma(types, stream);
  // A file may hold any bytes in its names.
  json::Array stack;
  location->walk([&](Location part) {
    if (auto line = dyn_cast<FileLineColLoc>(part); line && line.getLine() != 0)
      stack.push_back(json::Array{json::fixUTF8(line.getFilename()), line.getLine()});
    return WalkResult::advance();
  });
  return json::Object{
      {"name", json::fixUTF8(name.str())}, {"type", type}, {"stack", std::move(stack)}};
}

json::Array explain::listNodes(Operation *module, function_ref<void(Operation *, unsigned)> onOp) {
  json::Array nodes;
  // A region's arguments come from its op, and that op's results from the regions' ends.
  DenseMap<Value, SmallVector<unsigned, 1>> sources;
  auto visit = [&](Operation *op) {
    unsigned number = nodes.size();
    json::Array operands;
    for (Value operand : op->getOperands())
      llvm::append_range(operands, sources[operand]);
    std::string name = op->getName().stripDialect().str();
    if (auto combiner = op->getAttrOfType<CombinerAttr>("combiner"))
      name += " " + stringifyCombiner(combiner.getValue()).str();
    else if (auto compare = dyn_cast<CompareOp>(op))
      name += " " + stringifyComparison(compare.getPredicate()).str();
    json::Object node = describeNode(name, op->getResultTypes(), op->getLoc());
    node["operands"] = std::move(operands);
    node["is_argument"] = false;
    nodes.push_back(std::move(node));
    onOp(op, number);

    for (Region &region : op->getRegions())
      for (Value argument : region.getArguments())
        sources[argument].push_back(number);
    Operation *giver = op->hasTrait<OpTrait::IsTerminator>() ? op->getParentOp() : op;
    if (giver != op || op->getNumRegions() == 0)
      for (Value result : giver->getResults())
        sources[result].push_back(number);
  };

  module->walk([&](func::FuncOp function) {
    for (BlockArgument argument : function.getArguments()) {
      unsigned position = argument.getArgNumber();
      auto name = function.getArgAttrOfType<StringAttr>(position, kNameAttr);
      json::Object node = describeNode(name ? name.str() : "arg" + std::to_string(position),
                                       argument.getType(), UnknownLoc::get(module->getContext()));
      node["operands"] = json::Array();
      node["is_argument"] = true;
      sources[argument].push_back(nodes.size());
      nodes.push_back(std::move(node));
    }
    function.getBody().walk<WalkOrder::PreOrder>(visit);
  });
  return nodes;
}

std::string explain::describeGraph(Operation *module) {
  return llvm::formatv("{0}", json::Value(listNodes(module, [](Operation *, unsigned) {})));
}
