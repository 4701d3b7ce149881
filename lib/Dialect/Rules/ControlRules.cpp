// The sizes, tangents and transposes of ops with regions. ControlSplitting.cpp has the step between
// the last two, and ControlBatching.cpp their rules for vmap.

#include "Models.h"

namespace mlir::dh::rules {
namespace {

SizeTerms sizeOfCarried(Operation *loop, unsigned result, int64_t axis) {
  return {{initialValuesOf(loop)[result], axis}};
}

/// No terms, unless all regions plainly give the same size.
SizeTerms sizeOfYielded(Operation *op, unsigned result, int64_t axis) {
  SizeTerms agreed;
  for (Region &region : op->getRegions()) {
    std::optional<SizeTerm> term = findOuterSize({yieldedBy(region.front())[result], axis});
    if (!term ||
        (!agreed.empty() && (agreed[0].source != term->source || agreed[0].axis != term->axis)))
      return {};
    agreed = {*term};
  }
  return agreed;
}

//===----------------------------------------------------------------------===//
// Forward mode
//===----------------------------------------------------------------------===//

void aliasInputs(Operation *op, Block &body, ForwardMode &m) {
  for (auto [argument, input] : llvm::zip_equal(body.getArguments(), inputsOf(op)))
    m.alias(argument, input);
}

void differentiateComposite(CompositeOp op, ForwardMode &m) {
  aliasInputs(op, bodyOf(op), m);
  m.run(bodyOf(op));
  for (auto [result, value] : llvm::zip_equal(op.getResults(), yieldedBy(bodyOf(op))))
    m.define(result, m.castTo(m.primal(value), result.getType()), m.tangent(value));
}

/// The op gives, or carries, its values and then the tangents of the active ones.
void differentiateRegions(Operation *op, ForwardMode &m) {
  auto flatten = [&](ValueRange values) {
    Values flat = m.primalsOf(values);
    for (auto [value, result] : llvm::zip(values, op->getResults()))
      if (m.isActive(result))
        flat.push_back(m.tangentOrZeros(value));
    return flat;
  };
  auto defineAll = [&](ValueRange values, ValueRange flat) {
    auto tangent = flat.drop_front(values.size()).begin();
    for (auto [value, result, primal] : llvm::zip(values, op->getResults(), flat))
      m.define(value, primal, m.isActive(result) ? *tangent++ : Value());
  };
  Values initial = flatten(initialValuesOf(op));
  auto buildBody = [&](unsigned region, ValueRange carried) {
    Block &body = bodyOf(op, region);
    aliasInputs(op, body, m);
    if (!carried.empty())
      defineAll(carriedBy(op), carried);
    m.run(body);
    return flatten(yieldedBy(body));
  };
  defineAll(op->getResults(),
            m.buildLike(op, m.primalsOf(leadingOperandsOf(op)), initial, buildBody));

  // The transpose can learn the sizes of such a tangent only from its value.
  for (Value result : op->getResults())
    if (Value tangent = m.tangent(result); tangent && initial.empty())
      m.setTangent(result, m.broadcast(tangent, m.sizesOf(m.primal(result))));
}

//===----------------------------------------------------------------------===//
// Transposing
//===----------------------------------------------------------------------===//

/// The linear inputs that an op does not carry. Their cotangents pass through its regions, which
/// add to them in place.
class Sums {
public:
  Sums(Operation *op, Transposer &t) : op(op), t(t) {
    for (auto [position, input] :
         llvm::enumerate(inputsOf(op).drop_back(initialValuesOf(op).size())))
      if (t.isLinear(input))
        positions.push_back(position);
  }

  Values getInputs() const {
    return mapValues(positions, [&](unsigned position) { return inputsOf(op)[position]; });
  }

  /// Transposes a region, and gives the sums after it.
  Values transposeRegion(Block &body, ValueRange yielded, ValueRange sums) const {
    for (auto [argument, input] : llvm::zip_equal(body.getArguments(), inputsOf(op))) {
      bool isCarried =
          argument.getArgNumber() + initialValuesOf(op).size() >= body.getNumArguments();
      if (isCarried || t.isLinear(input))
        t.defineLinear(argument, t.shapeOf(input));
      else
        t.defineKnown(argument, isa<CheckpointOp>(op) ? hide(t.known(input)) : t.known(input));
    }
    for (auto [position, sum] : llvm::zip_equal(positions, sums))
      t.accumulate(body.getArgument(position), sum);
    t.run(body, yielded);
    return mapValues(positions,
                     [&](unsigned each) { return t.takeOrZeros(body.getArgument(each)); });
  }

