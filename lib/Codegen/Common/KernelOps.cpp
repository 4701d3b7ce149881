// The verifiers hold all that the targets take for granted about kernels and host code.

#include "downhaul/Codegen/KernelOps.h"

#include "downhaul/Runtime/Products.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Interfaces/ViewLikeInterface.h"

#include "downhaul/Codegen/KernelDialect.cpp.inc"

#define GET_OP_CLASSES
#include "downhaul/Codegen/KernelOps.cpp.inc"

using namespace mlir;
using namespace mlir::dhk;

/// Reductions and products add a few axes to those of their operands.
constexpr size_t kMostLoopAxes = 2 * dh::kMaxRank;

void DhkDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "downhaul/Codegen/KernelOps.cpp.inc"
      >();
}

static LogicalResult verifyList(Operation *op, StringRef name, ArrayRef<int64_t> statics,
                                ValueRange dynamic, size_t length) {
  if (statics.size() != length)
    return op->emitOpError() << "needs " << length << " entries in its " << name << ", not "
                             << statics.size();
  if (static_cast<size_t>(llvm::count(statics, ShapedType::kDynamic)) != dynamic.size())
    return op->emitOpError() << "needs an operand for each dynamic entry of its " << name;
  return success();
}

static LogicalResult verifySizes(Operation *op, ArrayRef<int64_t> statics, ValueRange dynamic,
                                 int64_t least) {
  for (int64_t size : statics)
    if (!ShapedType::isDynamic(size) && size < least)
      return op->emitOpError() << "needs sizes of at least " << least << ", not " << size;
  return verifyList(op, "sizes", statics, dynamic, statics.size());
}

//===----------------------------------------------------------------------===//
// Host code
//===----------------------------------------------------------------------===//

LogicalResult LiteralOp::verify() {
  auto elements = dyn_cast<DenseIntOrFPElementsAttr>(getValue());
  if (!elements || elements.empty() || elements.getElementType() != dtypeOf(getResult()))
    return emitOpError() << "needs a dense literal of one or more " << dtypeOf(getResult());
  return success();
}

LogicalResult SwapOp::verify() {
  if (!getLhs().getDefiningOp<AllocOp>() || !getRhs().getDefiningOp<AllocOp>())
    return emitOpError() << "needs buffers from dhk.alloc";
  return success();
}

LogicalResult ResultOp::verify() { return verifySizes(*this, getStaticSizes(), getSizes(), 0); }

LogicalResult CheckOp::verify() {
  constexpr size_t most = std::extent_v<decltype(DhCall::values)>;
  if (getValues().size() > most || getMessage().count("{}") != getValues().size())
    return emitOpError() << "needs one value for each {} in its message, and at most " << most;
  return success();
}

LogicalResult ReportOp::verify() {
  if (getBytes().size() != getBuffers().size())
    return emitOpError() << "needs a count of bytes for each buffer";
  return success();
}

LogicalResult LaunchOp::verify() {
  return verifyList(*this, "offsets", getStaticOffsets(), getOffsets(), getBuffers().size());
}

LogicalResult LaunchOp::verifySymbolUses(SymbolTableCollection &symbols) {
  auto kernel = symbols.lookupNearestSymbolFrom<KernelOp>(*this, getKernelAttr());
  if (!kernel)
    return emitOpError() << getKernelAttr() << " is not a kernel";
  SmallVector<Type> passed(getBuffers().getTypes());
  llvm::append_range(passed, getSizes().getTypes());
  TypeRange parameters = kernel.getBody()->getArgumentTypes();
  if (!llvm::equal(passed, parameters))
    return emitOpError() << "passes (" << passed << ") to a kernel of (" << parameters << ")";
  if (isa<ChainOp>((*this)->getParentOp()) != (kernel.getChained() || kernel.getEpilogue()))
    return emitOpError() << "must be in a chain if and only if its kernel is made for one";
  if (kernel.getEpilogue() && !isa_and_nonnull<MatmulOp>((*this)->getPrevNode()))
    return emitOpError() << "of an epilogue must follow a product";
  return success();
}

