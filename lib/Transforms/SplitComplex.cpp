// Every op that takes complex elements only moves or adds them, and so can be done to each part
// alone. Back ends then see real tensors, which fuse and vectorise as any others do.

#include "downhaul/Dialect/Dialect.h"
#include "downhaul/Transforms/Passes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::dh {

#define GEN_PASS_DEF_SPLITCOMPLEXPASS
#include "downhaul/Transforms/Passes.h.inc"

namespace {

/// The real part, then the imaginary one.
using Parts = std::array<Value, 2>;

bool isComplex(Type type) {
  return isa<ShapedType>(type) && isa<ComplexType>(getElementTypeOrSelf(type));
}

ShapedType partTypeOf(Type type) {
  auto shaped = cast<ShapedType>(type);
  return shaped.clone(cast<ComplexType>(shaped.getElementType()).getElementType());
}

DenseElementsAttr partOf(DenseElementsAttr literal, unsigned part) {
  SmallVector<APFloat> numbers;
  for (const std::complex<APFloat> &number : literal.getValues<std::complex<APFloat>>()) {
    numbers.push_back(part == 0 ? number.real() : number.imag());
    if (literal.isSplat())
      break;
  }
  return DenseElementsAttr::get(partTypeOf(literal.getType()), numbers);
}

/// The strides of an argument's parts, which lie side by side.
SmallVector<int64_t> partStridesOf(func::FuncOp function, unsigned position) {
  ArrayRef<int64_t> shape = cast<ShapedType>(function.getArgumentTypes()[position]).getShape();
  auto times = [](int64_t a, int64_t b) {
    bool isUnknown = ShapedType::isDynamic(a) || ShapedType::isDynamic(b);
    return isUnknown || llvm::MulOverflow(a, b, a) ? ShapedType::kDynamic : a;
  };
  auto given = function.getArgAttrOfType<DenseI64ArrayAttr>(position, kStridesAttr);
  SmallVector<int64_t> strides(shape.size());
  int64_t rowMajor = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = times(given ? given[axis] : rowMajor, 2);
    rowMajor = times(rowMajor, shape[axis]);
  }
  return strides;
}

class Splitter {
public:
  explicit Splitter(func::FuncOp function) : function(function), builder(function.getContext()) {}

  LogicalResult run() {
    for (Type type :
         llvm::concat<const Type>(function.getArgumentTypes(), function.getResultTypes()))
      if (isComplex(type) && !isa<RankedTensorType>(type))
        return function.emitError("cannot split an argument or result of type ")
               << type << ": it must be a tensor of known rank";
    if (failed(splitBlock(function.front())))
      return failure();
    if (parts.empty())
      return success();

    SmallVector<unsigned> positions;
    SmallVector<DictionaryAttr> argumentAttributes = splitArgumentAttributes(positions);
    auto end = cast<func::ReturnOp>(function.front().getTerminator());
    SmallVector<DictionaryAttr> resultAttributes = splitResults(end, positions);
    for (Operation *op : llvm::reverse(replaced))
      op->erase();
    for (Block *block : blocks)
      block->eraseArguments([](BlockArgument argument) { return isComplex(argument.getType()); });
    function.setType(
        builder.getFunctionType(function.front().getArgumentTypes(), end.getOperandTypes()));
    function.setAllArgAttrs(argumentAttributes);
    function.setAllResultAttrs(resultAttributes);
    return success();
  }

private:
  LogicalResult splitBlock(Block &block) {
    blocks.push_back(&block);
    for (BlockArgument argument : llvm::to_vector(block.getArguments())) {
      if (!isComplex(argument.getType()))
        continue;
      for (unsigned part : {0, 1})
        parts[argument][part] = block.insertArgument(
            argument.getArgNumber() + 1 + part, partTypeOf(argument.getType()), argument.getLoc());
    }
    for (Operation &op : llvm::make_early_inc_range(block))
      if (failed(splitOp(&op)))
        return failure();
    return success();
  }

  LogicalResult splitOp(Operation *op) {
    if (isa<RegionOpInterface>(op))
      for (Region &region : op->getRegions())
        if (failed(splitBlock(region.front())))
          return failure();
    auto types = llvm::to_vector(op->getOperandTypes());
    llvm::append_range(types, op->getResultTypes());
    if (isa<func::ReturnOp>(op) || llvm::none_of(types, isComplex))
      return success();
    if (!isa_and_nonnull<DhDialect>(op->getDialect()) ||
        llvm::any_of(types, llvm::IsaPred<ArrayType>))
      return op->emitOpError("cannot be split: it is no dh op on tensors");

    builder.setInsertionPoint(op);
    if (isa<YieldOp>(op)) {
      op->setOperands(flatten(op->getOperands()));
      return success();
    }
    if (isa<DimOp>(op)) {
      op->setOperand(0, parts.at(op->getOperand(0))[0]);
      return success();
    }

    Value result = op->getNumResults() == 1 ? op->getResult(0) : Value();
    if (auto regionOp = dyn_cast<RegionOpInterface>(op)) {
      splitRegionOp(regionOp);
    } else if (isa<RealOp, ImagOp>(op)) {
      Value part = parts.at(op->getOperand(0))[isa<ImagOp>(op)];
      result.replaceAllUsesWith(castTo(builder, op->getLoc(), part, result.getType()));
    } else if (!result || !isComplex(result.getType())) {
      return op->emitOpError("cannot take complex elements");
    } else {
      Parts made{buildPart(op, 0), buildPart(op, 1)};
      parts[result] = made;
    }
    replaced.push_back(op);
    return success();
  }

