#include "Lowering.h"
#include "Invariants.h"
#include "ScalarCode.h"
#include "ScalarFunctions.h"

#include "downhaul/Codegen/KernelOps.h"

#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::dh;

static bool isSupportedTensor(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor && isElementType(tensor.getElementType()) &&
         !isa<ComplexType>(tensor.getElementType());
}

static bool isSizeArithmetic(Operation *op) {
  auto isScalar = [](Type type) { return type.isIndex() || type.isSignlessInteger(1); };
  return isa<arith::ArithDialect>(op->getDialect()) && op->getNumResults() == 1 &&
         llvm::all_of(op->getOperandTypes(), isScalar) && isScalar(op->getResult(0).getType());
}

static LogicalResult checkOps(Block &block) {
  for (Operation &op : block) {
    if (isa<func::ReturnOp>(op) || (op.isRegistered() && isSizeArithmetic(&op)))
      continue;
    auto draw = dyn_cast<DrawOpInterface>(op);
    if (!isa_and_nonnull<DhDialect>(op.getDialect()) ||
        (op.getNumRegions() != 0 && !isa<IfOp, ForOp, WhileOp>(op)) ||
        (draw && !draw.hasRandomState()))
      return op.emitOpError("cannot be compiled here");
    SmallVector<Type> types(op.getResultTypes());
    for (Region &region : op.getRegions()) {
      llvm::append_range(types, region.getArgumentTypes());
      if (failed(checkOps(region.front())))
        return failure();
    }
    for (Type type : types)
      if (!type.isIndex() && !isSupportedTensor(type))
        return op.emitOpError("must give a tensor of known rank to be compiled, not ") << type;
  }
  return success();
}

LogicalResult Lowering::checkSupported() {
  if (!llvm::hasSingleElement(graph.getBody()))
    return graph.emitError("cannot compile a function that has not exactly one block");
  for (Type type : llvm::concat<const Type>(graph.getArgumentTypes(), graph.getResultTypes()))
    if (!isSupportedTensor(type))
      return graph.emitError("cannot compile an argument or result of type ")
             << type << ": it must be a tensor of known rank";
  return checkOps(graph.front());
}

FailureOr<std::vector<Segment>> Lowering::run(ArrayRef<SizeEquation> known) {
  if (failed(checkSupported()))
    return failure();
  hoistInvariants(graph);
  lowerArguments(known);
  lowerBlock(graph.front());
  dropUnreadJoins();
  return std::move(segments);
}

void Lowering::lowerBlock(Block &block) {
  for (Operation &op : block)
    for (OpOperand &use : op.getOpOperands())
      if (readsElements(use))
        lastUsers[use.get()] = &op;
  findSharedValues(block);
  findCutPoints(block);
  for (Operation &op : block) {
    current = &op;
    host.setLoc(op.getLoc());
    llvm::SaveAndRestore<LocationAttr> origin(pool.origin, op.getLoc());
    lowerOp(&op);
  }
}

void Lowering::equateSizes(MutableArrayRef<Sizes> shapes, ArrayRef<SizeEquation> known) {
  // Both runs number the arguments' sizes alike, from 0.
  SmallVector<SizeExpr *> bySymbol;
  for (Sizes &shape : shapes)
    for (SizeExpr &size : shape)
      if (!size.isStatic())
        bySymbol.push_back(&size);
  auto argumentSize = [&](const auto &term, int64_t sign) -> SizeExpr * {
    bool isOne = term.first.size() == 1 && term.first.front().id < bySymbol.size();
    return isOne && term.second == sign ? bySymbol[term.first.front().id] : nullptr;
  };

  for (const SizeEquation &equation : known) {
    SizeExpr difference = equation.lhs - equation.rhs;
    const SizeExpr::Terms &terms = difference.getTerms();
    if (terms.size() != 2 || difference.getConstantTerm() != 0)
      continue;
    int64_t sign = terms.front().second > 0 ? 1 : -1;
    SizeExpr *first = argumentSize(terms.front(), sign);
    SizeExpr *second = argumentSize(terms.back(), -sign);
    if (!first || !second)
      continue;
    host.setLoc(equation.loc);
    SizeExpr replaced = sign > 0 ? *second : *first;
    SizeExpr kept = host.unify(sign > 0 ? *first : *second, replaced);
    for (SizeExpr *size : bySymbol)
      *size = *size == replaced ? kept : *size;
  }
}