LogicalResult MatmulOp::verify() {
  Type element = dtypeOf(getLhs());
  bool widens = isa<Float16Type, BFloat16Type>(element) && dtypeOf(getProduct()).isF32();
  if (!isa<FloatType>(element) || dtypeOf(getRhs()) != element ||
      (dtypeOf(getProduct()) != element && !widens))
    return emitOpError() << "needs buffers of one floating-point type";
  // An offset and two strides stand where the sizes have m, n and k.
  size_t length = getStaticSizes().size();
  if (length < 3)
    return emitOpError() << "needs the sizes m, n and k";
  if (getRowFolds().size() % 2 != 0 || getDepthFolds().size() % 2 != 0)
    return emitOpError() << "needs a run and a jump for each fold";
  return success(
      succeeded(verifySizes(*this, getStaticSizes(), getSizes(), 1)) &&
      succeeded(verifyList(*this, "left layout", getStaticLhsLayout(), getLhsLayout(), length)) &&
      succeeded(verifyList(*this, "right layout", getStaticRhsLayout(), getRhsLayout(), length)));
}

LogicalResult ChainOp::verifyRegions() {
  size_t steps = 0;
  for (Operation &op : *getBody()) {
    if (!isa<ScratchOp, MatmulOp, LaunchOp>(op))
      return op.emitOpError() << "cannot be in a chain";
    if (isa<LaunchOp>(op) && steps == 0)
      return emitOpError() << "must start with a product";
    steps += isa<ScratchOp>(op) ? 0 : 1;
  }
  if (steps == 0 || steps > kDhLongestChain)
    return emitOpError() << "needs from 1 to " << kDhLongestChain << " steps";
  return success();
}

//===----------------------------------------------------------------------===//
// Kernels
//===----------------------------------------------------------------------===//

static SmallVector<OpFoldResult> rowSizesOf(LoopOp loop, size_t shared) {
  Builder builder(loop);
  SmallVector<OpFoldResult> sizes = getMixedValues(loop.getStaticSizes(), loop.getSizes(), builder);
  sizes.truncate(shared);
  return sizes;
}

LogicalResult KernelOp::verifyRegions() {
  auto isBuffer = [](Type type) { return isa<MemRefType>(type); };
  TypeRange parameters = getBody()->getArgumentTypes();
  if (!std::all_of(llvm::find_if_not(parameters, isBuffer), parameters.end(),
                   [](Type type) { return type.isIndex(); }))
    return emitOpError() << "takes buffers, then sizes";
  for (Operation &op : *getBody())
    if (!isa<ScratchOp, LoopOp>(op))
      return op.emitOpError() << "cannot be directly in a kernel";

  auto loops = getOps<LoopOp>();
  if (loops.empty())
    return emitOpError() << "needs a loop";
  if ((getChained() || getEpilogue()) && getShared() == 0)
    return emitOpError() << "needs rows to be in a chain";
  LoopOp first = *loops.begin();
  if (getEpilogue() && (!llvm::hasSingleElement(loops) || first.getReduced() != 0 ||
                        first.getStaticSizes().size() != getShared() + 1 ||
                        !llvm::hasSingleElement(getOps<ScratchOp>())))
    return emitOpError() << "needs one scratch and one loop over rows and columns, as an epilogue";
  for (LoopOp loop : loops) {
    size_t parallel = loop.getOrdered() ? 0 : loop.getStaticSizes().size() - loop.getReduced();
    if (getShared() > parallel)
      return loop.emitOpError() << "has " << parallel << " parallel axes, but its kernel shares "
                                << getShared();
    if (rowSizesOf(loop, getShared()) != rowSizesOf(*loops.begin(), getShared()))
      return loop.emitOpError() << "differs from the kernel's first loop on a shared axis";
  }
  return success();
}

