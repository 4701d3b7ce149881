// Turns a functional graph into stages, in one walk. Each tensor stays a formula until storing it
// is needed or cheaper, and an update writes into its source's memory where nothing can tell.

#ifndef DOWNHAUL_CODEGEN_COMMON_LOWERING_H
#define DOWNHAUL_CODEGEN_COMMON_LOWERING_H

#include "HostBuilder.h"
#include "Stage.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/IRMapping.h"

namespace mlir::dh {

class ScalarCode;

class Lowering {
public:
  /// `relocated` are the carried values that must have new memory. A run may add to them.
  Lowering(func::FuncOp graph, Target machine, HostBuilder &host, ExprPool &pool,
           DenseSet<Value> &relocated)
      : graph(graph), machine(machine), host(host), pool(pool), relocated(relocated) {}

  /// `known` are the equations that an earlier run met. Arguments whose sizes they tie together
  /// get one symbol, and so equal strides, without which their loops could not be joined.
  FailureOr<std::vector<Segment>> run(ArrayRef<SizeEquation> known);

private:
  // Lowering.cpp: the walk, the function's boundary, and sizes.
  LogicalResult checkSupported();
  void lowerArguments(ArrayRef<SizeEquation> known);
  void equateSizes(MutableArrayRef<Sizes> shapes, ArrayRef<SizeEquation> known);
  void lowerBlock(Block &block);
  void lowerOp(Operation *op);
  void lowerSizeOp(Operation *op);
  void lowerCheck(CheckOp op);
  void lowerReturn(func::ReturnOp op);
  /// Has all stages so far run before a host op that touches memory.
  void endSegment(Operation *hostOp);
  /// Has the host read a tensor of rank 0.
  Value readOnHost(const LazyTensor &scalar);
  /// Has the host compute a value of rank 0 if that needs no kernel, and read it otherwise.
  Value valueOnHost(Value scalar);
  bool isHostFormula(Value scalar);
  Sizes sizesOf(ArrayRef<int64_t> statics, ValueRange dynamic);
  /// As `sizesOf`, with a check that none is negative.
  Sizes shapeOf(ArrayRef<int64_t> statics, ValueRange dynamic);
  bool readsElements(OpOperand &use);
  void define(Value value, const LazyTensor &tensor);

  // Storing.cpp: what is stored, and where.
  void findSharedValues(Block &block);
  void findCutPoints(Block &block);
  /// Stores a formula that has grown long, and those still needed that share work with it.
  void cut(Value value);
  bool isCheapToRepeat(const LazyTensor &tensor);
  /// Stores a value if using it as a formula would cost more.
  void storeIfCheaper(Value value);
  /// The value's tensor, made ready to be repeated as `view` does.
  LazyTensor repeat(Value value, const View &view);
  LazyTensor allocate(Type element, ArrayRef<SizeExpr> shape);
  /// New memory that is to hold `part` and more. An image keeps its channels where they lie.
  LazyTensor allocateAround(const LazyTensor &part, ArrayRef<SizeExpr> shape);
  /// A row-major copy in new memory.
  LazyTensor copy(const LazyTensor &tensor);
  /// The value's tensor, stored first if it is a formula.
  LazyTensor stored(Value value);
  /// Copies a value, unless it is contiguous along `axis`, to memory in which it is.
  void storeAlong(Value value, unsigned axis);
  /// Copies a value to memory in which its axes lie in `order`, outermost first.
  void storeInOrder(Value value, ArrayRef<int64_t> order);
  /// The axes from outermost to innermost, as they lie in what a formula reads in full.
  static SmallVector<int64_t> memoryOrderOf(const LazyTensor &tensor);
  /// Whether these are all the elements of a temporary buffer, in row-major order.
  bool isWholeBuffer(const Layout &layout, ArrayRef<SizeExpr> shape);
  void assign(const LazyTensor &target, const LazyTensor &source);
  void addLoop(Loop loop);

