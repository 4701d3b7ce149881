// Turns host code into a function of the type `DhEntry`. A target says how its work is launched.

#ifndef DOWNHAUL_CODEGEN_COMMON_ENTRYBUILDER_H
#define DOWNHAUL_CODEGEN_COMMON_ENTRYBUILDER_H

#include "Emitter.h"
#include "LoopFunctions.h"

#include "downhaul/Codegen/KernelOps.h"

#include "mlir/IR/IRMapping.h"

namespace mlir::dh {

/// The module being built, and what host code adds to it on first use.
class HostModule {
public:
  explicit HostModule(Location loc) : ops(ModuleOp::create(loc)) {}

  LLVM::LLVMFuncOp runtimeFunction(StringRef name, Type result, TypeRange parameters);
  LLVM::GlobalOp constant(Attribute contents, Type type);
  OpBuilder atEnd() { return OpBuilder::atBlockEnd(ops->getBody()); }
  /// Puts what has been built in the place of another module's contents.
  void replace(ModuleOp module);

  LoopFunctions loops;

private:
  OwningOpRef<ModuleOp> ops;
  llvm::StringMap<LLVM::LLVMFuncOp> functions;
  DenseMap<Attribute, LLVM::GlobalOp> constants;
};

/// One operand of a matrix product: its first element, and its strides.
struct MatmulOperand {
  Value pointer;
  SmallVector<Int> strides;
};

/// A `dhk.matmul`, as the host sees it.
struct MatmulCall {
  Type dtype;
  /// [batch..., m, n, k].
  SmallVector<Int> sizes;
  MatmulOperand lhs, rhs;
  Value product;
  /// Operands of halves may have a `dtype` of singles.
  Type operandDtype;
  SmallVector<Int> rowFolds, depthFolds;
  bool packed;
};

/// A `dhk.launch`, as the host sees it.
struct LaunchCall {
  Values buffers;
  SmallVector<Int> sizes;
};

/// A `dhk.sort`, as the host sees it.
struct SortCall {
  Value keys, order;
  Int rows, length;
  Int skipFirst, skipLast;
};

class EntryBuilder {
public:
  virtual ~EntryBuilder() = default;

  LogicalResult buildEntry();

  /// A block that the call owns, of the memory in which the target's buffers are.
  Value allocate(Int count, int64_t elementBytes);
  void free(Value block);
  // Whatever can fail branches to the exit, and so must be in these and not in the emitter's.
  void when(Value condition, function_ref<void()> then);
  void repeat(Int begin, Int end, Int step, function_ref<void(Int)> body);

  Emitter emitter;

protected:
  /// The runtime's functions for buffers are `prefix` followed by Allocate, Free and Unwind.
  EntryBuilder(func::FuncOp hostCode, HostModule &module, StringRef prefix);

  virtual void launch(StringRef kernel, ValueRange buffers, ArrayRef<Int> sizes) = 0;
  virtual void multiply(const MatmulCall &matmul) = 0;
  virtual void sort(const SortCall &sort) = 0;
  virtual LogicalResult chain(dhk::ChainOp op) { return op.emitOpError("is for the CPU only"); }
  /// Whether the host can touch buffers itself, and so runs scalar code.
  virtual bool sharesMemory() const { return true; }
  /// Runs a `DhKernel` on threads. Only a host that shares memory is asked to.
  virtual void spread(StringRef kernel, ValueRange words, Int tasks, Int work) {}
  /// The buffer that holds one of the module's constants.
  virtual Value bufferOf(Value constant, int64_t bytes) { return constant; }
  virtual Value read(Value pointer, Type element) { return emitter.load(pointer, element); }

  // A chain's scratch starts at address 0 in these.
  MatmulCall callOf(dhk::MatmulOp op);
  LaunchCall callOf(dhk::LaunchOp op);
  Int rowLengthOf(dhk::ScratchOp op);

  Type voidType() { return LLVM::LLVMVoidType::get(emitter.getContext()); }
  Value callRuntime(StringRef name, Type result, ValueRange arguments);
  Value text(StringRef contents);
  /// Memory that holds these pointers and integers, until the next such request.
  Value inFrame(ValueRange words);
  /// Aligned memory on the stack, until the next such request.
  Value stackScratch(int64_t bytes);
  /// Whether this is a function that holds a loop, and will be optimised.
  bool isInLoop() const { return inLoop; }
  /// Goes on only if a status is 0.
  void requireSuccess(Value status);
  Value requireNotNull(Value pointer);

