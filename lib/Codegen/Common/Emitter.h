// A thin layer over the arith, scf and llvm dialects, so that schedules read as loops.

#ifndef DOWNHAUL_CODEGEN_COMMON_EMITTER_H
#define DOWNHAUL_CODEGEN_COMMON_EMITTER_H

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"

#include <unordered_map>

namespace mlir::dh {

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

Int productOf(ArrayRef<Int> numbers);

/// What the sizes of a kernel or of host code are in the function being built.
struct SizeBindings {
  DenseMap<Value, Int> sizes;

  SmallVector<Int> resolve(ArrayRef<int64_t> statics, ValueRange dynamic) const;
};

/// And what its buffers are.
struct KernelBindings : SizeBindings {
  struct Buffer {
    Value pointer;
    /// For scratch, the distance between adjacent rows.
    Int rowStride = 0;
  };

  DenseMap<Value, Buffer> buffers;
};

/// Builds the body of one function.
class Emitter : public ImplicitLocOpBuilder {
public:
  Emitter(Location loc, Block *entry);
  explicit Emitter(LLVM::LLVMFuncOp function);

  virtual ~Emitter() = default;

  /// Whether one instruction gives the larger or smaller of two such floats, or else NaN.
  virtual bool hasExtremesOf(Type type) const { return false; }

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

  /// Cuts 64-bit integers down to an element type.
  Value narrowTo(Type element, Value integers);
  /// Builds a kernel's scalar op on other operands, which may be vectors, as `type` then is.
  Value rebuild(Operation &op, ValueRange operands, Type type);

  // Memory. Offsets count elements, and a bool takes a byte.
  Value advance(Value pointer, Type element, Int offset);
  Value load(Value pointer, Type element);
  void store(Value pointer, Value scalar);
  Type storageType(Type type);
  Value fromStorage(Value stored, Type element);
  Value toStorage(Value value);

  /// Word `position` of a block of pointers and integers.
  Value pointerAt(Value block, Int position);
  Int integerAt(Value block, Int position);

private:
  Block *entry;
  std::unordered_map<int64_t, Value> constants;
};

} // namespace mlir::dh

#endif // DOWNHAUL_CODEGEN_COMMON_EMITTER_H
