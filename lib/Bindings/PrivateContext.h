#ifndef DOWNHAUL_BINDINGS_PRIVATECONTEXT_H
#define DOWNHAUL_BINDINGS_PRIVATECONTEXT_H

#include <functional>

namespace mlir {
class MLIRContext;
} // namespace mlir

namespace downhaul {

/// `endIfAbandoned` throws, if nobody waits for the job any more.
using ContextJob =
    std::function<void(mlir::MLIRContext &context, const std::function<void()> &endIfAbandoned)>;

/// Runs a job on a module of so many bytes, as `runInBackground` does, so it must own all that it
/// touches. Its context shares nothing with Python's threads, and is replaced before long: a
/// context never frees the attributes, types and locations that passes make.
void runInPrivateContext(size_t moduleBytes, ContextJob job);

} // namespace downhaul

#endif // DOWNHAUL_BINDINGS_PRIVATECONTEXT_H
