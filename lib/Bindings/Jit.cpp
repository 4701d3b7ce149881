#include "Jit.h"

std::shared_ptr<downhaul::LoadedCode>
downhaul::compileForHost(mlir::Operation *, const StageListener &, std::string &errors) {
  errors = "there is no back end yet";
  return nullptr;
}
