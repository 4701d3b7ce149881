#include "PrivateContext.h"

#include "Interpreter.h"

#include "downhaul/Registration.h"

#include "mlir/IR/DialectRegistry.h"
#include "mlir/IR/MLIRContext.h"

using namespace downhaul;

namespace {

/// Loading dialects takes milliseconds, so a context serves modules of this many bytes in all.
constexpr size_t kBytesPerContext = 1 << 18;
/// The kernels of even the smallest module make as many attributes as this would.
constexpr size_t kLeastBytes = 1 << 12;

struct Workspace {
  Workspace() {
    mlir::DialectRegistry registry;
    mlir::dh::registerDialects(registry);
    context.appendDialectRegistry(registry);
  }

  mlir::MLIRContext context{mlir::MLIRContext::Threading::DISABLED};
  size_t bytes = 0;
};

std::atomic<Workspace *> spare{nullptr};

struct Abandoned {};

} // namespace

void downhaul::runInPrivateContext(size_t moduleBytes, ContextJob job) {
  runInBackground([moduleBytes, job = std::move(job)](const std::atomic<bool> &isAbandoned) {
    std::unique_ptr<Workspace> workspace(spare.exchange(nullptr));
    if (!workspace)
      workspace = std::make_unique<Workspace>();
    job(workspace->context, [&] {
      if (isAbandoned)
        throw Abandoned();
    });
    workspace->bytes += std::max(moduleBytes, kLeastBytes);
    if (workspace->bytes < kBytesPerContext)
      delete spare.exchange(workspace.release());
  });
}
