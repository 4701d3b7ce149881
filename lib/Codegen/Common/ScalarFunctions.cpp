#include "ScalarFunctions.h"
#include "ScalarCall.h"

#include "mlir/IR/Matchers.h"
#include "llvm/ADT/StringMap.h"

using namespace mlir;
using namespace mlir::dh;

namespace {

template <typename FloatOp, typename IntOp>
Value byType(const Call &call) {
  return call.isFloat() ? plain<FloatOp>(call) : plain<IntOp>(call);
}

Value negate(const Call &c) {
  return c.isFloat() ? plain<arith::NegFOp>(c) : c.op<arith::SubIOp>(c.integer(0), c.x());
}

Value invert(const Call &c) { return c.op<arith::XOrIOp>(c.x(), c.integer(-1)); }

template <FloatTest Wins, typename SignedOp, typename UnsignedOp, typename BoolOp>
Value extreme(const Call &c) {
  if (c.isBool())
    return plain<BoolOp>(c);
  if (!c.isFloat())
    return c.isUnsigned() ? plain<UnsignedOp>(c) : plain<SignedOp>(c);
  // The inner select is one instruction, and already passes on a NaN in y.
  Value winner = c.select(c.test(Wins, c.x(), c.y()), c.x(), c.y());
  return c.select(c.test(FloatTest::UNO, c.x(), c.x()), c.x(), winner);
}

struct Division {
  Value quotient, remainder, truncatedRemainder;
};

Division divideUnsigned(const Call &c) {
  Value zero = c.integer(0);
  Value divisor = c.op<arith::MaxUIOp>(c.y(), c.integer(1));
  Value quotient = c.op<arith::DivUIOp>(c.x(), divisor);
  Value remainder = c.op<arith::SubIOp>(c.x(), c.op<arith::MulIOp>(quotient, divisor));
  return {c.select(c.test(IntTest::eq, c.y(), zero), zero, quotient), remainder, remainder};
}

Division divideSigned(const Call &c) {
  // Dividing by 0 traps, and so does dividing the smallest integer by -1.
  Value zero = c.integer(0);
  Value one = c.integer(1);
  Value trivial = c.test(IntTest::ule, c.op<arith::AddIOp>(c.y(), one), one);
  Value divisor = c.select(trivial, one, c.y());
  Value quotient = c.op<arith::DivSIOp>(c.x(), divisor);
  Value remainder = c.op<arith::SubIOp>(c.x(), c.op<arith::MulIOp>(quotient, divisor));
  // Rounding down by a power of two is a shift, which LLVM would not find in what follows.
  if (APInt y; matchPattern(c.y(), m_ConstantInt(&y)) && y.isPowerOf2() && !y.isNegative())
    return {c.op<arith::ShRSIOp>(c.x(), c.integer(y.logBase2())),
            c.op<arith::AndIOp>(c.x(), c.integer(y.getSExtValue() - 1)), remainder};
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
  return (c.isFloat()      ? divideFloats(c)
          : c.isUnsigned() ? divideUnsigned(c)
                           : divideSigned(c)).*
         Part;
}

template <typename Op>
Value shiftInZeros(const Call &c) {
  Value inRange = c.test(IntTest::ult, c.y(), c.integer(c.width()));
  return c.select(inRange, plain<Op>(c), c.integer(0));
}

Value shiftRight(const Call &c) {
  if (c.isUnsigned())
    return shiftInZeros<arith::ShRUIOp>(c);
  Value most = c.integer(c.width() - 1);
  return c.op<arith::ShRSIOp>(c.x(), c.op<arith::MinUIOp>(c.y(), most));
}

Value compare(const Call &c) {
  // In the order of `Comparison`.
  constexpr FloatTest floats[] = {FloatTest::OEQ, FloatTest::UNE, FloatTest::OLT,
                                  FloatTest::OLE, FloatTest::OGT, FloatTest::OGE};
  constexpr IntTest integers[] = {IntTest::eq,  IntTest::ne,  IntTest::slt,
                                  IntTest::sle, IntTest::sgt, IntTest::sge};
  constexpr IntTest naturals[] = {IntTest::eq,  IntTest::ne,  IntTest::ult,
                                  IntTest::ule, IntTest::ugt, IntTest::uge};
  int64_t predicate = cast<IntegerAttr>(c.parameter).getInt();
  if (c.isFloat())
    return c.test(floats[predicate], c.x(), c.y());
  return c.test((c.isUnsigned() ? naturals : integers)[predicate], c.x(), c.y());
}

Value bitcast(const Call &c) { return c.bitcast(c.x(), dhk::scalarTypeOf(c.resultDtype)); }

Value absolute(const Call &c) {
  return c.isUnsigned() ? c.x() : byType<math::AbsFOp, math::AbsIOp>(c);
}

Value gcd(const Call &c) {
  auto magnitude = [&](Value x) { return c.isUnsigned() ? x : c.op<math::AbsIOp>(x); };
  Value first = magnitude(c.x());
  return c.op<dhk::GcdOp>(c.resultType(), first, magnitude(c.y()));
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

/// The flag lets a processor without the instruction round twice.
Value multiplyAdd(const Call &c) {
  return c.op<math::FmaOp>(c.operands[0], c.operands[1], c.operands[2],
                           arith::FastMathFlags::contract);
}

Value sortKey(const Call &c) {
  if (c.dtype.isUnsignedInteger(64))
    return c.op<arith::XOrIOp>(c.x(), c.integer(INT64_MIN));
  if (!c.isFloat())
    return convert(c);
  // The bits of a magnitude are in its order. All NaNs come just after infinity.
  Type bits = c.builder.getIntegerType(c.width());
  auto bitsOf = [&](Value real) { return c.op<arith::BitcastOp>(bits, real); };
  Value nan = c.op<arith::AddIOp>(bitsOf(c.real(HUGE_VAL)), c.constant(IntegerAttr::get(bits, 1)));
  // Unsigned, because a GPU's `abs` keeps the sign of a NaN.
  Value key = c.op<arith::MinUIOp>(bitsOf(c.op<math::AbsFOp>(c.x())), nan);
  Value negated = c.op<arith::SubIOp>(c.constant(IntegerAttr::get(bits, 0)), key);
  key = c.select(c.test(FloatTest::OLT, c.x(), c.real(0)), negated, key);
  return bits == c.resultDtype ? key : c.op<arith::ExtSIOp>(c.resultDtype, key);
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
      {"dh.abs", {1, absolute}},
      {"dh.acos", {polynomial, plain<math::AcosOp>}},
      {"dh.acosh", {polynomial, plain<math::AcoshOp>}},
      {"dh.add", {1, byType<arith::AddFOp, arith::AddIOp>}},
      {"dh.and", {1, plain<arith::AndIOp>}},
      {"dh.asin", {polynomial, plain<math::AsinOp>}},
      {"dh.asinh", {polynomial, plain<math::AsinhOp>}},
      {"dh.atan", {polynomial, plain<math::AtanOp>}},
      {"dh.atan2", {polynomial, plain<math::Atan2Op>}},
      {"dh.atanh", {polynomial, plain<math::AtanhOp>}},
      {"dh.bitcast", {0, bitcast}},
      {"dh.cbrt", {polynomial, plain<math::CbrtOp>}},
      {"dh.ceil", {1, plain<math::CeilOp>}},
      {"dh.compare", {1, compare}},
      {"dh.convert", {1, convert}},
      {"dh.copysign", {2, plain<math::CopySignOp>}},
      {"dh.cos", {polynomial, plain<math::CosOp>}},
      {"dh.cosh", {polynomial, plain<math::CoshOp>}},
      {"dh.div", {slow, plain<arith::DivFOp>}},
      {"dh.erf", {polynomial, plain<math::ErfOp>}},
      {"dh.exp", {polynomial, plain<math::ExpOp>}},
      {"dh.exp2", {polynomial, plain<math::Exp2Op>}},
      {"dh.expm1", {polynomial, plain<math::ExpM1Op>}},
      {"dh.floor", {1, plain<math::FloorOp>}},
      {"dh.floordiv", {library, divide<&Division::quotient>}},
      {"dh.gcd", {library, gcd}},
      {"dh.log", {polynomial, plain<math::LogOp>}},
      {"dh.log10", {polynomial, plain<math::Log10Op>}},
      {"dh.log1p", {polynomial, plain<math::Log1pOp>}},
      {"dh.log2", {polynomial, plain<math::Log2Op>}},
      {"dh.max", {2, extreme<FloatTest::OGT, arith::MaxSIOp, arith::MaxUIOp, arith::OrIOp>}},
      {"dh.min", {2, extreme<FloatTest::OLT, arith::MinSIOp, arith::MinUIOp, arith::AndIOp>}},
      {"dh.mod", {library, divide<&Division::remainder>}},
      {"dh.mul", {1, byType<arith::MulFOp, arith::MulIOp>}},
      {"dh.neg", {1, negate}},
      {"dh.not", {1, invert}},
      {"dh.or", {1, plain<arith::OrIOp>}},
      {"dh.popcount", {slow, plain<math::CtPopOp>}},
      {"dh.pow", {library, byType<math::PowFOp, math::IPowIOp>}},
      {"dh.rem", {library, divide<&Division::truncatedRemainder>}},
      {"dh.round", {1, plain<math::RoundEvenOp>}},
      {"dh.select", {1, plain<arith::SelectOp>}},
      {"dh.shl", {2, shiftInZeros<arith::ShLIOp>}},
      {"dh.shr", {2, shiftRight}},
      {"dh.sin", {polynomial, plain<math::SinOp>}},
      {"dh.sinh", {polynomial, plain<math::SinhOp>}},
      {"dh.sqrt", {slow, plain<math::SqrtOp>}},
      {"dh.sub", {1, byType<arith::SubFOp, arith::SubIOp>}},
      {"dh.tan", {polynomial, plain<math::TanOp>}},
      {"dh.tanh", {polynomial, plain<math::TanhOp>}},
      {"dh.trunc", {1, plain<math::TruncOp>}},
      {"dh.xor", {1, plain<arith::XOrIOp>}},
      {kMultiplyAdd, {1, multiplyAdd}},
      {kSortKey, {4, sortKey}},
      {kRandomHash, {polynomial, randomHash}},
  };
  return functions.at(function);
}

} // namespace