  // LowerElements.cpp: ops that give a formula.
  LazyTensor lowerConstant(ConstantOp op);
  LazyTensor lowerRandomBits(RandomBitsOp op);
  LazyTensor lowerPointwise(Operation *op);
  LazyTensor lowerBroadcast(BroadcastOp op);
  LazyTensor lowerReshape(ReshapeOp op);
  LazyTensor lowerSelection(Operation *op);
  LazyTensor lowerGather(GatherOp op);
  /// The view that a slice, diagonal or strided op takes, or that its update op replaces.
  View selectionOf(Operation *op, ArrayRef<SizeExpr> shape);
  void checkSelection(const View &view, ArrayRef<SizeExpr> shape);
  /// The elements of a stored tensor that index tensors address.
  LazyTensor indexInto(const LazyTensor &source, ValueRange indices);

  // LowerReductions.cpp
  LazyTensor lowerReduce(ReduceOp op);
  LazyTensor lowerCumulative(CumulativeOp op);
  LazyTensor lowerArgsort(ArgsortOp op);
  LazyTensor lowerDot(DotOp op);
  /// Reduces the last `count` axes.
  LazyTensor reduce(LazyTensor input, unsigned count, Combiner combiner, bool keepsInnermost);
  /// One loop, with an accumulator for each position on the axis `sideBySide`, if there is one.
  void addReduction(const LazyTensor &target, const LazyTensor &input, Combiner combiner,
                    std::optional<unsigned> sideBySide = std::nullopt);
  /// Along the last axis.
  void addScan(const LazyTensor &target, const LazyTensor &input, Combiner combiner);
  /// The positions that sort the last axis of a whole buffer of i64. The first and last few may be
  /// left out.
  LazyTensor orderOf(const LazyTensor &keys, int64_t skipFirst = 0, int64_t skipLast = 0);

  // LowerMatmul.cpp: large products, and operands that they read where they lie.
  LazyTensor lowerMatmul(DotOp op, const Sizes &sizes);
  /// Stands for a reshape that is no view, if only a product reads it and may need no copy.
  std::optional<LazyTensor> putOffReshape(ReshapeOp op, const Sizes &shape);
  /// Makes the copy that was put off, if one was.
  void finishReshape(Value value);
  /// A stack of equally spaced views of one buffer is another.
  std::optional<LazyTensor> stackAsView(ConcatOp op, const Sizes &shape);

  // LowerInParts.cpp: long axes with too few results to keep a target busy. These do nothing
  // where that is not so.
  std::optional<LazyTensor> reduceInParts(const LazyTensor &input, unsigned count,
                                          Combiner combiner, bool keepsInnermost,
                                          std::optional<unsigned> sideBySide = std::nullopt);
  bool scanInParts(const LazyTensor &target, const LazyTensor &input, Combiner combiner);

  // LowerReports.cpp
  void lowerReport(Operation *op);

  // LowerUpdates.cpp: ops that write part of a tensor.
  LazyTensor lowerConcat(ConcatOp op);
  LazyTensor lowerUpdate(Operation *op);
  LazyTensor writeUpdate(Operation *op);
  LazyTensor lowerScatter(ScatterOp op);
  /// Lists a scatter's positions by where they store, so that those which collide are adjacent.
  void sortByPlace(LazyTensor &target, LazyTensor &update, unsigned indexRank);
  /// Memory for an update that is not made in place.
  LazyTensor freshDestination(Operation *op);
  /// `update`, with copies in place of the rows and columns of `target`'s buffer that it repeats.
  LazyTensor copyRepeatedReads(const LazyTensor &target, const LazyTensor &update);
  /// Values that read a buffer, and are used after the current op.
  SmallVector<Value> laterReadersOf(Value buffer);
  void dropOverwrittenReaders(SmallVector<Value> &readers, const LazyTensor &source);
  /// Whether part of `source` may be overwritten. If so, nothing used later reads that part.
  bool prepareInPlace(const LazyTensor &source, const Footprint &written);
  void writeBack(ArrayRef<std::pair<unsigned, Value>> writes);

  // Forwarding.cpp: concats that are read where their pieces lie.
  struct Join {
    LazyTensor whole;
    unsigned axis;
    SmallVector<LazyTensor, 0> pieces;
  };
  void noteJoin(const LazyTensor &whole, unsigned axis, ValueRange inputs);
  /// For a buffer that is about to be written.
  void forgetJoinsOf(Value buffer);
  /// Does nothing unless the source reads a join.
  bool assignInParts(const LazyTensor &target, const LazyTensor &source);
  void dropUnreadJoins();

