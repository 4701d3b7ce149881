// |x| = k pi/2 + r, with |r| <= pi/4. The last two bits of k choose among +-sin(r) and +-cos(r).

#include "Coefficients.h"
#include "Functions.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace mlir::dh::vectormath {
namespace {

constexpr double kTwoOverPi = 0.6366197723675814;
constexpr double kHalfPiF32[] = {1.5707963705062866, -4.371138828673793e-8,
                                 -1.7151245100058819e-15};
constexpr double kHalfPiF64[] = {1.5707963267948966, 6.123233995736766e-17,
                                 -1.4973849048591698e-33};

/// sin(a + quarterTurns * pi/2), for a >= 0.
Real sinOfMagnitude(Real a, unsigned quarterTurns) {
  double magic = a.getRoundingMagic() + quarterTurns;
  Real shifted = fma(a, kTwoOverPi, magic);
  Real k = shifted - magic;
  Real r = a;
  for (double part : a.pick<ArrayRef<double>>(kHalfPiF32, kHalfPiF64))
    r = fma(k, -part, r);

  Real z = r * r;
  Real cube = r * z;
  Real sine = fma(cube, evaluate(a.pick<ArrayRef<double>>(kSinF32, kSinF64), z), r);
  Real cosine = fma(z, evaluate(a.pick<ArrayRef<double>>(kCosF32, kCosF64), z), 1.0);
  Bits quadrant = shifted.asBits();
  Real result = select((quadrant << (a.getWidth() - 1)).hasTopBit(), cosine, sine);
  return flipSign(result, quadrant << (a.getWidth() - 2));
}

/// `result`, with `LibraryOp` in the lanes for which three parts of pi/2 are too few.
template <typename LibraryOp>
Real withLargeArguments(Real x, Real magnitude, Real result) {
  Mask large = magnitude > x.pick(0x1p17, 0x1p40);
  Value any = large.value;
  if (isa<VectorType>(any.getType()))
    any = x.builder->create<vector::ReductionOp>(vector::CombiningKind::OR, any);
  auto branch = x.builder->create<scf::IfOp>(x.value.getType(), any, /*withElseRegion=*/true);
  OpBuilder::InsertionGuard guard(*x.builder);
  x.builder->setInsertionPointToStart(branch.thenBlock());
  x.builder->create<scf::YieldOp>(select(large, x.apply<LibraryOp>(), result).value);
  x.builder->setInsertionPointToStart(branch.elseBlock());
  x.builder->create<scf::YieldOp>(result.value);
  return {{x.builder, branch.getResult(0)}};
}

} // namespace

Real sin(Real x) {
  Real a = abs(x);
  Real result = sinOfMagnitude(a, 0);
  return withLargeArguments<math::SinOp>(x, a, flipSign(result, x.asBits()));
}

Real cos(Real x) {
  Real a = abs(x);
  return withLargeArguments<math::CosOp>(x, a, sinOfMagnitude(a, 1));
}

} // namespace mlir::dh::vectormath
