#ifndef DOWNHAUL_REGISTRATION_H
#define DOWNHAUL_REGISTRATION_H

namespace mlir {
class DialectRegistry;

namespace dh {

/// Adds Downhaul's dialects, and the upstream ones that its pipelines go through.
void registerDialects(DialectRegistry &registry);

/// Makes Downhaul's passes and pipelines known by name.
void registerPasses();

} // namespace dh
} // namespace mlir

#endif // DOWNHAUL_REGISTRATION_H
