#include "RuleBuilder.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/SetVector.h"

namespace mlir::dh::rules {

namespace {

/// A list of sizes as ops hold it.
struct MixedList {
  explicit MixedList(const Sizes &sizes) { dispatchIndexOpFoldResults(sizes, operands, statics); }
  Values operands;
  Shape statics;
};

/// The tensor of rank 0 that `tensor` repeats, or null.
Value findScalar(Value tensor) {
  if (auto broadcast = tensor.getDefiningOp<BroadcastOp>())
    tensor = broadcast.getSource();
  return rankOf(tensor) == 0 ? tensor : Value();
}

} // namespace

std::optional<double> findNumber(Value tensor) {
  constexpr int kMaxSteps = 4;
  Type element = elementOf(tensor);
  for (int step = 0; step < kMaxSteps; ++step) {
    SplatElementsAttr splat;
    if (matchPattern(tensor, m_Constant(&splat)) && isa<FloatType>(element) &&
        splat.getElementType() == element)
      return splat.getSplatValue<APFloat>().convertToDouble();
    if (!isa_and_nonnull<BroadcastOp, ReshapeOp, ConvertOp>(tensor.getDefiningOp()))
      break;
    tensor = tensor.getDefiningOp()->getOperand(0);
    if (elementOf(tensor) != element)
      break;
  }
  return std::nullopt;
}

void eraseEffects(Operation *op) {
  op->walk<WalkOrder::PreOrder>([](Operation *inner) {
    bool isEffect = isa<CheckOp>(inner) || inner->hasTrait<Report>();
    // The region of a custom derivative has yet to run.
    bool skips = isEffect || isa<CustomVjpOp>(inner);
    if (isEffect)
      inner->erase();
    return skips ? WalkResult::skip() : WalkResult::advance();
  });
}

std::string describeShape(Value tensor) {
  SmallVector<std::string> sizes;
  for (int64_t size : typeOf(tensor).getShape())
    sizes.push_back(isKnown(size) ? std::to_string(size) : "?");
  return "(" + llvm::join(sizes, ", ") + (sizes.size() == 1 ? ",)" : ")");
}

void RuleBuilder::refuse(StringRef error, const Twine &message) {
  if (!std::exchange(hasFailed, true))
    mlir::emitError(getLoc()) << error << ": " << message.str();
}

void RuleBuilder::refuseForLackOfRule(Operation *op, StringRef transform) {
  refuse("UnsupportedError", op->getName().getStringRef() + " has no rule for " + transform);
}

//===----------------------------------------------------------------------===//
// Sizes
//===----------------------------------------------------------------------===//

OpFoldResult RuleBuilder::sizeOf(Value tensor, int64_t axis) {
  OpFoldResult size = findSize(tensor, axis);
  return size ? size : create<DimOp>(getIndexType(), tensor, axis).getResult();
}

Sizes RuleBuilder::sizesOf(Value tensor) {
  Sizes sizes;
  for (int64_t axis = 0; axis < rankOf(tensor); ++axis)
    sizes.push_back(sizeOf(tensor, axis));
  return sizes;
}

Value RuleBuilder::indexOf(OpFoldResult size) {
  if (auto value = dyn_cast<Value>(size))
    return value;
  return create<arith::ConstantIndexOp>(*getConstantIntValue(size));
}

Sizes RuleBuilder::deriveSizes(OpResult result, function_ref<OpFoldResult(SizeTerm)> lookup) {
  auto op = dyn_cast<SizedOpInterface>(result.getOwner());
  Sizes sizes;
  for (auto [axis, written] : llvm::enumerate(typeOf(result).getShape())) {
    OpFoldResult &sum = sizes.emplace_back(isKnown(written) ? getIndexAttr(written) : Attribute());
    if (sum || !op)
      continue;
    for (SizeTerm term : op.getSizeTerms(result.getResultNumber(), axis)) {
      OpFoldResult size = isa<Attribute>(term.source) ? term.source : lookup(term);
      sum = size && sum ? compute<arith::AddIOp>(sum, size) : size;
      if (!size)
        break;
    }
  }
  return sizes;
}

//===----------------------------------------------------------------------===//
// Tensors
//===----------------------------------------------------------------------===//

Value RuleBuilder::integer(int64_t number) {
  return create<ConstantOp>(
      DenseElementsAttr::get(RankedTensorType::get({}, getI64Type()), number));
}

Value RuleBuilder::fill(Type element, double number, const Sizes &sizes) {
  auto type = RankedTensorType::get({}, element);
  DenseElementsAttr literal;
  if (auto complex = dyn_cast<ComplexType>(element)) {
    auto part = [&](double x) { return getFloatAttr(complex.getElementType(), x).getValue(); };
    literal = DenseElementsAttr::get(type, std::complex<APFloat>(part(number), part(0)));
  } else if (isa<FloatType>(element)) {
    literal = DenseElementsAttr::get(type, getFloatAttr(element, number));
  } else {
    literal = DenseElementsAttr::get(type, getIntegerAttr(element, static_cast<int64_t>(number)));
  }
  return broadcast(create<ConstantOp>(literal), sizes);
}

Value RuleBuilder::empty(Type element, const Sizes &sizes) {
  MixedList list(sizes);
  return create<EmptyOp>(element, ValueRange(list.operands), ArrayRef<int64_t>(list.statics));
}

Value RuleBuilder::positions(const Sizes &sizes, int64_t axis) {
  MixedList list({sizes[axis]});
  Shape others = axesFrom(0, sizes.size());
  others.erase(others.begin() + axis);
  return repeat(create<IotaOp>(list.operands, ArrayRef<int64_t>(list.statics)), others, sizes);
}

Value RuleBuilder::broadcast(Value tensor, const Sizes &sizes) {
  MixedList list(sizes);
  if (list.operands.empty() && typeOf(tensor).getShape() == ArrayRef<int64_t>(list.statics))
    return tensor;
  Value scalar = findScalar(tensor);
  return create<BroadcastOp>(scalar ? scalar : tensor, list.operands, list.statics);
}

Value RuleBuilder::repeat(Value tensor, ArrayRef<int64_t> axes, const Sizes &sizes) {
  if (axes.empty())
    return tensor;
  if (axes.back() + 1 == static_cast<int64_t>(axes.size()))
    return broadcast(tensor, sizes);
  Sizes thin = sizes;
  for (int64_t axis : axes)
    thin[axis] = getIndexAttr(1);
  return broadcast(reshape(tensor, thin), sizes);
}

// A repeated number stays in plain sight, here and in a slice, so that x * 1 folds.
Value RuleBuilder::reshape(Value tensor, const Sizes &sizes) {
  if (Value scalar = findScalar(tensor))
    return broadcast(scalar, sizes);
  MixedList list(sizes);
  return create<ReshapeOp>(tensor, list.operands, list.statics);
}

Value RuleBuilder::permute(Value tensor, ArrayRef<int64_t> permutation) {
  if (isIdentityPermutation(permutation))
    return tensor;
  if (Value scalar = findScalar(tensor))
    return broadcast(scalar, applyPermutation(sizesOf(tensor), permutation));
  return create<TransposeOp>(tensor, permutation);
}

Value RuleBuilder::moveAxis(Value tensor, int64_t from, int64_t to) {
  Shape order = axesFrom(0, rankOf(tensor));
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return permute(tensor, order);
}

Box RuleBuilder::whole(const Sizes &sizes) {
  return {Sizes(sizes.size(), getIndexAttr(0)), sizes, Shape(sizes.size(), 1)};
}

Box RuleBuilder::narrow(const Sizes &sizes, int64_t axis, OpFoldResult start, OpFoldResult size) {
  Box box = whole(sizes);
  box.starts[axis] = start;
  box.sizes[axis] = size;
  return box;
}

Value RuleBuilder::slice(Value tensor, const Box &box) {
  MixedList starts(box.starts), sizes(box.sizes);
  if (Value scalar = findScalar(tensor); scalar && starts.operands.empty())
    return broadcast(scalar, box.sizes);
  return create<SliceOp>(tensor, starts.operands, sizes.operands, starts.statics, sizes.statics,
                         box.steps);
}

Value RuleBuilder::updateSlice(Value tensor, Value update, const Box &box) {
  MixedList starts(box.starts), sizes(box.sizes);
  return create<UpdateSliceOp>(tensor, update, starts.operands, sizes.operands, starts.statics,
                               sizes.statics, box.steps);
}

Value RuleBuilder::reverse(Value tensor, int64_t axis) {
  Box box = whole(sizesOf(tensor));
  box.starts[axis] = compute<arith::SubIOp>(box.sizes[axis], getIndexAttr(1));
  box.steps[axis] = -1;
  return slice(tensor, box);
}

Value RuleBuilder::scatter(Value tensor, Value update, ValueRange indices,
                           std::optional<Combiner> combiner) {
  return create<ScatterOp>(tensor, update, indices,
                           combiner ? CombinerAttr::get(getContext(), *combiner) : CombinerAttr());
}

Value RuleBuilder::add(Value lhs, Value rhs) {
  if (!lhs || !rhs)
    return lhs ? lhs : rhs;
  if (auto negated = rhs.getDefiningOp<NegOp>())
    return create<SubOp>(lhs, negated.getInput());
  return create<AddOp>(lhs, rhs);
}

Value RuleBuilder::convert(Value tensor, Type element) {
  return elementOf(tensor) == element ? tensor : createOrFold<ConvertOp>(tensor, element);
}

Value RuleBuilder::keepWhere(Value condition, Value tensor) {
  if (!tensor)
    return {};
  return select(condition, tensor, fill(elementOf(tensor), 0, sizesOf(condition)));
}

Value RuleBuilder::reduce(Combiner combiner, Value tensor, ArrayRef<int64_t> axes) {
  return axes.empty() ? tensor : create<ReduceOp>(combiner, tensor, axes).getResult();
}

Value RuleBuilder::rebuild(Operation *op, ValueRange operands, Type type) {
  Operation *copy = clone(*op);
  copy->setOperands(operands);
  copy->getResult(0).setType(type);
  return copy->getResult(0);
}

//===----------------------------------------------------------------------===//
// Regions
//===----------------------------------------------------------------------===//

Operation *RuleBuilder::buildRegionOp(OperationState &state, ValueRange carried, BodyBuilder body) {
  Location loc = getLoc();
  SmallVector<Type> types(carried.getTypes());
  SetVector<Value> inputs;
  for (auto [index, region] : llvm::enumerate(state.regions)) {
    InsertionGuard guard(*this);
    Block *block = createBlock(region.get(), {}, carried.getTypes(),
                               SmallVector<Location>(carried.size(), loc));
    Values yielded = body(index, Values(block->getArguments()));
    setLoc(loc);
    create<YieldOp>(yielded);
    if (carried.empty() && index == 0)
      llvm::append_range(types, ValueRange(yielded).getTypes());
    else if (carried.empty())
      for (auto [type, value] : llvm::zip_equal(types, yielded))
        type = join(type, value.getType());
    for (Operation &op : *block)
      for (Value operand : op.getOperands())
        if (operand.getParentBlock() != block)
          inputs.insert(operand);
  }

  for (std::unique_ptr<Region> &region : state.regions) {
    IRMapping inside;
    for (auto [position, input] : llvm::enumerate(inputs))
      inside.map(input, region->insertArgument(position, input.getType(), loc));
    for (Operation &op : region->front())
      for (OpOperand &use : op.getOpOperands())
        use.set(inside.lookupOrDefault(use.get()));
  }
  state.addOperands(inputs.getArrayRef());
  state.addOperands(carried);
  if (state.types.empty())
    state.addTypes(types);
  return OpBuilder::create(state);
}

static Values buildNamed(RuleBuilder &builder, StringRef name, unsigned regions, ValueRange leading,
                         ValueRange carried, RuleBuilder::BodyBuilder body) {
  OperationState state(builder.getLoc(), name);
  state.addOperands(leading);
  while (state.regions.size() < regions)
    state.addRegion();
  return builder.buildRegionOp(state, carried, body)->getResults();
}

Values RuleBuilder::buildLike(Operation *model, ValueRange leading, ValueRange carried,
                              BodyBuilder body) {
  return buildNamed(*this, model->getName().getStringRef(), model->getNumRegions(), leading,
                    carried, body);
}

Values RuleBuilder::buildIf(Value condition, function_ref<Values()> onTrue,
                            function_ref<Values()> onFalse) {
  return buildNamed(
      *this, IfOp::getOperationName(), 2, condition, {},
      [&](unsigned region, ValueRange) { return region == 0 ? onTrue() : onFalse(); });
}

Values RuleBuilder::buildFor(OpFoldResult count, ValueRange carried,
                             function_ref<Values(Value, ValueRange)> body) {
  return buildNamed(*this, ForOp::getOperationName(), 1, indexOf(count), carried,
                    [&](unsigned, ValueRange arguments) {
                      return body(create<TripOp>(getIndexType()), arguments);
                    });
}

} // namespace mlir::dh::rules