int dh::costOfScalarFunction(StringRef function) { return lookUp(function).cost; }

Value dh::emitScalarFunction(ImplicitLocOpBuilder &builder, StringRef function, Attribute parameter,
                             Type dtype, Type resultDtype, ValueRange operands) {
  Call call{builder, parameter, dtype, resultDtype, operands};
  auto *emit = lookUp(function).emit;
  bool movesBits = emit == bitcast || function == SelectOp::getOperationName() ||
                   (emit == convert && dtype == resultDtype);
  if (movesBits)
    return emit(call);

  // Halves are computed as singles, which is exact enough to round only once.
  SmallVector<Value, 3> singles;
  if (isHalf(dtype)) {
    for (Value operand : operands)
      singles.push_back(decodeHalf(call, operand, dtype));
    call.dtype = builder.getF32Type();
    call.operands = singles;
  }
  if (!isHalf(resultDtype))
    return emit(call);
  if (emit == convert)
    return convertToHalf(call, resultDtype);
  call.resultDtype = call.dtype;
  return encodeHalf(call, emit(call), resultDtype);
}

TypedAttr dh::scalarConstantOf(TypedAttr element) {
  Type type = dhk::scalarTypeOf(element.getType());
  if (type == element.getType())
    return element;
  auto half = dyn_cast<FloatAttr>(element);
  return IntegerAttr::get(type, half ? half.getValue().bitcastToAPInt()
                                     : cast<IntegerAttr>(element).getValue());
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
  if (!isExtreme)
    return IntegerAttr::get(type, neutral);
  if (width == 1 || type.isUnsignedInteger())
    return IntegerAttr::get(type, isMax ? APInt::getZero(width) : APInt::getAllOnes(width));
  return IntegerAttr::get(type, isMax ? APInt::getSignedMinValue(width)
                                      : APInt::getSignedMaxValue(width));
}

Value dh::emitCombiner(ImplicitLocOpBuilder &builder, Combiner combiner, Type dtype, Value lhs,
                       Value rhs) {
  return emitScalarFunction(builder, functionOf(combiner), {}, dtype, dtype, {lhs, rhs});
}
