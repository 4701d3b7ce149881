#include "Shapes.h"

using namespace mlir;
using namespace mlir::dh;

LogicalResult AllocOp::inferReturnTypes(MLIRContext *, std::optional<Location>, Adaptor op,
                                        SmallVectorImpl<Type> &types) {
  types.push_back(ArrayType::get(cast<TensorType>(op.getValue().getType())));
  return success();
}

LogicalResult ReadOp::inferReturnTypes(MLIRContext *, std::optional<Location>, Adaptor op,
                                       SmallVectorImpl<Type> &types) {
  types.push_back(cast<ArrayType>(op.getArray().getType()).getContents());
  return success();
}

LogicalResult WriteOp::verify() {
  Type value = getValue().getType();
  ArrayType array = getArray().getType();
  if (!meet(value, array.getContents()))
    return emitOpError() << "cannot write " << value << " to " << Type(array);
  return success();
}
