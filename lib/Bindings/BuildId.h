#ifndef DOWNHAUL_BINDINGS_BUILDID_H
#define DOWNHAUL_BINDINGS_BUILDID_H

#include <string>

namespace downhaul {

/// Bytes that tell this build of the compiler, with its MLIR and LLVM, from any other. They are
/// read from memory, so they stay right if a library is replaced while the process runs.
std::string getBuildId();

} // namespace downhaul

#endif // DOWNHAUL_BINDINGS_BUILDID_H