void Lowering::lowerArguments(ArrayRef<SizeEquation> known) {
  auto extentsOf = [&](unsigned position, ArrayRef<int64_t> statics, bool areStrides) {
    Sizes extents(statics.begin(), statics.end());
    for (auto [axis, extent] : llvm::enumerate(statics))
      if (ShapedType::isDynamic(extent))
        extents[axis] = host.symbolFor(
            host.create<dhk::ExtentOp>(host.getIndexType(), position, axis, areStrides),
            !areStrides);
    return extents;
  };
  std::vector<Sizes> shapes;
  for (auto [position, type] : llvm::enumerate(graph.getArgumentTypes()))
    shapes.push_back(extentsOf(position, cast<ShapedType>(type).getShape(), false));
  equateSizes(shapes, known);

  for (auto [position, shape] : llvm::enumerate(shapes)) {
    auto type = cast<ShapedType>(graph.getArgumentTypes()[position]);
    Value buffer = host.create<dhk::ArgumentOp>(
        MemRefType::get({ShapedType::kDynamic}, type.getElementType()), position);
    Layout layout = Layout::rowMajor(buffer, shape);
    if (auto strides = graph.getArgAttrOfType<DenseI64ArrayAttr>(position, kStridesAttr))
      layout = View::slice({}, shape).apply({buffer, 0, extentsOf(position, strides, true)});
    arguments.push_back({shape, pool.load(layout)});
  }

  for (auto [position, result] : llvm::enumerate(graph.front().getTerminator()->getOperands())) {
    if (auto tied = graph.getResultAttrOfType<IntegerAttr>(position, kTiedAttr)) {
      tiedArguments[result] = arguments[tied.getInt()];
      writableBuffers.insert(arguments[tied.getInt()].expr->layout.buffer);
    }
  }
  for (auto [argument, tensor] : llvm::zip_equal(graph.getArguments(), arguments))
    define(argument, tensor);
}

void Lowering::lowerOp(Operation *op) {
  if (auto check = dyn_cast<CheckOp>(op))
    return lowerCheck(check);
  if (op->hasTrait<Report>())
    return lowerReport(op);
  if (auto terminator = dyn_cast<func::ReturnOp>(op))
    return lowerReturn(terminator);
  if (auto branch = dyn_cast<IfOp>(op))
    return lowerIf(branch);
  if (auto loop = dyn_cast<RegionOpInterface>(op))
    return lowerLoop(loop);
  if (isa<TripOp, YieldOp>(op))
    return;
  Value result = op->getResult(0);
  if (!isa<TensorType>(result.getType()))
    return lowerSizeOp(op);

  Type element = getElementTypeOrSelf(result);
  LazyTensor tensor =
      TypeSwitch<Operation *, LazyTensor>(op)
          .Case([&](ConstantOp op) { return lowerConstant(op); })
          .Case([&](IotaOp op) {
            Sizes shape = shapeOf(op.getStaticSizes(), op.getSizes());
            return LazyTensor{shape, pool.index(element, Layout::rowMajor({}, shape))};
          })
          .Case([&](EmptyOp op) {
            return allocate(element, shapeOf(op.getStaticSizes(), op.getSizes()));
          })
          .Case([&](FromSizeOp op) {
            return LazyTensor{{}, pool.index(element, {{}, sizes.at(op.getInput()), {}})};
          })
          .Case([&](RandomBitsOp op) { return lowerRandomBits(op); })
          .Case([&](BarrierOp op) { return stored(op.getInput()); })
          .Case([&](BroadcastOp op) { return lowerBroadcast(op); })
          .Case([&](ReshapeOp op) { return lowerReshape(op); })
          .Case([&](TransposeOp op) {
            const LazyTensor &source = tensors.at(op.getSource());
            return pool.view(source, View::transpose(source.shape, op.getPermutation()));
          })
          .Case<SliceOp, DiagonalOp, StridedOp>([&](auto op) { return lowerSelection(op); })
          .Case<UpdateSliceOp, UpdateDiagonalOp, UpdateStridedOp>(
              [&](auto op) { return lowerUpdate(op); })
          .Case([&](ConcatOp op) { return lowerConcat(op); })
          .Case([&](GatherOp op) { return lowerGather(op); })
          .Case([&](ScatterOp op) { return lowerScatter(op); })
          .Case([&](ReduceOp op) { return lowerReduce(op); })
          .Case([&](CumulativeOp op) { return lowerCumulative(op); })
          .Case([&](ArgsortOp op) { return lowerArgsort(op); })
          .Case([&](DotOp op) { return lowerDot(op); })
          .Default([&](Operation *op) { return lowerPointwise(op); });

  // A written type may promise sizes that the operands do not.
  Sizes shape = tensor.shape;
  for (auto [size, written] : llvm::zip_equal(shape, cast<ShapedType>(result.getType()).getShape()))
    if (!ShapedType::isDynamic(written))
      size = host.unify(written, size);
  if (shape != tensor.shape)
    tensor = pool.view(tensor, View::slice({}, shape));
  if (scalars && ScalarCode::isSingle(tensor) && !scalars->awaitsReduction(tensor))
    return define(result, scalars->compute(tensor));
  define(result, tensor);
  storeIfCheaper(result);
}

