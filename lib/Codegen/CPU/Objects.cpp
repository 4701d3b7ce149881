#include "downhaul/Codegen/CPU/Objects.h"
#include "../Common/MachineCode.h"
#include "downhaul/CrashReport.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ExecutionEngine/Orc/JITTargetMachineBuilder.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/BLAKE3.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Support/Threading.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/TargetParser/Host.h"
#include "llvm/Transforms/Utils/Cloning.h"

#include <future>
#include <mutex>

using namespace mlir;
using namespace mlir::dh::cpu;

namespace {

/// Kernels arrive vectorised and tiled, so that little is left to do before code generation.
constexpr llvm::StringLiteral kKernelPasses =
    "function(instsimplify,simplifycfg,early-cse,loop-mssa(loop-rotate,licm),dce)";

/// The host's loops arrive as scalar code, and get all that LLVM has.
constexpr llvm::StringLiteral kLoopPasses = "default<O2>";
/// That is for this many ops in all. Longer loops are treated as kernels are.
constexpr size_t kMostLoopOps = 20000;

/// The kernels of matrix products serve all programs, and are slow to compile.
constexpr llvm::StringLiteral kSharedPrefix = "dh.matmul.";

/// Functions that become one object.
struct Part {
  OwningOpRef<ModuleOp> module;
  bool isHostCode = false;
  bool hasLoops = false;
  bool isShared = false;
  size_t opCount = 0;
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> translated;
  SmallString<0> object;
  Listings listings;
};

/// The objects of the shared parts that this process has.
struct SharedObjects {
  std::mutex mutex;
  llvm::StringMap<std::string> objects;

  static SharedObjects &get() {
    // Never destroyed: a daemon thread may still compile while the process exits.
    static SharedObjects &instance = *new SharedObjects;
    return instance;
  }