  Value buildPart(Operation *op, unsigned part) {
    ShapedType type = partTypeOf(op->getResult(0).getType());
    if (isa<ComplexOp>(op))
      return castTo(builder, op->getLoc(), op->getOperand(part), type);
    if (auto constant = dyn_cast<ConstantOp>(op))
      return builder.create<ConstantOp>(op->getLoc(), type,
                                        partOf(cast<DenseElementsAttr>(constant.getValue()), part));
    Operation *copy = builder.clone(*op);
    for (OpOperand &operand : copy->getOpOperands())
      if (isComplex(operand.get().getType()))
        operand.set(parts.at(operand.get())[part]);
    if (auto convert = dyn_cast<ConvertOp>(copy))
      convert.setDtype(type.getElementType());
    if (auto empty = dyn_cast<EmptyOp>(copy))
      empty.setDtype(type.getElementType());
    copy->getResult(0).setType(type);
    return copy->getResult(0);
  }

  void splitRegionOp(RegionOpInterface op) {
    MutableOperandRange forwarded = op.getForwardedOperands();
    forwarded.assign(flatten(OperandRange(forwarded)));
    OperationState state(op->getLoc(), op->getName(), op->getOperands(), {},
                         op->getAttrDictionary().getValue());
    for (Type type : op->getResultTypes())
      state.types.append(isComplex(type) ? 2 : 1, isComplex(type) ? partTypeOf(type) : type);
    for (Region &region : op->getRegions())
      state.addRegion()->takeBody(region);
    auto next = builder.create(state)->result_begin();
    for (Value result : op->getResults()) {
      if (isComplex(result.getType()))
        parts[result] = {*next++, *next++};
      else
        result.replaceAllUsesWith(*next++);
    }
  }

  SmallVector<Value> flatten(ValueRange values) {
    SmallVector<Value> flat;
    for (Value value : values) {
      if (isComplex(value.getType()))
        llvm::append_range(flat, parts.at(value));
      else
        flat.push_back(value);
    }
    return flat;
  }

  /// Also gives the new position of each argument.
  SmallVector<DictionaryAttr> splitArgumentAttributes(SmallVectorImpl<unsigned> &positions) {
    SmallVector<DictionaryAttr> all;
    for (auto [position, type] : llvm::enumerate(function.getArgumentTypes())) {
      positions.push_back(all.size());
      NamedAttrList attributes(function.getArgAttrDict(position));
      if (isComplex(type))
        attributes.set(kStridesAttr,
                       builder.getDenseI64ArrayAttr(partStridesOf(function, position)));
      all.append(isComplex(type) ? 2 : 1, attributes.getDictionary(builder.getContext()));
    }
    return all;
  }

  SmallVector<DictionaryAttr> splitResults(func::ReturnOp end, ArrayRef<unsigned> positions) {
    builder.setInsertionPoint(end);
    SmallVector<Value> results;
    SmallVector<DictionaryAttr> all;
    for (auto [position, result] : llvm::enumerate(end.getOperands())) {
      NamedAttrList attributes(function.getResultAttrDict(position));
      auto tied = cast_if_present<IntegerAttr>(attributes.get(kTiedAttr));
      SmallVector<Value> values = flatten(result);
      if (values.size() == 2 && !tied && !attributes.get(kViewAttr))
        values = {interleave(parts.at(result))};
      for (auto [part, value] : llvm::enumerate(values)) {
        if (tied)
          attributes.set(kTiedAttr, builder.getI64IntegerAttr(positions[tied.getInt()] +
                                                              static_cast<int64_t>(part)));
        results.push_back(value);
        all.push_back(attributes.getDictionary(builder.getContext()));
      }
    }
    end->setOperands(results);
    return all;
  }

  /// The parts on a new last axis, which is how complex numbers lie in memory.
  Value interleave(Parts both) {
    Location loc = both[0].getLoc();
    auto type = cast<ShapedType>(both[0].getType());
    SmallVector<int64_t> shape(type.getShape());
    SmallVector<Value> sizes;
    for (auto [axis, size] : llvm::enumerate(shape))
      if (ShapedType::isDynamic(size))
        sizes.push_back(builder.create<DimOp>(loc, builder.getIndexType(), both[0], axis));
    shape.push_back(1);
    for (Value &part : both)
      part = builder.create<ReshapeOp>(loc, type.clone(shape), part, sizes, shape);
    shape.back() = 2;
    return builder.create<ConcatOp>(loc, type.clone(shape), ValueRange(both), type.getRank());
  }

  func::FuncOp function;
  OpBuilder builder;
  DenseMap<Value, Parts> parts;
  SmallVector<Operation *> replaced;
  SmallVector<Block *> blocks;
};

struct SplitComplexPass : impl::SplitComplexPassBase<SplitComplexPass> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (function.getBody().hasOneBlock() && isa<func::ReturnOp>(function.front().back()) &&
          failed(Splitter(function).run()))
        return signalPassFailure();
  }
};

} // namespace
} // namespace mlir::dh
