#include "ScalarFunctions.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/StringMap.h"

using namespace mlir;
using namespace mlir::dh;
using FloatTest = arith::CmpFPredicate;
using IntTest = arith::CmpIPredicate;

namespace {

/// One application of a scalar function.
struct Call {
  ImplicitLocOpBuilder &builder;
  Attribute parameter;
  Type resultType;
  ValueRange operands;

  Value x() const { return operands[0]; }
  Value y() const { return operands[1]; }
  Type type() const { return getElementTypeOrSelf(x()); }
  bool isFloat() const { return isa<FloatType>(type()); }
  bool isBool() const { return type().isInteger(1); }

  template <typename Op, typename... Arguments>
  Value op(Arguments... arguments) const {
    return builder.create<Op>(arguments...);
  }
  Value constant(TypedAttr value) const { return op<arith::ConstantOp>(value); }
  Value integer(int64_t value) const { return constant(IntegerAttr::get(type(), value)); }
  Value real(double value) const { return constant(FloatAttr::get(type(), value)); }
  Value test(FloatTest test, Value a, Value b) const { return op<arith::CmpFOp>(test, a, b); }
  Value test(IntTest test, Value a, Value b) const { return op<arith::CmpIOp>(test, a, b); }
  Value select(Value test, Value a, Value b) const { return op<arith::SelectOp>(test, a, b); }
};

template <typename Op>
Value plain(const Call &call) {
  return call.builder.create<Op>(call.resultType, call.operands);
}

template <typename FloatOp, typename IntOp>
Value byType(const Call &call) {
  return call.isFloat() ? plain<FloatOp>(call) : plain<IntOp>(call);
}

Value negate(const Call &c) {
  return c.isFloat() ? plain<arith::NegFOp>(c) : c.op<arith::SubIOp>(c.integer(0), c.x());
}

Value invert(const Call &c) { return c.op<arith::XOrIOp>(c.x(), c.integer(-1)); }

template <FloatTest Wins, typename IntOp, typename BoolOp>
Value extreme(const Call &c) {
  if (!c.isFloat())
    return c.isBool() ? plain<BoolOp>(c) : plain<IntOp>(c);
  // The inner select is one instruction, and already passes on a NaN in y.
  Value winner = c.select(c.test(Wins, c.x(), c.y()), c.x(), c.y());
  return c.select(c.test(FloatTest::UNO, c.x(), c.x()), c.x(), winner);
}

struct Division {
  Value quotient, remainder, truncatedRemainder;
};

Division divideIntegers(const Call &c) {
  // Dividing by 0 traps, and so does dividing the smallest integer by -1.
  Value zero = c.integer(0);
  Value one = c.integer(1);
  Value trivial = c.test(IntTest::ule, c.op<arith::AddIOp>(c.y(), one), one);
  Value divisor = c.select(trivial, one, c.y());
  Value quotient = c.op<arith::DivSIOp>(c.x(), divisor);
  Value remainder = c.op<arith::SubIOp>(c.x(), c.op<arith::MulIOp>(quotient, divisor));
  quotient = c.select(trivial, c.op<arith::MulIOp>(c.x(), c.y()), quotient);
  Value signsDiffer = c.test(IntTest::slt, c.op<arith::XOrIOp>(remainder, c.y()), zero);
  Value adjust = c.op<arith::AndIOp>(signsDiffer, c.test(IntTest::ne, remainder, zero));
  return {c.select(adjust, c.op<arith::SubIOp>(quotient, one), quotient),
          c.select(adjust, c.op<arith::AddIOp>(remainder, c.y()), remainder), remainder};
}

Division divideFloats(const Call &c) {
  Value zero = c.real(0);
  Value truncated = c.op<arith::RemFOp>(c.x(), c.y());
  Value exact = c.test(FloatTest::OEQ, truncated, zero);
  Value signsDiffer = c.op<arith::XOrIOp>(c.test(FloatTest::OLT, truncated, zero),
                                          c.test(FloatTest::OLT, c.y(), zero));
  Value adjust = c.op<arith::AndIOp>(signsDiffer, c.test(FloatTest::UNE, truncated, zero));
  Value remainder = c.select(adjust, c.op<arith::AddFOp>(truncated, c.y()), truncated);
  remainder = c.select(exact, c.op<math::CopySignOp>(zero, c.y()), remainder);

  // The quotient comes from the exact remainder, and is then within rounding of a whole number.
  Value near = c.op<arith::DivFOp>(c.op<arith::SubFOp>(c.x(), truncated), c.y());
  near = c.select(adjust, c.op<arith::SubFOp>(near, c.real(1)), near);
  Value below = c.op<math::FloorOp>(near);
  Value roundsUp = c.test(FloatTest::OGT, c.op<arith::SubFOp>(near, below), c.real(0.5));
  Value quotient = c.select(roundsUp, c.op<arith::AddFOp>(below, c.real(1)), below);
  Value ratio = c.op<arith::DivFOp>(c.x(), c.y());
  quotient =
      c.select(c.test(FloatTest::OEQ, near, zero), c.op<math::CopySignOp>(zero, ratio), quotient);
  return {c.select(c.test(FloatTest::OEQ, c.y(), zero), ratio, quotient), remainder, truncated};
}

template <Value Division::*Part>
Value divide(const Call &c) {
  return (c.isFloat() ? divideFloats(c) : divideIntegers(c)).*Part;
}

Value shiftLeft(const Call &c) {
  Value inRange = c.test(IntTest::ult, c.y(), c.integer(c.type().getIntOrFloatBitWidth()));
  return c.select(inRange, plain<arith::ShLIOp>(c), c.integer(0));
}

Value shiftRight(const Call &c) {
  Value most = c.integer(c.type().getIntOrFloatBitWidth() - 1);
  return c.op<arith::ShRSIOp>(c.x(), c.op<arith::MinUIOp>(c.y(), most));
}

Value compare(const Call &c) {
  // In the order of `Comparison`.
  constexpr FloatTest floats[] = {FloatTest::OEQ, FloatTest::UNE, FloatTest::OLT,
                                  FloatTest::OLE, FloatTest::OGT, FloatTest::OGE};
  constexpr IntTest integers[] = {IntTest::eq,  IntTest::ne,  IntTest::slt,
                                  IntTest::sle, IntTest::sgt, IntTest::sge};
  constexpr IntTest bools[] = {IntTest::eq,  IntTest::ne,  IntTest::ult,
                               IntTest::ule, IntTest::ugt, IntTest::uge};
  int64_t predicate = cast<IntegerAttr>(c.parameter).getInt();
  if (c.isFloat())
    return c.test(floats[predicate], c.x(), c.y());
  return c.test((c.isBool() ? bools : integers)[predicate], c.x(), c.y());
}

Value convert(const Call &c) {
  Type to = c.resultType;
  unsigned width = to.getIntOrFloatBitWidth();
  bool widens = width > c.type().getIntOrFloatBitWidth();
  if (to == c.type())
    return c.x();
  if (width == 1)
    return c.isFloat() ? c.test(FloatTest::UNE, c.x(), c.real(0))
                       : c.test(IntTest::ne, c.x(), c.integer(0));
  if (isa<FloatType>(to)) {
    if (c.isBool())
      return c.select(c.x(), c.constant(FloatAttr::get(to, 1)), c.constant(FloatAttr::get(to, 0)));
    if (c.isFloat())
      return widens ? plain<arith::ExtFOp>(c) : plain<arith::TruncFOp>(c);
    return plain<arith::SIToFPOp>(c);
  }
  if (c.isBool())
    return plain<arith::ExtUIOp>(c);
  if (!c.isFloat())
    return widens ? plain<arith::ExtSIOp>(c) : plain<arith::TruncIOp>(c);
  Value fits = c.test(FloatTest::OLT, c.op<math::AbsFOp>(c.x()), c.real(std::ldexp(1, width - 1)));
  Value smallest = c.constant(IntegerAttr::get(to, APInt::getSignedMinValue(width)));
  return c.select(fits, plain<arith::FPToSIOp>(c), smallest);
}

/// SplitMix64, whose seed for each draw is itself a SplitMix64 output.
Value randomHash(const Call &c) {
  auto foldBits = [&](Value bits, int shift) {
    return c.op<arith::XOrIOp>(bits, c.op<arith::ShRUIOp>(bits, c.integer(shift)));
  };
  auto times = [&](Value bits, uint64_t factor) {
    return c.op<arith::MulIOp>(bits, c.integer(static_cast<int64_t>(factor)));
  };
  auto output = [&](Value seed, Value position) {
    Value steps = c.op<arith::AddIOp>(position, c.integer(1));
    Value bits = c.op<arith::AddIOp>(seed, times(steps, 0x9e3779b97f4a7c15));
    bits = times(foldBits(bits, 30), 0xbf58476d1ce4e5b9);
    return foldBits(times(foldBits(bits, 27), 0x94d049bb133111eb), 31);
  };
  return output(output(c.x(), c.y()), c.operands[2]);
}

struct ScalarFunction {
  int cost;
  Value (*emit)(const Call &);
};

const ScalarFunction &lookUp(StringRef function) {
  constexpr int slow = 6;
  constexpr int polynomial = 20;
  constexpr int library = 100;
  static const llvm::StringMap<ScalarFunction> functions = {
      {"dh.abs", {1, byType<math::AbsFOp, math::AbsIOp>}},
      {"dh.acos", {library, plain<math::AcosOp>}},
      {"dh.acosh", {library, plain<math::AcoshOp>}},
      {"dh.add", {1, byType<arith::AddFOp, arith::AddIOp>}},
      {"dh.and", {1, plain<arith::AndIOp>}},
      {"dh.asin", {library, plain<math::AsinOp>}},
      {"dh.asinh", {library, plain<math::AsinhOp>}},
      {"dh.atan", {library, plain<math::AtanOp>}},
      {"dh.atan2", {library, plain<math::Atan2Op>}},
      {"dh.atanh", {library, plain<math::AtanhOp>}},
      {"dh.cbrt", {library, plain<math::CbrtOp>}},
      {"dh.ceil", {1, plain<math::CeilOp>}},
      {"dh.compare", {1, compare}},
      {"dh.convert", {1, convert}},
      {"dh.copysign", {2, plain<math::CopySignOp>}},
      {"dh.cos", {polynomial, plain<math::CosOp>}},
      {"dh.cosh", {library, plain<math::CoshOp>}},
      {"dh.div", {slow, plain<arith::DivFOp>}},
      {"dh.erf", {polynomial, plain<math::ErfOp>}},
      {"dh.exp", {polynomial, plain<math::ExpOp>}},
      {"dh.exp2", {polynomial, plain<math::Exp2Op>}},
      {"dh.expm1", {polynomial, plain<math::ExpM1Op>}},
      {"dh.floor", {1, plain<math::FloorOp>}},
      {"dh.floordiv", {library, divide<&Division::quotient>}},
      {"dh.log", {polynomial, plain<math::LogOp>}},
      {"dh.log10", {polynomial, plain<math::Log10Op>}},
      {"dh.log1p", {polynomial, plain<math::Log1pOp>}},
      {"dh.log2", {polynomial, plain<math::Log2Op>}},
      {"dh.max", {2, extreme<FloatTest::OGT, arith::MaxSIOp, arith::OrIOp>}},
      {"dh.min", {2, extreme<FloatTest::OLT, arith::MinSIOp, arith::AndIOp>}},
      {"dh.mod", {library, divide<&Division::remainder>}},
      {"dh.mul", {1, byType<arith::MulFOp, arith::MulIOp>}},
      {"dh.neg", {1, negate}},
      {"dh.not", {1, invert}},
      {"dh.or", {1, plain<arith::OrIOp>}},
      {"dh.pow", {library, byType<math::PowFOp, math::IPowIOp>}},
      {"dh.rem", {library, divide<&Division::truncatedRemainder>}},
      {"dh.round", {1, plain<math::RoundEvenOp>}},
      {"dh.select", {1, plain<arith::SelectOp>}},
      {"dh.shl", {2, shiftLeft}},
      {"dh.shr", {2, shiftRight}},
      {"dh.sin", {polynomial, plain<math::SinOp>}},
      {"dh.sinh", {library, plain<math::SinhOp>}},
      {"dh.sqrt", {slow, plain<math::SqrtOp>}},
      {"dh.sub", {1, byType<arith::SubFOp, arith::SubIOp>}},
      {"dh.tan", {library, plain<math::TanOp>}},
      {"dh.tanh", {polynomial, plain<math::TanhOp>}},
      {"dh.trunc", {1, plain<math::TruncOp>}},
      {"dh.xor", {1, plain<arith::XOrIOp>}},
      {kMultiplyAdd, {1, plain<math::FmaOp>}},
      {kRandomHash, {polynomial, randomHash}},
  };
  return functions.at(function);
}

} // namespace

