// The choices that make a kernel fast on a CPU: what to vectorise, and how to cut it into tasks.

#ifndef DOWNHAUL_CODEGEN_CPU_PLAN_H
#define DOWNHAUL_CODEGEN_CPU_PLAN_H

#include "downhaul/Codegen/KernelOps.h"

namespace mlir::dh::cpu {

struct Machine {
  int64_t vectorBytes;
  int64_t vectorRegisters;

  static Machine host();
};

/// The side of the square in which a transposing loop uses whole cache lines on both sides.
inline constexpr int64_t kTile = 16;

struct LoopPlan {
  dhk::LoopOp loop;
  /// The axis along which vectors run, if any.
  std::optional<unsigned> axis;
  /// The elements in one register.
  int64_t lanes = 1;
  /// How many registers' worth one step takes, to hide latency.
  int64_t unroll = 1;
  /// An axis along which an access is contiguous that is not along the vectors. The two are tiled.
  std::optional<unsigned> crossAxis = std::nullopt;
  /// How many bytes ahead to fetch what the loop streams from memory; 0 for none.
  int64_t prefetchBytes = 0;
  /// How many distant rows a reduction along vectors takes side by side.
  int64_t streams = 1;
  /// Rough cycles for each position.
  double cost = 1;

  unsigned rank() { return loop.getStaticSizes().size(); }
  unsigned firstReduced() { return rank() - loop.getReduced(); }
};

/// A task is `granule` rows, adjacent on the last shared axis.
struct KernelPlan {
  dhk::KernelOp kernel;
  SmallVector<LoopPlan> loops;
  int64_t granule = 1;
  /// The most rows that one loop takes before the next does; 0 for no limit.
  int64_t block = 0;
  /// The fewest tasks that are worth a call.
  int64_t grain = 1;
};

KernelPlan planKernel(dhk::KernelOp kernel, const Machine &machine);

} // namespace mlir::dh::cpu

#endif // DOWNHAUL_CODEGEN_CPU_PLAN_H
