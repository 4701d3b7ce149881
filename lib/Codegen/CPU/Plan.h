// The choices that make a kernel fast on a CPU: what to vectorise, and how to cut it into tasks.

#ifndef DOWNHAUL_CODEGEN_CPU_PLAN_H
#define DOWNHAUL_CODEGEN_CPU_PLAN_H

#include "downhaul/Codegen/KernelOps.h"

namespace mlir::dh::cpu {

struct Machine {
  int64_t vectorBytes;
  int64_t vectorRegisters;

  static Machine host();
  /// Elsewhere a masked store is many times slower than a plain one, or does not exist.
  bool hasMaskRegisters() const { return vectorBytes == 64; }
};

/// The side of the square in which a transposing loop uses whole cache lines on both sides.
inline constexpr int64_t kTile = 16;

struct LoopPlan {
  dhk::LoopOp loop;
  /// The axis along which vectors run, if any.
  std::optional<unsigned> axis;
  /// The positions on it in the narrowest step, which fill a register.
  int64_t lanes = 1;
  /// How many such steps are taken as one, to hide latency.
  int64_t unroll = 1;
  /// A short axis that lies whole in the vectors, for each position on theirs, and its size.
  std::optional<unsigned> foldedAxis = std::nullopt;
  int64_t fold = 1;
  /// An axis along which an access is contiguous that is not along the vectors. The two are tiled.
  std::optional<unsigned> crossAxis = std::nullopt;
  /// How many positions on `streamAxis` are taken side by side. On the cross axis they are
  /// adjacent, and their loads are transposed in registers. On another they are far apart.
  int64_t streams = 1;
  unsigned streamAxis = 0;
  /// A reduction across vectors reads `rowsTogether` adjacent rows at each of `rowsApart` places.
  int64_t rowsTogether = 1, rowsApart = 1;
  /// How many bytes ahead to fetch what the loop streams from memory; 0 for none.
  int64_t prefetchBytes = 0;
  /// Accesses of the kernel's loops whose memory this one fetches, each with how many rows ahead.
  SmallVector<std::pair<Operation *, int64_t>, 0> prefetched = {};
  bool hasMaskRegisters = false;
  /// Rough cycles for each position.
  double cost = 1;

  unsigned rank() { return loop.getStaticSizes().size(); }
  unsigned firstReduced() { return rank() - loop.getReduced(); }
  bool transposes() const { return streams > 1 && crossAxis == streamAxis; }
};

/// A task is `granule` rows, adjacent on the last shared axis.
struct KernelPlan {
  dhk::KernelOp kernel;
  SmallVector<LoopPlan, 0> loops;
  int64_t granule = 1;
  /// The most rows that one loop takes before the next does; 0 for no limit.
  int64_t block = 0;
  /// The fewest tasks that are worth a call.
  int64_t grain = 1;
};

KernelPlan planKernel(dhk::KernelOp kernel, const Machine &machine);

} // namespace mlir::dh::cpu

#endif // DOWNHAUL_CODEGEN_CPU_PLAN_H