  std::string find(StringRef key) {
    std::scoped_lock lock(mutex);
    return objects.lookup(key);
  }
};

std::string sharedKeyOf(const Part &part, const Processor &processor) {
  std::string text = processor.name();
  llvm::raw_string_ostream stream(text);
  part.module.get().print(stream, OpPrintingFlags().assumeVerified());
  return llvm::toHex(llvm::BLAKE3::hash(llvm::arrayRefFromStringRef(text)));
}

llvm::Expected<std::unique_ptr<llvm::TargetMachine>> createMachine(const Processor &processor,
                                                                   bool optimize) {
  llvm::orc::JITTargetMachineBuilder builder{llvm::Triple(llvm::sys::getProcessTriple())};
  // Naming a real model would enable features that nothing checks for.
  builder.setCPU("x86-64").setFeatures(downhaul::listCpuFeatures(processor.features, "+", ","));
  // Lowering has already chosen which products to fuse.
  builder.getOptions().AllowFPOpFusion = llvm::FPOpFusion::Strict;
  return builder
      .setCodeGenOptLevel(optimize ? llvm::CodeGenOptLevel::Less : llvm::CodeGenOptLevel::None)
      .setRelocationModel(llvm::Reloc::PIC_)
      .setCodeModel(llvm::CodeModel::Small)
      .createTargetMachine();
}

/// Without the instruction, each element of a fused multiply-add would be a call of the C library.
/// That remains for doubles whose formulas rely on the single rounding.
void avoidFusedMultiplyAdds(llvm::Function &function) {
  for (llvm::Instruction &instruction : llvm::make_early_inc_range(llvm::instructions(function))) {
    auto *fused = dyn_cast<llvm::IntrinsicInst>(&instruction);
    if (!fused || fused->getIntrinsicID() != llvm::Intrinsic::fma)
      continue;
    llvm::IRBuilder<> builder(fused);
    llvm::Type *type = fused->getType();
    llvm::Type *working = type;
    if (!fused->hasAllowContract()) {
      if (!type->getScalarType()->isFloatTy())
        continue;
      // A double holds the product of two singles exactly.
      working = type->getWithNewType(builder.getDoubleTy());
    }
    auto operand = [&](unsigned i) { return builder.CreateFPExt(fused->getOperand(i), working); };
    llvm::Value *lhs = operand(0);
    llvm::Value *product = builder.CreateFMul(lhs, operand(1));
    fused->replaceAllUsesWith(builder.CreateFPTrunc(builder.CreateFAdd(product, operand(2)), type));
    fused->eraseFromParent();
  }
}

llvm::Error compile(Part &part, const Processor &processor, bool wantListings) {
  llvm::Expected<std::unique_ptr<llvm::TargetMachine>> machine =
      createMachine(processor, !part.isHostCode);
  if (!machine)
    return machine.takeError();
  std::unique_ptr<llvm::Module> module = std::move(part.translated);
  if (!module)
    return llvm::createStringError("cannot translate to LLVM IR");
  module->setDataLayout((*machine)->createDataLayout());
  module->setTargetTriple((*machine)->getTargetTriple().str());
  for (llvm::Function &function : *module) {
    function.setDoesNotThrow();
    function.addFnAttr("tune-cpu", processor.tuning);
    if (!processor.has("fma"))
      avoidFusedMultiplyAdds(function);
  }
  if (!part.isHostCode)
    dh::optimize(*module, **machine, part.hasLoops ? kLoopPasses : kKernelPasses);

  if (wantListings) {
    llvm::raw_string_ostream(part.listings.llvm) << *module;
    part.listings.assembly =
        dh::generate(*llvm::CloneModule(*module), **machine, llvm::CodeGenFileType::AssemblyFile)
            .str();
  }
  part.object = dh::generate(*module, **machine, llvm::CodeGenFileType::ObjectFile);
  return llvm::Error::success();
}

/// Moves a function to a part, and leaves its declaration.
void addToPart(Part &part, LLVM::LLVMFuncOp function, SymbolTable &symbols) {
  symbols.remove(function);
  function->moveBefore(part.module->getBody(), part.module->end());
  LLVM::LLVMFuncOp declaration = function.cloneWithoutRegions();
  // A location may hold debug information, which is for the definition alone.
  declaration->setLoc(UnknownLoc::get(function.getContext()));
  symbols.insert(declaration);
}

/// Gives a part the constants that it uses, and declarations of the functions that it calls.
void declareUses(Part &part, const SymbolTable &symbols) {
  SymbolTable own(*part.module);
  SymbolTable::UseRange uses = *SymbolTable::getSymbolUses(&part.module->getBodyRegion());
  for (const SymbolTable::SymbolUse &use : uses) {
    StringAttr name = use.getSymbolRef().getRootReference();
    if (!own.lookup(name))
      own.insert(symbols.lookup(name)->clone());
  }
}

/// Deals the kernels into parts of about equal size. The first part is the host code, and the
/// second its loops, if it has any. Each shared kernel has a part to itself.
std::vector<Part> split(ModuleOp module) {
  SmallVector<std::pair<size_t, LLVM::LLVMFuncOp>> kernels;
  SmallVector<LLVM::LLVMFuncOp> shared;
  for (auto function : module.getOps<LLVM::LLVMFuncOp>()) {
    size_t opCount = 0;
    for (Block &block : function.getBody())
      opCount += block.getOperations().size();
    if (function.getName().starts_with(kSharedPrefix))
      shared.push_back(function);
    else if (!function.isExternal() && !function.getOptimizeNone())
      kernels.emplace_back(opCount, function);
  }
  llvm::stable_sort(kernels, [](auto &a, auto &b) { return a.first > b.first; });

  SmallVector<LLVM::LLVMFuncOp> loops;
  size_t loopOps = 0;
  for (auto [opCount, function] : llvm::reverse(kernels))
    if (function.getPassthrough() && (loopOps += opCount) <= kMostLoopOps)
      loops.push_back(function);
  llvm::erase_if(kernels, [&](auto &kernel) { return llvm::is_contained(loops, kernel.second); });

  size_t threads = llvm::hardware_concurrency().compute_thread_count();
  size_t first = (loops.empty() ? 1 : 2) + shared.size();
  std::vector<Part> parts(first + std::min(threads, kernels.size()));
  for (Part &part : parts)
    part.module = ModuleOp::create(module.getLoc());
  SymbolTable symbols(module);
  for (LLVM::LLVMFuncOp loop : loops) {
    parts[1].hasLoops = true;
    addToPart(parts[1], loop, symbols);
  }
  for (auto [index, kernel] : llvm::enumerate(shared)) {
    Part &part = parts[first - 1 - index];
    part.isShared = true;
    addToPart(part, kernel, symbols);
  }
  for (auto [opCount, kernel] : kernels) {
    Part &lightest = *std::min_element(parts.begin() + first, parts.end(),
                                       [](auto &a, auto &b) { return a.opCount < b.opCount; });
    lightest.opCount += opCount;
    addToPart(lightest, kernel, symbols);
  }
  for (Part &part : llvm::drop_begin(parts))
    declareUses(part, symbols);
  parts.front().isHostCode = true;
  parts.front().module->getBodyRegion().takeBody(module.getBodyRegion());
  module.getBodyRegion().emplaceBlock();
  return parts;
}

} // namespace

