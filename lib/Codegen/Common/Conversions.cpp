// Conversions of one element, with the results that NumPy's have on x86.

#include "ScalarCall.h"

using namespace mlir;
using namespace mlir::dh;

static Value resize(const Call &c, Value integer, bool isUnsigned) {
  unsigned from = getElementTypeOrSelf(integer).getIntOrFloatBitWidth();
  unsigned to = c.resultDtype.getIntOrFloatBitWidth();
  if (to <= from)
    return to == from ? integer : c.op<arith::TruncIOp>(c.resultType(), integer);
  return isUnsigned ? c.op<arith::ExtUIOp>(c.resultType(), integer)
                    : c.op<arith::ExtSIOp>(c.resultType(), integer);
}

/// The smallest integer stands for whatever does not fit.
static Value cutToSigned(const Call &c, Value real, unsigned width) {
  Type type = c.builder.getIntegerType(width);
  Value limit = c.real(std::ldexp(1, static_cast<int>(width) - 1));
  Value fits = c.test(FloatTest::OLT, c.op<math::AbsFOp>(real), limit);
  Value smallest = c.constant(IntegerAttr::get(type, APInt::getSignedMinValue(width)));
  return c.select(fits, c.op<arith::FPToSIOp>(c.shaped(type), real), smallest);
}

static Value cutToInteger(const Call &c) {
  Type to = c.resultDtype;
  if (!to.isUnsignedInteger(64)) {
    bool isWide = to.isInteger(64) || to.isUnsignedInteger(32);
    return resize(c, cutToSigned(c, c.x(), isWide ? 64 : 32), false);
  }
  Value half = c.real(std::ldexp(1, 63));
  Value isHigh = c.test(FloatTest::OGE, c.x(), half);
  Value low = cutToSigned(c, c.select(isHigh, c.op<arith::SubFOp>(c.x(), half), c.x()), 64);
  return c.select(isHigh, c.op<arith::XOrIOp>(low, c.integer(INT64_MIN, 64)), low);
}

Value dh::convert(const Call &c) {
  Type to = c.resultDtype;
  if (to == c.dtype)
    return c.x();
  if (to.isInteger(1))
    return c.isFloat() ? c.test(FloatTest::UNE, c.x(), c.real(0))
                       : c.test(IntTest::ne, c.x(), c.integer(0));
  if (isa<IntegerType>(to))
    return c.isFloat() ? cutToInteger(c) : resize(c, c.x(), c.isUnsigned());
  if (c.isBool())
    return c.select(c.x(), c.constant(FloatAttr::get(to, 1)), c.constant(FloatAttr::get(to, 0)));
  if (c.isFloat())
    return to.isF64() ? plain<arith::ExtFOp>(c) : plain<arith::TruncFOp>(c);
  return c.isUnsigned() ? plain<arith::UIToFPOp>(c) : plain<arith::SIToFPOp>(c);
}

Value dh::decodeHalf(const Call &c, Value bits, Type half) {
  Type single = c.builder.getF32Type();
  if (half.isF16())
    return c.op<arith::ExtFOp>(c.shaped(single), c.bitcast(bits, half));
  Value wide = c.op<arith::ExtUIOp>(c.shaped(c.builder.getI32Type()), bits);
  return c.bitcast(c.op<arith::ShLIOp>(wide, c.integer(16, 32)), single);
}

/// Clears the lowest bits of an i64, and sets the next if any was set. Rounding that to a much
/// shorter number gives what rounding the original would.
static Value roundToOdd(const Call &c, Value bits, int count) {
  int64_t dropped = (int64_t{1} << count) - 1;
  Value mask = c.integer(dropped, 64);
  Value carry = c.op<arith::AddIOp>(c.op<arith::AndIOp>(bits, mask), mask);
  return c.op<arith::AndIOp>(c.op<arith::OrIOp>(bits, carry), c.integer(~dropped, 64));
}

Value dh::convertToHalf(Call c, Type half) {
  // A single would round some wide integers before a bfloat16 does, and a double some others.
  bool isWide = c.dtype.isF64() || (half.isBF16() && !c.isFloat() && c.width() >= 32);
  c.resultDtype = isWide ? c.builder.getF64Type() : c.builder.getF32Type();
  Value input = c.x();
  if (isWide && c.dtype.isInteger(64)) {
    Value size = c.isUnsigned() ? input : c.op<math::AbsIOp>(input);
    Value isExact = c.test(IntTest::ult, size, c.integer(int64_t{1} << 53));
    input = c.select(isExact, input, roundToOdd(c, input, 11));
  }
  c.operands = ArrayRef<Value>(input);
  Value real = convert(c);
  if (isWide) {
    // The 13 bits that this leaves are a single, even where a half is subnormal.
    Value bits = roundToOdd(c, c.bitcast(real, c.builder.getI64Type()), 40);
    real = c.op<arith::TruncFOp>(c.shaped(c.builder.getF32Type()), c.bitcast(bits, c.resultDtype));
  }
  return encodeHalf(c, real, half);
}

Value dh::encodeHalf(const Call &c, Value real, Type half) {
  Type i16 = c.builder.getI16Type();
  if (half.isF16())
    return c.bitcast(c.op<arith::TruncFOp>(c.shaped(half), real), i16);

  // To nearest, ties to even. A NaN is not rounded, since that could carry into its sign.
  Value bits = c.bitcast(real, c.builder.getI32Type());
  auto upperHalf = [&](Value word) { return c.op<arith::ShRUIOp>(word, c.integer(16, 32)); };
  Value isOdd = c.op<arith::AndIOp>(upperHalf(bits), c.integer(1, 32));
  Value rounded = c.op<arith::AddIOp>(c.op<arith::AddIOp>(bits, c.integer(0x7fff, 32)), isOdd);
  Value quiet = c.op<arith::OrIOp>(bits, c.integer(0x400000, 32));
  Value word = c.select(c.test(FloatTest::UNO, real, real), quiet, rounded);
  return c.op<arith::TruncIOp>(c.shaped(i16), upperHalf(word));
}
