#ifndef DOWNHAUL_DIALECT_DIALECT_H
#define DOWNHAUL_DIALECT_DIALECT_H

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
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

/// Marks ops whose result element depends only on the operands' elements at the same position.
template <typename ConcreteType>
class Pointwise : public OpTrait::TraitBase<ConcreteType, Pointwise> {};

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
