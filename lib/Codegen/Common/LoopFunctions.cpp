#include "LoopFunctions.h"
#include "Emitter.h"

#include "mlir/IR/OperationSupport.h"
#include "llvm/ADT/MapVector.h"

using namespace mlir;
using namespace mlir::dh;

/// Gives a region its own constants, and an argument for each other value from outside it.
static SmallVector<Value> isolate(Region &region) {
  llvm::MapVector<Value, SmallVector<OpOperand *>> uses;
  region.walk([&](Operation *op) {
    for (OpOperand &use : op->getOpOperands())
      if (!region.isAncestor(use.get().getParentRegion()))
        uses[use.get()].push_back(&use);
  });
  SmallVector<Value> arguments;
  auto builder = OpBuilder::atBlockBegin(&region.front());
  for (auto &[value, operands] : uses) {
    Operation *op = value.getDefiningOp();
    bool isConstant = op && op->hasTrait<OpTrait::ConstantLike>();
    Value inside = isConstant ? Value(builder.clone(*op)->getResult(0))
                              : region.addArgument(value.getType(), value.getLoc());
    if (!isConstant)
      arguments.push_back(value);
    for (OpOperand *use : operands)
      use->set(inside);
  }
  return arguments;
}

LLVM::CallOp LoopFunctions::extract(Block *first, Block *end, OpBuilder &caller, Location loc) {
  auto entry = cast<LLVM::LLVMFuncOp>(first->getParentOp());
  OpBuilder builder(entry);
  Type status = builder.getI32Type();
  auto function =
      builder.create<LLVM::LLVMFuncOp>(loc, (entry.getName() + ".loop" + Twine(count++)).str(),
                                       LLVM::LLVMFunctionType::get(status, {}));
  Region &body = function.getBody();
  body.getBlocks().splice(body.end(), entry.getBlocks(), first->getIterator(), end->getIterator());
  SmallVector<Value> arguments = isolate(body);
  function.setFunctionType(
      LLVM::LLVMFunctionType::get(status, llvm::to_vector(body.getArgumentTypes())));
  function.setVisibility_(LLVM::Visibility::Hidden);
  function.setPassthroughAttr(builder.getStrArrayAttr({"hot"}));
  for (BlockArgument argument : body.getArguments())
    if (isa<LLVM::LLVMPointerType>(argument.getType()))
      function.setArgAttr(argument.getArgNumber(), LLVM::LLVMDialect::getNoAliasAttrName(),
                          builder.getUnitAttr());

  size_t length = 0;
  body.walk([&](Operation *) { ++length; });
  SmallVector<LLVM::LLVMFuncOp, 1> &alike = functions[length];
  auto *equal = llvm::find_if(alike, [&](LLVM::LLVMFuncOp other) {
    return OperationEquivalence::isRegionEquivalentTo(&other.getBody(), &body,
                                                      OperationEquivalence::IgnoreLocations);
  });
  if (equal == alike.end())
    alike.push_back(function);
  else
    std::exchange(function, *equal).erase();
  return caller.create<LLVM::CallOp>(loc, function, arguments);
}

LLVM::LLVMFuncOp LoopFunctions::kernelFor(LLVM::CallOp call, Value begin, Value end) {
  OpBuilder builder(call->getParentOp());
  Type pointer = LLVM::LLVMPointerType::get(builder.getContext());
  Type i64 = builder.getI64Type();
  auto kernel = builder.create<LLVM::LLVMFuncOp>(
      call.getLoc(), (*call.getCallee() + ".share" + Twine(count++)).str(),
      LLVM::LLVMFunctionType::get(LLVM::LLVMVoidType::get(builder.getContext()),
                                  {pointer, i64, i64, pointer}));
  kernel.setVisibility_(LLVM::Visibility::Hidden);
  Emitter emitter(kernel);
  Values operands;
  for (auto [position, operand] : llvm::enumerate(call.getOperands())) {
    Value word = emitter.advance(emitter.argument(0), i64, static_cast<int64_t>(position));
    operands.push_back(operand == begin ? emitter.argument(1)
                       : operand == end ? emitter.argument(2)
                                        : emitter.load(word, operand.getType()));
  }
  emitter.clone(*call)->setOperands(operands);
  emitter.create<LLVM::ReturnOp>(ValueRange());
  return kernel;
}
