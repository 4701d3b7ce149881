#define DOWNHAUL_DEFINES_NUMPY_API
#include "Entry.h"

#include "downhaul/Dialect/Bytecode.h"
#include "downhaul/Registration.h"

#include "mlir-c/Bindings/Python/Interop.h"
#include "mlir/CAPI/IR.h"
#include "mlir/IR/OwningOpRef.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

using namespace downhaul;

namespace {

using Stages = std::vector<std::pair<std::string, std::string>>;

nb::object capsuleOf(nb::handle object) { return object.attr(MLIR_PYTHON_CAPI_PTR_ATTR); }

mlir::Operation *toOperation(nb::handle operation) {
  return unwrap(mlirPythonCapsuleToOperation(capsuleOf(operation).ptr()));
}

/// The user's `file:line`, or nothing.
std::string describe(mlir::Location location) {
  auto line = location->findInstanceOf<mlir::FileLineColLoc>();
  return line ? line.getFilename().str() + ":" + std::to_string(line.getLine()) : "";
}

/// Compiles a copy of a module. Gives the code or None, the diagnostics and the stages.
nb::tuple compile(nb::handle module, bool isCuda, const std::string &arch, bool keepStages) {
  mlir::OwningOpRef<mlir::Operation *> copy = toOperation(module)->clone();
  Stages stages;
  StageListener listener;
  if (keepStages)
    listener = [&](const std::string &name, const std::string &text) {
      stages.emplace_back(name, text);
    };
  std::string errors;
  std::shared_ptr<LoadedCode> loaded;
  {
    nb::gil_scoped_release released;
    loaded = compileAndLoad(*copy, {isCuda, arch}, listener, errors);
  }
  return nb::make_tuple(loaded ? nb::cast(Code{loaded}) : nb::none(), errors, stages);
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
    unwrap(mlirPythonCapsuleToContext(capsuleOf(context).ptr()))->appendDialectRegistry(registry);
  });
  module.def("operation_line",
             [](nb::handle operation) { return describe(toOperation(operation)->getLoc()); });
  module.def("value_line", [](nb::handle value) {
    return describe(unwrap(mlirPythonCapsuleToValue(capsuleOf(value).ptr())).getLoc());
  });
  module.def("to_bytecode", [](nb::handle operation) {
    std::string bytes = mlir::dh::toPortableBytecode(toOperation(operation));
    return nb::bytes(bytes.data(), bytes.size());
  });
  nb::class_<Code>(module, "Code")
      .def_prop_ro("cpu_features", [](const Code &code) { return code.loaded->cpuFeatures; })
      .def_prop_ro("stage_seconds", [](const Code &code) { return code.loaded->stageSeconds; })
      .def_prop_ro("objects", [](const Code &code) {
        std::vector<nb::bytes> objects;
        for (std::string_view object : code.loaded->objects)
          objects.emplace_back(object.data(), object.size());
        return objects;
      });
  module.def("explain_missing_cpu_features", explainMissingCpuFeatures);
  module.def("is_supported_arch", [](bool isCuda, const std::string &arch) {
    return Target{isCuda, arch}.isSupported();
  });
  module.def("compile", compile);
  module.def("thread_count", dhThreadCount);
  module.def("set_thread_count", dhSetThreadCount);

  bindSteps(module);
  bindPrimitives(module);
  bindDeviceArray(module);
  bindDispatcher(module);
  bindExchange(module);
  bindFrameHook(module);
}
