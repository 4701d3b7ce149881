#ifndef DOWNHAUL_DIALECT_DIALECT_H
#define DOWNHAUL_DIALECT_DIALECT_H

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/Interfaces/ControlFlowInterfaces.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace mlir::dh {

/// On an argument: its strides in elements, where it is not row-major. A dynamic entry is read
/// from the call.
inline constexpr StringLiteral kStridesAttr = "dh.strides";
/// On an argument: it is the hidden seed and counter of random draws.
inline constexpr StringLiteral kRandomStateAttr = "dh.random_state";
/// On an argument or result: its name for people.
inline constexpr StringLiteral kNameAttr = "dh.name";
/// On a result: the index of the argument into which it is written.
inline constexpr StringLiteral kTiedAttr = "dh.tied";
/// On a result: it is a view of an argument or another result, which the caller makes.
inline constexpr StringLiteral kViewAttr = "dh.view";

/// Whether tensors and arrays may hold `type`. A signless integer wider than one bit is signed.
bool isElementType(Type type);

/// The bits that an element has, which for a complex number are those of both parts.
unsigned bitWidthOf(Type element);

/// Marks ops whose result element depends only on the operands' elements at the same position.
template <typename ConcreteType>
class Pointwise : public OpTrait::TraitBase<ConcreteType, Pointwise> {};

/// Marks ops whose only effect is to end the call, so that a second equal one does nothing.
template <typename ConcreteType>
class Assertion : public OpTrait::TraitBase<ConcreteType, Assertion> {};

/// Marks ops that show values to the caller. Code that is run again, for a derivative, omits them.
template <typename ConcreteType>
class Report : public OpTrait::TraitBase<ConcreteType, Report> {};

inline constexpr int64_t kMaxRank = 64;

LogicalResult verifyBoundedTypes(Operation *op);

/// Operands and results have at most `kMaxRank` axes, and a size in bytes that fits an int64_t.
template <typename ConcreteType>
struct BoundedTypes : public OpTrait::TraitBase<ConcreteType, BoundedTypes> {
  static LogicalResult verifyTrait(Operation *op) { return verifyBoundedTypes(op); }
};

LogicalResult verifyRegionOp(Operation *op);

/// The tensor types that a loop's carried operands hold on entry.
SmallVector<Type> getCarriedTypes(Operation *loop);

/// The type that says all that either does, or null if they contradict each other.
Type meet(Type lhs, Type rhs);

/// The type that says only what both do. They must agree in kind and element type.
Type join(Type lhs, Type rhs);

/// The tensor `value` with the compatible type `type`.
Value castTo(OpBuilder &builder, Location loc, Value value, Type type);

/// Whether both lists could describe the same values, pair by pair.
bool areCompatible(TypeRange lhs, TypeRange rhs);

/// The shape function of ops whose operands and result have one type.
LogicalResult inferUniformType(std::optional<Location> loc, StringRef opName, ValueRange operands,
                               SmallVectorImpl<Type> &types);

} // namespace mlir::dh

#include "downhaul/Dialect/Dialect.h.inc"
#include "downhaul/Dialect/Enums.h.inc"
#include "downhaul/Dialect/Interfaces.h.inc"

#define GET_TYPEDEF_CLASSES
#include "downhaul/Dialect/Types.h.inc"

#define GET_OP_CLASSES
#include "downhaul/Dialect/Ops.h.inc"

#endif // DOWNHAUL_DIALECT_DIALECT_H