int dh::costOfScalarFunction(StringRef function) { return lookUp(function).cost; }

Value dh::emitScalarFunction(ImplicitLocOpBuilder &builder, StringRef function, Attribute parameter,
                             Type resultType, ValueRange operands) {
  return lookUp(function).emit({builder, parameter, resultType, operands});
}

StringRef dh::functionOf(Combiner combiner) {
  switch (combiner) {
  case Combiner::add:
    return AddOp::getOperationName();
  case Combiner::mul:
    return MulOp::getOperationName();
  case Combiner::max:
    return MaxOp::getOperationName();
  case Combiner::min:
    return MinOp::getOperationName();
  }
  llvm_unreachable("unknown combiner");
}

TypedAttr dh::identityOf(Combiner combiner, Type type) {
  bool isMax = combiner == Combiner::max;
  bool isExtreme = isMax || combiner == Combiner::min;
  int neutral = combiner == Combiner::mul ? 1 : 0;
  if (isa<FloatType>(type))
    return FloatAttr::get(type, isExtreme ? (isMax ? -HUGE_VAL : HUGE_VAL) : neutral);
  unsigned width = type.getIntOrFloatBitWidth();
  if (!isExtreme || width == 1)
    return IntegerAttr::get(type, isExtreme ? !isMax : neutral);
  return IntegerAttr::get(type, isMax ? APInt::getSignedMinValue(width)
                                      : APInt::getSignedMaxValue(width));
}

Value dh::emitCombiner(ImplicitLocOpBuilder &builder, Combiner combiner, Value lhs, Value rhs) {
  return emitScalarFunction(builder, functionOf(combiner), {}, lhs.getType(), {lhs, rhs});
}