Processor Processor::host() {
  static const std::string model = llvm::sys::getHostCPUName().str();
  return {model, downhaul::getHostCpuFeatures()};
}

std::optional<Processor> Processor::ofLevel(StringRef level) {
  int number = llvm::StringSwitch<int>(level)
                   .Case("x86-64", 1)
                   .Case("x86-64-v2", 2)
                   .Case("x86-64-v3", 3)
                   .Case("x86-64-v4", 4)
                   .Default(0);
  if (number == 0)
    return std::nullopt;
  return Processor{level.str(), downhaul::selectCpuFeatures(
                                    [&](const auto &each) { return each.level <= number; })};
}

std::optional<Processor> Processor::parse(StringRef text) {
  auto [model, digits] = text.split(':');
  if (downhaul::CpuFeatures features; !digits.getAsInteger(16, features))
    return Processor{model.str(), features};
  return text.empty() ? host() : ofLevel(text);
}

std::string Processor::name() const {
  std::optional<Processor> level = ofLevel(tuning);
  return level && level->features == features ? tuning : tuning + ":" + llvm::utohexstr(features);
}

bool Processor::has(StringRef feature) const {
  return features &
         downhaul::selectCpuFeatures([&](const auto &each) { return feature == each.name; });
}

void dh::cpu::initializeHostTarget() {
  [[maybe_unused]] static const bool once = [] {
    llvm::InitializeNativeTarget();
    // It would turn the minima and maxima of a loop's data into branches that cannot be predicted.
    llvm::cl::getRegisteredOptions()["x86-cmov-converter"]->addOccurrence(0, "", "false");
    return llvm::InitializeNativeTargetAsmPrinter();
  }();
}

llvm::Expected<Objects> dh::cpu::compileToObjects(ModuleOp module, const Processor &processor,
                                                  Listings *listings) {
  initializeHostTarget();
  std::vector<Part> parts = split(module);
  SmallVector<std::pair<std::string, const Part *>> toShare;
  // Threads of their own, since a pool would not survive a fork. They do not touch MLIR.
  std::vector<std::future<llvm::Error>> jobs;
  for (Part &part : llvm::reverse(parts)) {
    if (part.isShared && !listings) {
      std::string key = sharedKeyOf(part, processor);
      part.object = SharedObjects::get().find(key);
      if (!part.object.empty())
        continue;
      toShare.emplace_back(key, &part);
    }
    part.translated = translateModuleToLLVMIR(*part.module, part.context, "downhaul");
    jobs.push_back(std::async(std::launch::async, [&, report = downhaul::CrashWatch::current()] {
      downhaul::CrashWatch watch(report);
      return compile(part, processor, listings != nullptr);
    }));
  }
  llvm::Error errors = llvm::Error::success();
  for (std::future<llvm::Error> &job : jobs)
    errors = llvm::joinErrors(std::move(errors), job.get());
  if (errors)
    return errors;
  for (const auto &[key, part] : toShare)
    addSharedObjects({{key, part->object.str().str()}});

  Objects objects;
  for (const Part &part : parts) {
    objects.push_back(llvm::MemoryBuffer::getMemBufferCopy(part.object));
    if (listings) {
      listings->llvm += part.listings.llvm;
      listings->assembly += part.listings.assembly;
    }
  }
  return objects;
}

SharedObjectList dh::cpu::listSharedObjects() {
  SharedObjects &shared = SharedObjects::get();
  std::scoped_lock lock(shared.mutex);
  SharedObjectList list;
  for (const auto &[key, object] : shared.objects)
    list.emplace_back(key, object);
  return list;
}

void dh::cpu::addSharedObjects(const SharedObjectList &objects) {
  SharedObjects &shared = SharedObjects::get();
  std::scoped_lock lock(shared.mutex);
  shared.objects.insert(objects.begin(), objects.end());
}
