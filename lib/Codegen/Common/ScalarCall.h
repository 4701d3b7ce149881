// What scalar functions are written with.

#ifndef DOWNHAUL_CODEGEN_COMMON_SCALARCALL_H
#define DOWNHAUL_CODEGEN_COMMON_SCALARCALL_H

#include "downhaul/Codegen/KernelOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"

namespace mlir::dh {

using FloatTest = arith::CmpFPredicate;
using IntTest = arith::CmpIPredicate;

/// One application of a scalar function, to scalars or to vectors of one length.
struct Call {
  ImplicitLocOpBuilder &builder;
  Attribute parameter;
  /// What the first operand and the result mean, which their own types do not show.
  Type dtype, resultDtype;
  ValueRange operands;

  Value x() const { return operands[0]; }
  Value y() const { return operands[1]; }
  bool isFloat() const { return isa<FloatType>(dtype); }
  bool isBool() const { return dtype.isInteger(1); }
  bool isUnsigned() const { return isBool() || dtype.isUnsignedInteger(); }
  unsigned width() const { return dtype.getIntOrFloatBitWidth(); }

  /// A scalar type, or a vector of it if the operands are vectors.
  Type shaped(Type scalar) const {
    auto vector = dyn_cast<VectorType>(x().getType());
    return vector ? vector.clone(scalar) : scalar;
  }
  Type resultType() const { return shaped(dhk::scalarTypeOf(resultDtype)); }

  template <typename Op, typename... Arguments>
  Value op(Arguments... arguments) const {
    return builder.create<Op>(arguments...);
  }
  Value constant(TypedAttr value) const {
    auto vector = dyn_cast<VectorType>(shaped(value.getType()));
    return op<arith::ConstantOp>(
        vector ? cast<TypedAttr>(DenseElementsAttr::get(vector, Attribute(value))) : value);
  }
  Value integer(int64_t value, unsigned bits) const {
    return constant(IntegerAttr::get(builder.getIntegerType(bits), value));
  }
  Value integer(int64_t value) const { return integer(value, width()); }
  Value real(double value) const { return constant(FloatAttr::get(dtype, value)); }
  Value test(FloatTest test, Value a, Value b) const { return op<arith::CmpFOp>(test, a, b); }
  Value test(IntTest test, Value a, Value b) const { return op<arith::CmpIOp>(test, a, b); }
  Value select(Value test, Value a, Value b) const { return op<arith::SelectOp>(test, a, b); }
  Value bitcast(Value value, Type scalar) const {
    Type type = shaped(scalar);
    return type == value.getType() ? value : op<arith::BitcastOp>(type, value);
  }
};

template <typename Op>
Value plain(const Call &call) {
  return call.builder.create<Op>(call.resultType(), call.operands);
}

inline bool isHalf(Type type) { return type.isF16() || type.isBF16(); }

// Conversions.cpp

/// `dh.convert`, between any types but the halves.
Value convert(const Call &call);
/// `dh.convert` to a half, from any type but a half.
Value convertToHalf(Call call, Type half);
/// The single that the bits of a half stand for.
Value decodeHalf(const Call &call, Value bits, Type half);
/// The bits of the half that is nearest to a single.
Value encodeHalf(const Call &call, Value real, Type half);

} // namespace mlir::dh

#endif // DOWNHAUL_CODEGEN_COMMON_SCALARCALL_H
