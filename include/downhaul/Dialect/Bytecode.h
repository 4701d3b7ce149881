#ifndef DOWNHAUL_DIALECT_BYTECODE_H
#define DOWNHAUL_DIALECT_BYTECODE_H

#include <string>

namespace mlir {
class DialectRegistry;
class Operation;

namespace dh {

/// Makes the dialect write its version into bytecode, upgrade older bytecode and refuse newer.
void registerBytecodeVersioning(DialectRegistry &registry);

/// Bytecode that later releases can read, and that is the same wherever the source files lay.
std::string toPortableBytecode(Operation *module);

} // namespace dh
} // namespace mlir

#endif // DOWNHAUL_DIALECT_BYTECODE_H