  // LowerControl.cpp: branches and loops. A null tensor stands for an input or home that is none.
  /// A region that is lowered up to its terminator.
  struct Body {
    SmallVector<LazyTensor> yielded;
    /// The buffers that it may overwrite.
    DenseSet<Value> owned;
    Segment unfinished;
  };
  void lowerLoop(RegionOpInterface op);
  /// Makes the host's loop, which carries `registers`, and gives the block of one trip.
  Block *createLoop(RegionOpInterface op, const LazyTensor &condition, ValueRange registers);
  /// Whether the host keeps a result of a branch or loop in a register.
  bool isInRegister(OpResult result);
  /// Has the host compute each single element that the current op takes.
  void computeScalarInputs();
  void lowerIf(IfOp op);
  bool regionReads(OpOperand &use);
  bool isReadTensor(OpOperand &use);
  /// Whether the current op may overwrite an input's memory, beside its other `homes`.
  bool claim(OpOperand &use, ArrayRef<LazyTensor> homes);
  /// Given the inputs that are homes, fills in the others, stored and apart from those.
  void prepareInputs(MutableArrayRef<LazyTensor> inputs);
  Body lowerBody(Region &region, ArrayRef<LazyTensor> inputs, ArrayRef<LazyTensor> homes);
  /// Moves what a body yields to its homes, and ends its host code.
  void leaveBody(Body body, ArrayRef<LazyTensor> homes, ValueRange yielded);
  bool canSwap(const LazyTensor &tensor);

  func::FuncOp graph;
  Target machine;
  HostBuilder &host;
  ExprPool &pool;
  DenseSet<Value> &relocated;
  std::vector<Segment> segments{1};

  /// Set inside a loop on the CPU, where the host itself computes single elements.
  ScalarCode *scalars = nullptr;
  Operation *current = nullptr;
  DenseMap<Value, LazyTensor> tensors;
  DenseMap<Value, SizeExpr> sizes;
  /// Host values for the conditions in size arithmetic.
  IRMapping conditions;
  SmallVector<LazyTensor> arguments;
  /// Memory of arguments that a result overwrites, by the result's value.
  DenseMap<Value, LazyTensor> tiedArguments;
  DenseSet<Value> writableBuffers;
  /// The number of elements in each temporary buffer.
  DenseMap<Value, SizeExpr> temporaries;
  /// Values whose formula would be evaluated more than once.
  DenseSet<Value> sharedValues;
  /// Those of them that an update is about to write into a slice, which is then where they are.
  DenseSet<Value> storedByUpdate;
  /// Ops after which no more elementwise results are still needed than after any that soon follow.
  DenseSet<Operation *> cutPoints;
  DenseMap<Value, Operation *> lastUsers;
  /// For each writable buffer, the values that may still read it.
  DenseMap<Value, SmallVector<Value>> readers;
  /// The sources of the reshapes that were put off.
  DenseMap<Value, LazyTensor> unreshaped;
  /// The buffers that large products fill.
  DenseSet<Value> products;
  /// Recent concats of this segment, whose memory and whose pieces' have not been written since.
  std::vector<Join> joins;
  /// The buffers of those that an assignment did without.
  DenseSet<Value> forwarded;
  /// Homes that get their memory from a branch, where their size is known.
  DenseSet<Value> unsizedHomes;
};

/// Whether assigning `source` to `target` element by element could read what it has written.
bool overlapsItself(const LazyTensor &target, const LazyTensor &source);

/// Whether this replaces a view of its first operand.
inline bool isUpdate(Operation *op) {
  return isa<UpdateSliceOp, UpdateDiagonalOp, UpdateStridedOp>(op);
}

/// Whether this is a concat of a few single layers. One loop writes all, and so computes what they
/// have in common once.
bool isShortStack(Operation *op);

/// Beyond this many nodes a formula is stored: huge loop bodies compile and run slowly.
inline constexpr size_t kLargestFormula = 160;

} // namespace mlir::dh

#endif // DOWNHAUL_CODEGEN_COMMON_LOWERING_H
