#define DOWNHAUL_DEFINES_NUMPY_API
#include "Entry.h"

#include "BuildId.h"
#include "Interpreter.h"
#include "PrivateContext.h"

#include "downhaul/Codegen/CPU/Objects.h"
#include "downhaul/Codegen/Explain.h"
#include "downhaul/CrashReport.h"
#include "downhaul/Dialect/Bytecode.h"
#include "downhaul/Registration.h"
#include "downhaul/TextFaults.h"

#include "mlir-c/Bindings/Python/Interop.h"
#include "mlir/Bytecode/BytecodeWriter.h"
#include "mlir/CAPI/IR.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/OwningOpRef.h"
#include "mlir/Parser/Parser.h"
#include "llvm/ADT/SmallVectorExtras.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

using namespace downhaul;
namespace explain = mlir::dh::explain;

namespace {

using Stages = std::vector<std::pair<std::string, std::string>>;

/// Python's handle on an observer, which a compilation may outlive.
struct ObserverHandle {
  std::shared_ptr<explain::Observer> observer;
};

nb::object capsuleOf(nb::handle object) { return object.attr(MLIR_PYTHON_CAPI_PTR_ATTR); }

mlir::MLIRContext *toContext(nb::handle context) {
  return unwrap(mlirPythonCapsuleToContext(capsuleOf(context).ptr()));
}

mlir::Operation *toOperation(nb::handle operation) {
  return unwrap(mlirPythonCapsuleToOperation(capsuleOf(operation).ptr()));
}

/// The user's `file:line`, or nothing.
std::string describe(mlir::Location location) {
  auto line = location->findInstanceOf<mlir::FileLineColLoc>();
  return line ? line.getFilename().str() + ":" + std::to_string(line.getLine()) : "";
}

nb::bytes toBytes(std::string_view data) { return nb::bytes(data.data(), data.size()); }

std::string_view contentsOf(const nb::bytes &bytes) { return {bytes.c_str(), bytes.size()}; }

/// A module's bytecode, without the line from which its function was first called. Code that holds
/// that line could serve no other caller, and an error with no line is given the present one.
nb::bytes toCompilerInput(nb::handle module) {
  mlir::OwningOpRef<mlir::Operation *> copy = toOperation(module)->clone();
  mlir::Operation *main = mlir::SymbolTable::lookupSymbolIn(*copy, "main");
  mlir::LocationAttr caller = main ? llvm::dyn_cast<mlir::NameLoc>(main->getLoc()) : nullptr;
  auto forget = [&](auto &&located) {
    if (mlir::LocationAttr(located.getLoc()) == caller)
      located.setLoc(mlir::UnknownLoc::get(copy->getContext()));
  };
  copy->walk([&](mlir::Operation *op) { forget(*op); });
  copy->walk([&](mlir::Block *block) { llvm::for_each(block->getArguments(), forget); });
  std::string bytes;
  llvm::raw_string_ostream stream(bytes);
  // It fails only when asked for a version that it does not have.
  (void)mlir::writeBytecodeToFile(*copy, stream);
  return toBytes(bytes);
}

/// Reads a `downhaul.runtime.reproducers.CrashReport`.
CrashReport toCrashReport(const nb::tuple &report) {
  auto field = [&](int index) { return std::string(contentsOf(nb::bytes(report[index]))); };
  return {field(0), field(1), field(2), field(3)};
}

/// All that a compilation reads and gives, since it may outlive the call that has started it.
struct Compilation {
  std::string bytecode;
  Target target;
  bool keepsStages;
  CrashReport report;
  std::shared_ptr<explain::Observer> observer;

  std::shared_ptr<LoadedCode> loaded{};
  std::string errors{};
  Stages stages{};

