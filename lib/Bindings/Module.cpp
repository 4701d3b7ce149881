#include "downhaul/Registration.h"

#include "mlir-c/Bindings/Python/Interop.h"
#include "mlir/CAPI/IR.h"

#include <nanobind/nanobind.h>

namespace nb = nanobind;

NB_MODULE(_native, module) {
  mlir::dh::registerPasses();

  module.def("register_dialects", [](nb::handle context) {
    mlir::DialectRegistry registry;
    mlir::dh::registerDialects(registry);
    nb::object capsule = context.attr(MLIR_PYTHON_CAPI_PTR_ATTR);
    unwrap(mlirPythonCapsuleToContext(capsule.ptr()))->appendDialectRegistry(registry);
  });
}
