#include "Models.h"

#include "llvm/Support/MathExtras.h"

namespace mlir::dh::rules {
namespace {

/// A tensor in a formula. A number takes the shape of `model`, which is never a tangent.
struct Term {
  RuleBuilder *builder;
  Value value, model;

  Term with(Value other) const { return {builder, other, model}; }
  Term with(Term other) const { return other; }
  Term with(double number) const { return with(builder->fillLike(model, number)); }
};

template <typename Op, typename... Others>
Term apply(Term first, Others... others) {
  return first.with(first.builder->create<Op>(first.value, first.with(others).value...));
}

// clang-format off
template <typename T> Term operator+(Term x, T y) { return apply<AddOp>(x, y); }
template <typename T> Term operator-(Term x, T y) { return apply<SubOp>(x, y); }
template <typename T> Term operator*(Term x, T y) { return apply<MulOp>(x, y); }
template <typename T> Term operator/(Term x, T y) { return apply<DivOp>(x, y); }
Term operator-(double x, Term y) { return y.with(x) - y; }
Term operator-(Term x) { return apply<NegOp>(x); }
Term sqrt(Term x) { return apply<SqrtOp>(x); }
Term signOf(Term x) { return apply<CopySignOp>(x.with(1.0), x); }
// clang-format on

template <typename T>
Term is(Term x, Comparison predicate, T y) {
  return x.with(x.builder->compare(predicate, x.value, x.with(y).value));
}

template <typename T, typename U>
Term where(Term condition, T onTrue, U onFalse) {
  return apply<SelectOp>(condition, onTrue, onFalse);
}

/// For max and min: all of `t` unless x loses to y, and half of it if they tie.
Term share(Term t, Term x, Comparison loses, Term y) {
  return where(is(x, loses, y), 0.0, where(is(x, Comparison::eq, y), t * 0.5, t));
}

// x ** 0 is constant, also at 0. A constant exponent stays one, which back ends multiply out.
Term differentiateBase(Term t, Term x, Term y) {
  std::optional<double> power = findNumber(y.value);
  if (power == 0.0 || power == 1.0)
    return power == 0.0 ? t.with(Value()) : t;
  if (power)
    return t * ((power == 2.0 ? x : apply<PowOp>(x, *power - 1)) * y);
  Term isFlat = apply<AndOp>(is(x, Comparison::eq, 0.0), is(y, Comparison::eq, 0.0));
  return t * (y * apply<PowOp>(x, where(isFlat, 0.0, y - 1.0)));
}

/// The tangent of z = f(x, y) that comes from the tangent t of one operand.
using Partial = Term (*)(Term t, Term x, Term y, Term z);

struct ScalarRule {
  StringLiteral op;
  Partial byX, byY = nullptr;
};

#define PARTIAL(formula) [](Term t, Term x, Term y, Term z) { return formula; }

using llvm::numbers::inv_sqrtpi;
using llvm::numbers::ln10;
using llvm::numbers::ln2;

// clang-format off
const ScalarRule kScalarRules[] = {
    {"dh.neg", PARTIAL(-t)},
    {"dh.abs", PARTIAL(where(is(x, Comparison::eq, 0.0), 0.0, t * signOf(x)))},
    {"dh.sqrt", PARTIAL(t / (z + z))},
    {"dh.cbrt", PARTIAL(t / (z * z * 3.0))},
    {"dh.exp", PARTIAL(t * z)},
    {"dh.exp2", PARTIAL(t * (z * ln2))},
    {"dh.expm1", PARTIAL(t * apply<ExpOp>(x))},
    {"dh.log", PARTIAL(t / x)},
    {"dh.log2", PARTIAL(t / (x * ln2))},
    {"dh.log10", PARTIAL(t / (x * ln10))},
    {"dh.log1p", PARTIAL(t / (x + 1.0))},
    {"dh.sin", PARTIAL(t * apply<CosOp>(x))},
    {"dh.cos", PARTIAL(-(t * apply<SinOp>(x)))},
    {"dh.tan", PARTIAL(t * (z * z + 1.0))},
    {"dh.asin", PARTIAL(t / sqrt((1.0 - x) * (x + 1.0)))},
    {"dh.acos", PARTIAL(-(t / sqrt((1.0 - x) * (x + 1.0))))},
    {"dh.atan", PARTIAL(t / (x * x + 1.0))},
    {"dh.sinh", PARTIAL(t * apply<CoshOp>(x))},
    {"dh.cosh", PARTIAL(t * apply<SinhOp>(x))},
    {"dh.tanh", PARTIAL(t * ((1.0 - z) * (z + 1.0)))},
    {"dh.asinh", PARTIAL(t / sqrt(x * x + 1.0))},
    {"dh.acosh", PARTIAL(t / (sqrt(x - 1.0) * sqrt(x + 1.0)))},
    {"dh.atanh", PARTIAL(t / ((1.0 - x) * (x + 1.0)))},
    {"dh.erf", PARTIAL(t * (apply<ExpOp>(-(x * x)) * (2 * inv_sqrtpi)))},
    {"dh.add", PARTIAL(t), PARTIAL(t)},
    {"dh.sub", PARTIAL(t), PARTIAL(-t)},
    {"dh.mul", PARTIAL(t * y), PARTIAL(t * x)},
    {"dh.div", PARTIAL(t / y), PARTIAL(-(t * (z / y)))},
    {"dh.mod", PARTIAL(t), PARTIAL(-(t * apply<RoundOp>((x - z) / y)))},
    {"dh.rem", PARTIAL(t), PARTIAL(-(t * apply<RoundOp>((x - z) / y)))},
    {"dh.pow", PARTIAL(differentiateBase(t, x, y)),
     PARTIAL(t * (z * apply<LogOp>(where(is(x, Comparison::eq, 0.0), 1.0, x))))},
    {"dh.max", PARTIAL(share(t, x, Comparison::lt, y)), PARTIAL(share(t, y, Comparison::lt, x))},
    {"dh.min", PARTIAL(share(t, x, Comparison::gt, y)), PARTIAL(share(t, y, Comparison::gt, x))},
    {"dh.atan2", PARTIAL(t * (y / (x * x + y * y))), PARTIAL(-(t * (x / (x * x + y * y))))},
    {"dh.copysign", PARTIAL(t * (signOf(x) * signOf(y)))},
};
// clang-format on

#undef PARTIAL

Value differentiateScalar(Operation *op, ForwardMode &mode) {
  StringRef name = op->getName().getStringRef();
  const ScalarRule *rule = llvm::find_if(kScalarRules, [&](auto &row) { return row.op == name; });
  Value result = mode.primal(op->getResult(0));
  Term z{&mode, result, result};
  Term x = z.with(mode.primal(op->getOperand(0)));
  Term y = z.with(mode.primal(op->getOperands().back()));
  if (isa<MulOp>(op) && op->getOperand(0) == op->getOperand(1))
    return (z.with(mode.tangent(op->getOperand(0))) * (x + x)).value;
  // One division, and no quotient to keep but the result.
  if (isa<DivOp>(op) && mode.tangent(op->getOperand(0)) && mode.tangent(op->getOperand(1))) {
    Term byX = z.with(mode.tangent(op->getOperand(0))),
         byY = z.with(mode.tangent(op->getOperand(1)));
    return ((byX - byY * z) / y).value;
  }
  Value sum;
  for (auto [operand, partial] : llvm::zip(op->getOperands(), std::array{rule->byX, rule->byY}))
    if (Value tangent = mode.tangent(operand); tangent && partial)
      sum = mode.add(sum, partial(z.with(tangent), x, y, z).value);
  return sum;
}

Value transposeIdentity(Operation *, Transposer &, Value cotangent) { return cotangent; }

Value transposeNeg(NegOp, Transposer &t, Value cotangent) { return t.create<NegOp>(cotangent); }

Value transposeSum(Operation *op, Transposer &t, Value cotangent) {
  t.accumulate(op->getOperand(1), isa<SubOp>(op) ? t.create<NegOp>(cotangent) : cotangent);
  return cotangent;
}

void transposeMul(MulOp op, Transposer &t, Value cotangent) {
  unsigned side = t.isLinear(op.getLhs()) ? 0 : 1;
  t.accumulate(op->getOperand(side), t.create<MulOp>(cotangent, t.known(op->getOperand(1 - side))));
}

Value transposeDiv(DivOp op, Transposer &t, Value cotangent) {
  return t.create<DivOp>(cotangent, t.known(op.getRhs()));
}

void transposeSelect(SelectOp op, Transposer &t, Value cotangent) {
  Value condition = t.known(op.getCondition()), zeros = t.fillLike(cotangent, 0);
  t.accumulate(op.getOnTrue(), t.select(condition, cotangent, zeros));
  t.accumulate(op.getOnFalse(), t.select(condition, zeros, cotangent));
}

Value transposeConvert(ConvertOp op, Transposer &t, Value cotangent) {
  return t.convert(cotangent, elementOf(op.getInput()));
}

// A cotangent c acts on a tangent t as real(c * t), with no conjugate, so imaginary parts change
// their sign.

void transposeComplex(ComplexOp op, Transposer &t, Value cotangent) {
  t.accumulate(op.getReal(), t.create<RealOp>(cotangent));
  t.accumulate(op.getImag(), t.create<NegOp>(t.create<ImagOp>(cotangent)));
}

Value transposeReal(RealOp, Transposer &t, Value cotangent) {
  return t.create<ComplexOp>(cotangent, t.fillLike(cotangent, 0));
}

Value transposeImag(ImagOp, Transposer &t, Value cotangent) {
  return t.create<ComplexOp>(t.fillLike(cotangent, 0), t.create<NegOp>(cotangent));
}

} // namespace

void attachElementwiseRules(MLIRContext &context) {
  for (RegisteredOperationName op : context.getRegisteredOperations())
    if (op.hasTrait<Pointwise>())
      op.attachInterface<LeadingBatch, SameSize>();
  for (const ScalarRule &rule : kScalarRules)
    RegisteredOperationName::lookup(rule.op, &context)
        ->attachInterface<Derivative<differentiateScalar>>();

  FloorOp::attachInterface<ZeroDerivative>(context);
  CeilOp::attachInterface<ZeroDerivative>(context);
  TruncOp::attachInterface<ZeroDerivative>(context);
  RoundOp::attachInterface<ZeroDerivative>(context);
  FloorDivOp::attachInterface<ZeroDerivative>(context);
  BitcastOp::attachInterface<ZeroDerivative>(context);

  NegOp::attachInterface<Transpose<transposeNeg>>(context);
  AddOp::attachInterface<Transpose<transposeSum>>(context);
  SubOp::attachInterface<Transpose<transposeSum>>(context);
  MulOp::attachInterface<Transpose<transposeMul>>(context);
  DivOp::attachInterface<Transpose<transposeDiv>>(context);
  SelectOp::attachInterface<LinearDerivative, Transpose<transposeSelect>>(context);
  ConvertOp::attachInterface<LinearDerivative, Transpose<transposeConvert>>(context);
  BarrierOp::attachInterface<LinearDerivative, Transpose<transposeIdentity>>(context);
  ComplexOp::attachInterface<LinearDerivative, Transpose<transposeComplex>>(context);
  RealOp::attachInterface<LinearDerivative, Transpose<transposeReal>, LeadingBatch, SameSize>(
      context);
  ImagOp::attachInterface<LinearDerivative, Transpose<transposeImag>, LeadingBatch, SameSize>(
      context);
}

} // namespace mlir::dh::rules