bool Lowering::readsElements(OpOperand &use) {
  if (isa<func::ReturnOp>(use.getOwner()))
    return !graph.getResultAttr(use.getOperandNumber(), kViewAttr);
  if (isa<RegionOpInterface>(use.getOwner()))
    return regionReads(use);
  return !isa<DimOp>(use.getOwner());
}

void Lowering::define(Value value, const LazyTensor &tensor) {
  tensors[value] = tensor;
  for (const Expr *node : nodesOf(tensor.expr)) {
    if (node->kind != Expr::Load || !writableBuffers.contains(node->layout.buffer))
      continue;
    SmallVector<Value> &list = readers[node->layout.buffer];
    if (list.empty() || list.back() != value)
      list.push_back(value);
  }
}

Sizes Lowering::sizesOf(ArrayRef<int64_t> statics, ValueRange dynamic) {
  Sizes list;
  auto next = dynamic.begin();
  for (int64_t entry : statics) {
    SizeExpr size = ShapedType::isDynamic(entry) ? sizes.at(*next++) : entry;
    // A check will refuse a negative one at run time. Until then, nothing may take it as a shape.
    list.push_back(size.estimate() < 0 ? host.symbolFor(host.valueOf(size), false) : size);
  }
  return list;
}

Sizes Lowering::shapeOf(ArrayRef<int64_t> statics, ValueRange dynamic) {
  Sizes shape = sizesOf(statics, dynamic);
  for (const SizeExpr &size : shape)
    host.requireSize(size);
  host.requireNoOverflow(productOf(shape));
  return shape;
}

void Lowering::lowerSizeOp(Operation *op) {
  Value result = op->getResult(0);
  auto operand = [&](unsigned position) { return sizes.at(op->getOperand(position)); };
  auto define = [&](const SizeExpr &size) { sizes[result] = size; };
  if (auto dim = dyn_cast<DimOp>(op))
    return define(tensors.at(dim.getSource()).shape[dim.getAxis()]);
  if (auto toSize = dyn_cast<ToSizeOp>(op)) {
    if (scalars)
      return define(scalars->sizeOf(tensors.at(toSize.getInput())));
    Value read = valueOnHost(toSize.getInput());
    return define(host.symbolFor(host.create<arith::IndexCastOp>(result.getType(), read), false));
  }

  // Polynomials are kept in view, so that equal sizes are seen to be equal.
  constexpr size_t largestPolynomial = 16;
  if (result.getType().isIndex()) {
    APInt constant;
    if (matchPattern(op, m_ConstantInt(&constant)))
      return define(constant.getSExtValue());
    if (isa<arith::AddIOp, arith::SubIOp, arith::MulIOp>(op)) {
      SizeExpr size = isa<arith::AddIOp>(op)   ? operand(0) + operand(1)
                      : isa<arith::SubIOp>(op) ? operand(0) - operand(1)
                                               : operand(0) * operand(1);
      size_t factors = 0;
      for (const auto &term : size.getTerms())
        factors += term.first.size();
      if (factors <= largestPolynomial)
        return define(size);
    }
  }

  if (isa<arith::CeilDivSIOp, arith::CeilDivUIOp, arith::DivSIOp, arith::DivUIOp,
          arith::FloorDivSIOp, arith::RemSIOp, arith::RemUIOp>(op) &&
      result.getType().isIndex())
    host.requireNonZero(operand(1));

  bool nonNegative = false;
  for (Value input : op->getOperands()) {
    if (!input.getType().isIndex())
      continue;
    conditions.map(input, host.valueOf(sizes.at(input)));
    nonNegative |= isa<arith::MaxSIOp>(op) && isAtMost(0, sizes.at(input));
  }
  Value computed = host.clone(*op, conditions)->getResult(0);
  if (result.getType().isIndex())
    define(host.symbolFor(computed, nonNegative));
}