LogicalResult ScratchOp::verify() {
  if (auto kernel = dyn_cast<KernelOp>((*this)->getParentOp()); kernel && kernel.getShared() == 0)
    return emitOpError() << "needs a kernel with rows";
  if (getStaticCount().size() != 1)
    return emitOpError() << "takes one size";
  return verifySizes(*this, getStaticCount(), getCount(), 1);
}

LogicalResult LoopOp::verify() {
  size_t rank = getStaticSizes().size();
  if (rank > kMostLoopAxes)
    return emitOpError() << "has more than " << kMostLoopAxes << " axes";
  if (getReduced() > rank)
    return emitOpError() << "cannot reduce " << getReduced() << " of " << rank << " axes";
  if (getOrdered() && getReduced() != 0)
    return emitOpError() << "cannot be both ordered and reduced";
  if (getSorted() && !getOrdered())
    return emitOpError() << "can be sorted only if it is ordered";
  if (getBody()->getNumArguments() != 0)
    return emitOpError() << "takes no block arguments";
  return verifySizes(*this, getStaticSizes(), getSizes(), 1);
}

static bool isScalarArithmetic(Operation &op) {
  auto isElement = [](Type type) { return dh::isElementType(type) && type.isSignlessIntOrFloat(); };
  return isa_and_nonnull<arith::ArithDialect, math::MathDialect>(op.getDialect()) &&
         op.getNumResults() == 1 && isElement(op.getResult(0).getType()) &&
         llvm::all_of(op.getOperandTypes(), isElement);
}

LogicalResult LoopOp::verifyRegions() {
  for (Operation &op : *getBody())
    if (!isa<GcdOp, IndexOp, LoadOp, StoreOp>(op) && !isScalarArithmetic(op))
      return op.emitOpError() << "is not scalar code";
  if ((getReduced() != 0) !=
      llvm::any_of(getOps<StoreOp>(), [](StoreOp op) { return op.getCombiner().has_value(); }))
    return emitOpError() << "must have both reduced axes and a combining store, or neither";
  return success();
}

/// An offset, and a stride for each axis of the loop, if there is one.
template <typename Op>
static LogicalResult verifyLayout(Op op) {
  auto loop = dyn_cast<LoopOp>(op->getParentOp());
  return verifyList(op, "layout", op.getStaticLayout(), op.getLayout(),
                    1 + (loop ? loop.getStaticSizes().size() : 0));
}

LogicalResult IndexOp::verify() { return verifyLayout(*this); }

LogicalResult LoadOp::verify() {
  if (getIndirect() && !isa<LoopOp>((*this)->getParentOp()))
    return emitOpError() << "can be indirect only in a loop";
  return verifyLayout(*this);
}

LogicalResult StoreOp::verify() {
  if (failed(verifyLayout(*this)))
    return failure();
  auto loop = dyn_cast<LoopOp>((*this)->getParentOp());
  if (!loop && (getIndirect() || getCombiner()))
    return emitOpError() << "can be indirect or combine only in a loop";
  if (!loop)
    return success();
  if (getIndirect() && !loop.getOrdered())
    return emitOpError() << "can be indirect only in an ordered loop";
  ArrayRef<int64_t> strides = getStaticLayout().take_back(loop.getReduced());
  bool staysPut = llvm::all_of(strides, [](int64_t stride) { return stride == 0; });
  if (!strides.empty() && staysPut && !getCombiner())
    return emitOpError() << "must combine, since its reduced axes have stride 0";
  if (isRunning() && (strides.size() != 1 || !llvm::hasSingleElement(loop.getOps<StoreOp>())))
    return emitOpError() << "is running, and so needs a loop of its own with one reduced axis";
  return success();
}

bool StoreOp::isRunning() {
  size_t reduced = cast<LoopOp>((*this)->getParentOp()).getReduced();
  return getCombiner() && llvm::any_of(getStaticLayout().take_back(reduced),
                                       [](int64_t stride) { return stride != 0; });
}
