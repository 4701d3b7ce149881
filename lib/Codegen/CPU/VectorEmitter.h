#ifndef DOWNHAUL_CODEGEN_CPU_VECTOREMITTER_H
#define DOWNHAUL_CODEGEN_CPU_VECTOREMITTER_H

#include "../Common/Emitter.h"

namespace mlir::dh::cpu {

/// Which lanes of a vector count: the first `active`, of which there may be more than lanes.
struct Lanes {
  int64_t count;
  Int active;
  /// Null if all count.
  Value mask;
  /// Whether a store does without the mask, and writes a half, a quarter and so on instead.
  bool storesInPieces = false;
};

/// Builds the body of a function that works on vectors, whose last lanes may be masked.
class VectorEmitter : public Emitter {
public:
  using Emitter::Emitter;
  using Emitter::load;
  using Emitter::store;

  Lanes allLanes(int64_t count) { return {count, count, {}}; }
  Lanes firstLanes(int64_t count, Int active);
  Value splat(Value scalar, int64_t lanes);
  Value splat(TypedAttr scalar, int64_t lanes);
  /// The vector 0, step, 2 * step, ...
  Value steps(Int step, int64_t lanes);
  /// `count` lanes of a vector, `step` apart from `first`.
  Value pickLanes(Value vector, int64_t first, int64_t count, int64_t step = 1);
  /// The first lanes of a vector, and any further ones undefined.
  Value resize(Value vector, int64_t count);
  /// Lane `outer * fold + inner` of the result is lane `pick(outer, inner)` of the vector.
  Value pickFolded(Value vector, int64_t count, int64_t fold,
                   function_ref<int64_t(int64_t, int64_t)> pick);
  /// The lanes of some vectors in turn.
  Value interleave(ValueRange vectors);

  // Strides count elements.
  Value load(Value pointer, Type element, Int stride, const Lanes &lanes);
  void store(Value pointer, Value vector, Int stride, const Lanes &lanes);
  /// `fold` elements that are `foldStride` apart, for each of `count` positions.
  Value loadFolded(Value pointer, Type element, Int stride, int64_t count, Int foldStride,
                   int64_t fold);
  /// What `load` gives from each of `run` adjacent pointers. Both numbers are powers of two.
  Values loadTransposed(Value pointer, Type element, Int stride, int64_t count, int64_t run);
  Value gather(Value pointer, Type element, Value offsets, const Lanes &lanes);

  /// Never faults, wherever it points.
  void prefetch(Value pointer, int64_t bytes);

private:
  /// Elements as memory holds them.
  Value loadRun(Value pointer, Type element, Int first, int64_t length);
  void storeInPieces(Value pointer, Value stored, Int active);
  /// It may have further lanes at its end.
  Value concatenate(ValueRange vectors);
  Value addresses(Value pointer, Type element, Value offsets);
};

/// Strides up to this are read as whole vectors and shuffled.
inline constexpr int64_t kLongestShuffledStride = 4;

/// Whether the elements of a folded load lie so close that they too are read as one and shuffled.
inline bool isOneRun(int64_t stride, int64_t foldStride, int64_t fold) {
  return stride >= 0 && stride <= std::max(fold, kLongestShuffledStride) && foldStride >= -1 &&
         foldStride <= 1;
}

/// Adds a function with the signature of `DhKernel`.
LLVM::LLVMFuncOp createKernelFunction(OpBuilder &builder, Location loc, StringRef name);

} // namespace mlir::dh::cpu

#endif // DOWNHAUL_CODEGEN_CPU_VECTOREMITTER_H