  /// The `DhCall`.
  Value call;

private:
  LogicalResult build(Block &block);
  LogicalResult build(Operation *op);
  // EntryControl.cpp: branches and loops.
  LogicalResult buildControl(Operation *op);
  LogicalResult buildFor(scf::ForOp op, Int begin, Int end);
  /// Runs the trips in [begin, end) on what is carried, and gives the counter and what is carried
  /// after them. Each counts `ops` and may poll, unless that is 0.
  FailureOr<Values> buildTrips(scf::ForOp op, Int begin, Int end, ValueRange carried, int64_t ops);
  FailureOr<Values> buildStrips(scf::ForOp op, Int begin, Int end, int64_t ops);
  LogicalResult buildWhile(scf::WhileOp op);
  LogicalResult buildIf(scf::IfOp op);
  /// Builds a function of its own with `buildBody`, and a call of it. Null on failure.
  LLVM::CallOp buildFunction(function_ref<LogicalResult()> buildBody);
  LogicalResult buildLoopFunction(Operation *loop);
  LogicalResult buildOnThreads(scf::ForOp loop, int64_t tripWork);
  /// The allowance of the loop that is being built, or else a new one. See `Polling.h`.
  Value allowanceForLoop();
  /// Takes ops from the allowance, and polls if that uses it up.
  void pollAfter(Int ops);

  void buildArithmetic(Operation *op);
  void buildOp(dhk::ArgumentOp op);
  void buildOp(dhk::ExtentOp op);
  void buildOp(dhk::LiteralOp op);
  void buildOp(dhk::AllocOp op);
  void buildOp(dhk::LocalOp op);
  void buildOp(dhk::SwapOp op);
  void buildOp(dhk::FreeOp op);
  void buildOp(dhk::PlaceOp op);
  void buildOp(dhk::ResultOp op);
  void buildOp(dhk::LoadOp op);
  void buildOp(dhk::StoreOp op);
  void buildOp(dhk::CheckOp op);
  void buildOp(dhk::ReportOp op);
  void buildOp(dhk::LaunchOp op);
  void buildOp(dhk::MatmulOp op);
  void buildOp(dhk::SortOp op);
  void buildOp(func::ReturnOp op);

  /// A block in which building does not go on yet.
  Block *addBlock(TypeRange arguments = {});
  /// What the host's numbers are in the function being built, where a size is an i64.
  Values numbersOf(ValueRange numbers);
  SmallVector<Type> typesOf(ValueRange numbers);
  void bind(ValueRange numbers, ValueRange built);
  Value onStack(Type element, int64_t count);
  /// Goes on in a block that runs if `condition` holds, and gives the block that runs otherwise.
  Block *branchOn(Value condition);
  void jump(Block *target, ValueRange operands, Block *next);
  /// Goes on only if `condition` holds, and otherwise runs `report` and unwinds.
  void require(Value condition, function_ref<void()> report = [] {});
  /// Frees the memory that a buffer keeps, if it has room for at least so many elements.
  void release(Value buffer, int64_t least);
  Value pointerOf(Value buffer);
  Value bufferAt(Value buffer, Int offset);
  void storeWord(Value block, int64_t position, Value word);

  func::FuncOp hostCode;
  HostModule &module;
  std::string prefix;
  bool inLoop = false;
  LLVM::AllocaOp frame, scratch;
  int64_t frameWords = 1;
  /// Where the ops that are left until the next poll are kept. Null outside loops that poll.
  Value allowance;
  Block *unwind;
  SizeBindings bindings;
  IRMapping values;
  /// Where the pointer of each buffer that is swapped is kept.
  DenseMap<Value, Value> slots;
  /// Where the length is kept of each buffer whose memory may stay from one trip to the next.
  DenseMap<Value, Value> capacities;
};

} // namespace mlir::dh

#endif // DOWNHAUL_CODEGEN_COMMON_ENTRYBUILDER_H
