// A thin layer over the arith, scf, vector and llvm dialects, so that schedules read as loops.

#ifndef DOWNHAUL_CODEGEN_CPU_EMITTER_H
#define DOWNHAUL_CODEGEN_CPU_EMITTER_H

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"

#include <unordered_map>

namespace mlir::dh::cpu {

class Emitter;
using Values = SmallVector<Value>;

/// A 64-bit integer, known now or at run time. Division is of numbers that are not negative.
class Int {
public:
  Int(int64_t constant = 0) : constant(constant) {}
  Int(Emitter &emitter, Value value) : emitter(&emitter), value(value) {}

  std::optional<int64_t> getStatic() const {
    return value ? std::nullopt : std::optional(constant);
  }
  bool is(int64_t number) const { return getStatic() == number; }

  friend Int operator+(Int lhs, Int rhs);
  friend Int operator-(Int lhs, Int rhs);
  friend Int operator*(Int lhs, Int rhs);
  friend Int operator/(Int lhs, Int rhs);
  friend Int operator%(Int lhs, Int rhs);
  friend Int min(Int lhs, Int rhs);
  friend Int max(Int lhs, Int rhs);
  friend Int ceilDiv(Int lhs, Int rhs) { return (lhs + (rhs - 1)) / rhs; }

private:
  friend class Emitter;

  template <typename Op, typename Fold>
  static Int binary(Int lhs, Int rhs, Fold fold);

  Emitter *emitter = nullptr;
  Value value;
  int64_t constant = 0;
};

/// Which lanes of a vector count: the first `active`, of which there may be more than lanes.
struct Lanes {
  int64_t count;
  Int active;
  /// Null if all count.
  Value mask;
};

/// Builds the body of one function.
class Emitter : public ImplicitLocOpBuilder {
public:
  explicit Emitter(LLVM::LLVMFuncOp function);

  Value argument(unsigned position) { return entry->getArgument(position); }
  Value valueOf(Int number);
  Value compare(arith::CmpIPredicate predicate, Int lhs, Int rhs);
  Int select(Value condition, Int onTrue, Int onFalse);
  Type pointerType() { return LLVM::LLVMPointerType::get(getContext()); }

  /// A loop that is known to run once, or never, leaves no trace.
  Values loop(Int begin, Int end, Int step, ValueRange initial,
              function_ref<Values(Int, ValueRange)> body);
  void loop(Int begin, Int end, Int step, function_ref<void(Int)> body);
  Values loopWhile(ValueRange initial, function_ref<Value(ValueRange)> test,
                   function_ref<Values(ValueRange)> body);
  /// A loop whose body says how far to step.
  void stride(Int begin, Int end, function_ref<Int(Int)> body);
  void when(Value condition, function_ref<void()> then, function_ref<void()> otherwise = nullptr);

  Lanes allLanes(int64_t count) { return {count, count, {}}; }
  Lanes firstLanes(int64_t count, Int active);
  Value splat(Value scalar, int64_t lanes);
  Value splat(TypedAttr scalar, int64_t lanes);
  /// Cuts 64-bit integers down to an element type.
  Value narrowTo(Type element, Value integers);
  /// The vector 0, step, 2 * step, ...
  Value steps(Int step, int64_t lanes);
  /// `count` lanes of a vector, `step` apart from `first`.
  Value pickLanes(Value vector, int64_t first, int64_t count, int64_t step = 1);
  /// The lanes of two vectors in turn.
  Value interleave(Value even, Value odd);

  // Memory. Offsets and strides count elements, and a bool takes a byte.
  Value advance(Value pointer, Type element, Int offset);
  Value load(Value pointer, Type element);
  void store(Value pointer, Value scalar);
  Value load(Value pointer, Type element, Int stride, const Lanes &lanes);
  void store(Value pointer, Value vector, Int stride, const Lanes &lanes);
  Value gather(Value pointer, Type element, Value offsets, const Lanes &lanes);

  /// Never faults, wherever it points.
  void prefetch(Value pointer, int64_t bytes);

  /// Word `position` of a block of pointers and integers.
  Value pointerAt(Value block, Int position);
  Int integerAt(Value block, Int position);

private:
  Type storageType(Type type);
  Value fromStorage(Value stored, Type element);
  Value toStorage(Value value);
  Value addresses(Value pointer, Type element, Value offsets);

  Block *entry;
  std::unordered_map<int64_t, Value> constants;
};

/// Strides up to this are read as whole vectors and shuffled.
inline constexpr int64_t kLongestShuffledStride = 4;

/// Adds a function with the signature of `DhKernel`.
LLVM::LLVMFuncOp createKernelFunction(OpBuilder &builder, Location loc, StringRef name);

} // namespace mlir::dh::cpu

#endif // DOWNHAUL_CODEGEN_CPU_EMITTER_H