void Lowering::endSegment(Operation *hostOp) {
  joins.clear();
  if (segments.back().stages.empty())
    return;
  segments.back().end = hostOp;
  segments.emplace_back();
}

Value Lowering::readOnHost(const LazyTensor &scalar) {
  const Layout &layout = scalar.expr->layout;
  MixedSizes offset = host.mixed(layout.offset);
  auto load = host.create<dhk::LoadOp>(scalar.expr->type, layout.buffer, offset.dynamic,
                                       offset.statics, Value());
  endSegment(load);
  return load;
}

bool Lowering::isHostFormula(Value scalar) {
  static constexpr StringLiteral functions[] = {"dh.add", "dh.sub",     "dh.mul",   "dh.neg",
                                                "dh.min", "dh.max",     "dh.and",   "dh.or",
                                                "dh.not", "dh.compare", "dh.select"};
  return llvm::all_of(nodesOf(tensors.at(scalar).expr), [](const Expr *node) {
    if (!node->type.isSignlessInteger(64) && !node->type.isSignlessInteger(1))
      return false;
    return node->kind == Expr::Apply ? llvm::is_contained(functions, node->function)
                                     : node->operands.empty();
  });
}

Value Lowering::valueOnHost(Value scalar) {
  if (scalars)
    return scalars->valueOf(tensors.at(scalar));
  if (!isHostFormula(scalar))
    return readOnHost(stored(scalar));
  const Expr *root = tensors.at(scalar).expr;
  DenseMap<const Expr *, Value> values;
  for (const Expr *node : nodesOf(root)) {
    SmallVector<Value> operands;
    for (const Expr *operand : node->operands)
      operands.push_back(values.at(operand));
    if (node->kind == Expr::Constant)
      values[node] = host.create<arith::ConstantOp>(cast<TypedAttr>(node->attribute));
    else if (node->kind == Expr::Index)
      values[node] = host.create<arith::IndexCastOp>(node->type, host.valueOf(node->layout.offset));
    else if (node->kind == Expr::Load)
      values[node] = readOnHost({{}, node});
    else
      values[node] = emitScalarFunction(host, node->function, node->attribute,
                                        node->operands.front()->type, node->type, operands);
  }
  return values.at(root);
}

void Lowering::lowerCheck(CheckOp op) {
  computeScalarInputs();
  if (scalars && scalars->isTrue(tensors.at(op.getCondition())))
    return;
  // Storing all before reading any lets one kernel compute them.
  for (Value operand : op->getOperands())
    if (!scalars && !isHostFormula(operand))
      stored(operand);
  Value condition = valueOnHost(op.getCondition());
  SmallVector<Value> values;
  for (Value scalar : op.getValues())
    values.push_back(host.create<arith::IndexCastOp>(host.getIndexType(), valueOnHost(scalar)));
  host.create<dhk::CheckOp>(condition, op.getError(), op.getMessage(), values);
  if (scalars)
    scalars->assume(tensors.at(op.getCondition()), true);
}

void Lowering::lowerReturn(func::ReturnOp op) {
  DenseSet<Value> returned;
  SmallVector<LazyTensor> results;
  for (auto [position, value] : llvm::enumerate(op.getOperands())) {
    if (graph.getResultAttr(position, kTiedAttr) || graph.getResultAttr(position, kViewAttr))
      continue;
    // A buffer is handed over as it is only if the result is all of it.
    LazyTensor tensor = stored(value);
    const Layout &layout = tensor.expr->layout;
    if (!isWholeBuffer(layout, tensor.shape) || !returned.insert(layout.buffer).second)
      tensor = copy(tensor);
    results.push_back(tensor);
  }

  // Writing one argument back must not change what another is to receive.
  SmallVector<std::pair<unsigned, Value>> writes;
  for (auto [position, value] : llvm::enumerate(op.getOperands()))
    if (auto tied = graph.getResultAttrOfType<IntegerAttr>(position, kTiedAttr))
      writes.emplace_back(tied.getInt(), value);
  writeBack(writes);

  for (auto [position, result] : llvm::enumerate(results)) {
    MixedSizes shape = host.mixed(result.shape);
    Operation *handOver = host.create<dhk::ResultOp>(position, result.expr->layout.buffer,
                                                     shape.dynamic, shape.statics);
    segments.back().end = position == 0 ? handOver : segments.back().end;
  }
  Operation *terminator = host.create<func::ReturnOp>();
  segments.back().end = results.empty() ? terminator : segments.back().end;
}
