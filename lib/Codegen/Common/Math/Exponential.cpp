// e^x = 2^k (1 + expm1(r)), where x = k log(2) + r and |r| <= log(2) / 2.

#include "Coefficients.h"
#include "Functions.h"

namespace mlir::dh::vectormath {
namespace {

/// The integer k, as a float, and with an offset added as the lowest bits of an integer.
struct Exponent {
  Real k;
  Bits biased;
};

Exponent roundProduct(Real x, double factor, unsigned offset) {
  double magic = x.getRoundingMagic() + offset;
  Real shifted = fma(x, factor, magic);
  Real k = shifted - magic;
  return {k, shifted.asBits()};
}

Real subtractLn2(Real x, Real k) {
  WideConstant ln2 = kLn2.splitFor(x);
  return fma(k, -ln2.low, fma(k, -ln2.high, x));
}

/// expm1(r) - r + addend
Real addExpm1Tail(Real r, Real addend) {
  Real square = r * r;
  return fma(square, evaluate(r.pick<ArrayRef<double>>(kExpm1F32, kExpm1F64), r, square), addend);
}

Real expm1Reduced(Real r) { return addExpm1Tail(r, r); }

/// Two factors of 2^k, given k + 2 * bias. Both are normal even where their product is not.
std::pair<Real, Real> splitPower(Real like, Bits biased) {
  Bits half = biased >> 1;
  unsigned shift = like.getFractionBits();
  return {(half << shift).asReal(), ((biased - half) << shift).asReal()};
}

/// Brings x to where `splitPower` works. At the lower end both of its factors are 0.0, so very
/// negative arguments, such as masked attention scores, never reach slow subnormal arithmetic.
Real clampExponent(Real x, double unit) {
  return atMost(atLeast(x, -2.0 * x.getBias() * unit), (x.getBias() + 2.0) * unit);
}

/// 2^k (1 + u)
Real reconstruct(Real u, Bits biased) {
  auto [first, second] = splitPower(u, biased);
  return fma(u, first, first) * second;
}

/// expm1(x) for |x| below 80, to the precision that tanh and erf need: the further x is from zero,
/// the less they depend on it, so that f32 can do with log(2) in one part.
Real expm1Moderate(Real x) {
  auto [k, biased] = roundProduct(x, kLog2E.high, x.getBias());
  Real u = expm1Reduced(x.isDouble() ? subtractLn2(x, k) : fma(k, -kLn2.high, x));
  Real power = (biased << x.getFractionBits()).asReal();
  return fma(u, power, power - 1.0);
}

/// e^a / 2 for a >= 0, which is finite a little longer than e^a.
Real halfExp(Real a) {
  a = atMost(a, (a.getBias() + 3.0) * kLn2.high);
  auto [k, biased] = roundProduct(a, kLog2E.high, 2 * a.getBias() - 1);
  return reconstruct(expm1Reduced(subtractLn2(a, k)), biased);
}

/// From the logarithm of erfc, or from its square root, which for f32 needs fewer terms in all.
Real erfOfOnePlus(Real t) {
  if (t.isDouble())
    return -expm1Moderate(evaluate(kLogErfcF64, t));
  Real root = evaluate(kRootErfcF32, t);
  return fma(-root, root, 1.0);
}

} // namespace

Real exp(Real x) {
  x = clampExponent(x, kLn2.high);
  auto [k, biased] = roundProduct(x, kLog2E.high, 2 * x.getBias());
  return reconstruct(expm1Reduced(subtractLn2(x, k)), biased);
}

Real exp2(Real x) {
  x = clampExponent(x, 1.0);
  auto [k, biased] = roundProduct(x, 1.0, 2 * x.getBias());
  WideConstant ln2 = kLn2.splitFor(x);
  Real fraction = x - k;
  return reconstruct(expm1Reduced(fma(fraction, ln2.high, fraction * ln2.low)), biased);
}

Real expPrecisely(WideReal argument) {
  Real x = clampExponent(argument.high, kLn2.high);
  // Where x was clamped the low part means nothing, and may be huge or NaN.
  Real low = select(x == argument.high, argument.low, x.constant(0));
  auto [k, biased] = roundProduct(x, kLog2E.high, 2 * x.getBias());
  WideConstant ln2 = kLn2.splitFor(x);
  Real head = fma(k, -ln2.high, x);
  WideReal r = addExactly(head, fma(k, -ln2.low, low));
  WideReal linear = addExactly(x.constant(1), r.high);
  Real sum = linear.high + addExpm1Tail(r.high, fma(r.low, linear.high, linear.low));
  auto [first, second] = splitPower(x, biased);
  return sum * first * second;
}

// Works on half the result, since 2^k overflows before the result does.
Real expm1(Real x) {
  Real clamped = atMost(atLeast(x, -40), (x.getBias() + 1.25) * kLn2.high);
  auto [k, biased] = roundProduct(clamped, kLog2E.high, x.getBias() - 1);
  WideConstant ln2 = kLn2.splitFor(x);
  Real head = fma(k, -ln2.high, clamped);
  WideReal r = addExactly(head, k * -ln2.low);
  Real u = r.high + addExpm1Tail(r.high, r.low);
  Real halfPower = (biased << x.getFractionBits()).asReal();
  Real half = fma(u, halfPower, halfPower - 0.5);
  Real result = half + half;
  return select(abs(x) < 0x1p-60, x, result);
}

Real sinh(Real x) {
  Real a = abs(x);
  Real z = a * a;
  Real small = fma(a * z, evaluate(x.pick<ArrayRef<double>>(kSinhF32, kSinhF64), z), a);
  Real half = halfExp(a);
  Real large = half - x.constant(0.25) / half;
  return flipSign(select(a < 1.0, small, large), x.asBits());
}

Real cosh(Real x) {
  Real half = halfExp(abs(x));
  return half + x.constant(0.25) / half;
}

// tanh(a) = e / (e + 2), where e = expm1(2a)
Real tanh(Real x) {
  Real a = atMost(abs(x), x.pick(10.0, 20.0));
  Real e = expm1Moderate(a + a);
  Real magnitude = e / (e + 2.0);
  return flipSign(magnitude, x.asBits());
}

Real erf(Real x) {
  Real a = atMost(abs(x), x.pick(4, 6));
  Real small = fma(a, evaluate(x.pick<ArrayRef<double>>(kErfF32, kErfF64), a * a), a);
  Real large = erfOfOnePlus(a - 1.0);
  Real magnitude = select(a < 1.0, small, large);
  return flipSign(magnitude, x.asBits());
}

} // namespace mlir::dh::vectormath