  void run(mlir::MLIRContext &context, const std::function<void()> &endIfAbandoned) {
    CrashWatch watch(&report);
    // `compileAndLoad` verifies, and keeps the diagnostics.
    mlir::ParserConfig config(&context, /*verifyAfterParse=*/false);
    StageListener listener;
    if (keepsStages)
      listener = [&](const std::string &name, const std::string &text) {
        stages.emplace_back(name, text);
      };
    auto afterStage = [&](std::string_view stage, mlir::Operation *module) {
      endIfAbandoned();
      if (observer)
        observer->afterStage(stage, module);
    };
    if (mlir::OwningOpRef<mlir::Operation *> module = mlir::parseSourceString(bytecode, config))
      loaded = compileAndLoad(*module, target, listener, errors, afterStage);
    else
      errors = "the module's bytecode cannot be read";
  }
};

/// Gives the code or None, the diagnostics and the stages.
nb::tuple compile(const nb::bytes &input, bool isCuda, const std::string &arch, bool keepStages,
                  const nb::tuple &crashReport, const ObserverHandle *observed) {
  auto job = std::make_shared<Compilation>(Compilation{std::string(contentsOf(input)),
                                                       {isCuda, arch},
                                                       keepStages,
                                                       toCrashReport(crashReport),
                                                       observed ? observed->observer : nullptr});
  runInPrivateContext(input.size(), [job](mlir::MLIRContext &context, auto &endIfAbandoned) {
    job->run(context, endIfAbandoned);
  });
  // The job's thread may hold on to it for a moment, but must not keep the code.
  Code code{std::move(job->loaded)};
  return nb::make_tuple(code.loaded ? nb::cast(code) : nb::none(), job->errors, job->stages);
}

/// Those of all tensors that a module's ops read. A size that is not known may be any.
double countElements(nb::handle module) {
  double total = 0;
  toOperation(module)->walk([&](mlir::Operation *op) {
    for (mlir::Type type : op->getOperandTypes()) {
      auto tensor = llvm::dyn_cast<mlir::RankedTensorType>(type);
      double count = 1;
      for (int64_t size : tensor ? tensor.getShape() : llvm::ArrayRef<int64_t>())
        count *= size < 0 ? 0x1p32 : static_cast<double>(size);
      total += count;
    }
  });
  return total;
}

nb::object load(const std::vector<nb::bytes> &objects, bool isCuda, const std::string &arch) {
  std::shared_ptr<LoadedCode> loaded =
      loadObjects(llvm::map_to_vector(objects, contentsOf), {isCuda, arch});
  return loaded ? nb::cast(Code{loaded}) : nb::none();
}

/// What the disk cache and the reproducers need.
void bindStorage(nb::module_ &module) {
  module.def("build_id", [] { return toBytes(getBuildId()); });
  module.def("processor_name", [](bool isCuda, const std::string &arch) {
    return Target{isCuda, arch}.processorName();
  });
  module.def("to_compiler_input", toCompilerInput);
  module.def("load", load);
  module.def("shared_objects", [] {
    std::vector<std::pair<nb::bytes, nb::bytes>> objects;
    for (const auto &[key, object] : mlir::dh::cpu::listSharedObjects())
      objects.emplace_back(toBytes(key), toBytes(object));
    return objects;
  });
  module.def("add_shared_object", [](const nb::bytes &key, const nb::bytes &object) {
    mlir::dh::cpu::addSharedObjects(
        {{std::string(contentsOf(key)), std::string(contentsOf(object))}});
  });
  module.def("run_watched", [](const nb::callable &function, const nb::tuple &crashReport) {
    CrashReport report = toCrashReport(crashReport);
    CrashWatch watch(&report);
    return function();
  });
}

void bindObservers(nb::module_ &module) {
  nb::class_<ObserverHandle>(module, "Observer").def("read", [](const ObserverHandle &handle) {
    return handle.observer->read();
  });
  module.def("create_recorder", [] { return ObserverHandle{explain::createRecorder()}; });
  module.def("create_stopwatch", [] { return ObserverHandle{explain::createStopwatch()}; });
  module.def("create_counter", [] { return ObserverHandle{explain::createCounter()}; });
  module.def("describe_graph",
             [](nb::handle graph) { return explain::describeGraph(toOperation(graph)); });
}

} // namespace

NB_MODULE(_native, module) {
  if (PyArray_ImportNumPyAPI() < 0)
    nb::raise_python_error();
  mlir::dh::registerPasses();
  // A daemon thread may still hold compiled code when the interpreter exits.
  nb::set_leak_warnings(false);

  module.def("register_dialects", [](nb::handle context) {
    mlir::DialectRegistry registry;
    mlir::dh::registerDialects(registry);
    toContext(context)->appendDialectRegistry(registry);
  });
  module.def("operation_line",
             [](nb::handle operation) { return describe(toOperation(operation)->getLoc()); });
  module.def("value_line", [](nb::handle value) {
    return describe(unwrap(mlirPythonCapsuleToValue(capsuleOf(value).ptr())).getLoc());
  });
  module.def("find_text_fault", [](const nb::bytes &text) -> nb::object {
    auto fault = mlir::dh::findTextFault({text.c_str(), text.size()});
    return fault ? nb::make_tuple(fault->place, fault->cause) : nb::object(nb::none());
  });
  module.def("to_bytecode", [](nb::handle operation) {
    return toBytes(mlir::dh::toPortableBytecode(toOperation(operation)));
  });
  nb::class_<Code>(module, "Code")
      .def_prop_ro("cpu_features", [](const Code &code) { return code.loaded->cpuFeatures; })
      .def_prop_ro("stage_seconds", [](const Code &code) { return code.loaded->stageSeconds; })
      .def_prop_ro("objects", [](const Code &code) {
        std::vector<nb::bytes> objects;
        for (std::string_view object : code.loaded->objects)
          objects.push_back(toBytes(object));
        return objects;
      });
  module.def("explain_missing_cpu_features", explainMissingCpuFeatures);
  module.def("is_supported_arch", [](bool isCuda, const std::string &arch) {
    return Target{isCuda, arch}.isSupported();
  });
  module.def("compile", compile, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
             nb::arg("observer").none() = nb::none());
  module.def("count_elements", countElements);
  module.def("thread_count", dhThreadCount);
  module.def("set_thread_count", dhSetThreadCount);

  bindStorage(module);
  bindObservers(module);
  bindSteps(module);
  bindPrimitives(module);
  bindDeviceArray(module);
  bindDispatcher(module);
  bindExchange(module);
  bindFrameHook(module);
  bindInterpreter(module);
  bindVariation(module);
}