  void store(ValueRange sums) const {
    for (auto [input, sum] : llvm::zip_equal(getInputs(), sums))
      t.accumulate(input, sum);
  }

private:
  /// Keeps CSE from merging what is computed again with the first time.
  Value hide(Value value) const {
    bool isData = isa<TensorType>(value.getType()) && !findNumber(value);
    return isData ? t.create<BarrierOp>(value) : value;
  }

  Operation *op;
  Transposer &t;
  SmallVector<unsigned> positions;
};

void transposeOnce(Operation *op, Transposer &t) {
  auto take = [&](Value value) { return t.take(value); };
  Sums sums(op, t);
  Values yielded = mapValues(op->getResults(), take), before = mapValues(sums.getInputs(), take);
  auto buildBody = [&](unsigned region, ValueRange) {
    return sums.transposeRegion(bodyOf(op, region), yielded, before);
  };
  sums.store(isa<IfOp>(op) ? t.buildLike(op, t.knownsOf(leadingOperandsOf(op)), {}, buildBody)
                           : buildBody(0, {}));
}

void transposeFor(ForOp op, Transposer &t) {
  auto take = [&](Value value) { return t.takeOrZeros(value); };
  Sums sums(op, t);
  size_t results = op.getNumResults();
  Values initial = mapValues(op.getResults(), take);
  initial.append(mapValues(sums.getInputs(), take));
  Value count = t.known(op.getCount());
  OpFoldResult last = t.compute<arith::SubIOp>(count, t.getIndexAttr(1));
  Values finals = t.buildFor(count, initial, [&](Value trip, ValueRange carried) {
    Value original = t.indexOf(t.compute<arith::SubIOp>(last, trip));
    for (TripOp each : bodyOf(op).getOps<TripOp>())
      t.defineKnown(each, original);
    Values after =
        sums.transposeRegion(bodyOf(op), carried.take_front(results), carried.drop_front(results));
    Values next = mapValues(carriedBy(op), take);
    next.append(after);
    return next;
  });
  sums.store(ArrayRef(finals).drop_front(results));
  for (auto [input, cotangent] : llvm::zip(initialValuesOf(op), finals))
    t.accumulate(input, cotangent);
}

} // namespace

std::optional<SizeTerm> findOuterSize(SizeTerm term) {
  constexpr int kMaxSteps = 256;
  for (int step = 0; step < kMaxSteps; ++step) {
    auto value = dyn_cast<Value>(term.source);
    if (!value)
      return term;
    if (auto argument = dyn_cast<BlockArgument>(value))
      return SizeTerm{inputsOf(argument.getOwner()->getParentOp())[argument.getArgNumber()],
                      term.axis};
    SizeTerms terms;
    if (auto dim = value.getDefiningOp<DimOp>())
      terms = {{dim.getSource(), dim.getAxis()}};
    else if (auto op = value.getDefiningOp<SizedOpInterface>(); op && term.axis)
      terms = op.getSizeTerms(cast<OpResult>(value).getResultNumber(), *term.axis);
    if (terms.size() != 1)
      break;
    term = terms.front();
  }
  return std::nullopt;
}

void attachControlRules(MLIRContext &context) {
  using Regions = Derivative<differentiateRegions>;
  CompositeOp::attachInterface<Derivative<differentiateComposite>>(context);
  IfOp::attachInterface<Regions, Transpose<transposeOnce>, Size<sizeOfYielded>>(context);
  CheckpointOp::attachInterface<Regions, Transpose<transposeOnce>, Size<sizeOfYielded>>(context);
  ForOp::attachInterface<Regions, Transpose<transposeFor>, Size<sizeOfCarried>>(context);
  WhileOp::attachInterface<Regions, Size<sizeOfCarried>>(context);
}

} // namespace mlir::dh::rules
