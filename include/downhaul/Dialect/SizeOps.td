#ifndef DOWNHAUL_DIALECT_SIZEOPS_TD
#define DOWNHAUL_DIALECT_SIZEOPS_TD

include "downhaul/Dialect/OpBase.td"

// Sizes are `index` values, and the `arith` dialect computes with them.

def Dh_DimOp : Dh_Op<"dim", [NoMemoryEffect]> {
  let summary = "the size of one axis";
  let arguments = (ins Dh_TensorOrArray:$source, I64Attr:$axis);
  let results = (outs Index:$result);
  let assemblyFormat = "$source `,` $axis attr-dict `:` type($source)";
  let hasFolder = 1;
  let hasVerifier = 1;
}

def Dh_ToSizeOp : Dh_Op<"to_size", [NoMemoryEffect]> {
  let summary = "a tensor of rank 0 as a size or offset";
  let arguments = (ins Dh_IndexTensor:$input);
  let results = (outs Index:$result);
  let assemblyFormat = "$input attr-dict `:` type($input)";
  let hasFolder = 1;
  let hasVerifier = 1;
}

def Dh_FromSizeOp : Dh_PureOp<"from_size"> {
  let summary = "a size as a tensor of rank 0";
  let arguments = (ins Index:$input);
  let results = (outs Dh_IndexTensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($result)";
  let hasFolder = 1;
}

#endif // DOWNHAUL_DIALECT_SIZEOPS_TD
