#ifndef DOWNHAUL_DIALECT_INDEXINGOPS_TD
#define DOWNHAUL_DIALECT_INDEXINGOPS_TD

include "downhaul/Dialect/OpBase.td"

def Dh_ConcatOp : Dh_PureOp<"concat"> {
  let summary = "joins tensors along an axis";
  let arguments = (ins Variadic<Dh_Tensor>:$inputs, I64Attr:$axis);
  let results = (outs Dh_Tensor:$result);
  let assemblyFormat = "$inputs `axis` $axis attr-dict `:` functional-type(operands, results)";
  let hasFolder = 1;
}

def Dh_GatherOp : Dh_PureOp<"gather"> {
  let summary = "source[i, j, ...] for index tensors of one shape";
  let description = [{
    The n index tensors address the first n axes. The result's shape is theirs, followed by the
    remaining axes of the source. Indices are clamped into range: a front end wraps negative ones
    and reports bad ones with `dh.check`.
  }];
  let arguments = (ins Dh_Tensor:$source, Variadic<Dh_IndexTensor>:$indices);
  let results = (outs Dh_Tensor:$result);
  let assemblyFormat = "$source `[` $indices `]` attr-dict `:` functional-type(operands, results)";
}

def Dh_ScatterOp : Dh_PureOp<"scatter"> {
  let summary = "the source with source[i, j, ...] replaced by, or combined with, an update";
  let description = [{
    Indices mean what they do in `dh.gather`, and `update` has the shape that it would give.
    Updates apply in the row-major order of the indices, so that without a combiner the last wins.
  }];
  let arguments = (ins Dh_Tensor:$source, Dh_Tensor:$update, Variadic<Dh_IndexTensor>:$indices,
                       OptionalAttr<Dh_Combiner>:$combiner);
  let results = (outs Dh_Tensor:$result);
  let assemblyFormat = [{
    ($combiner^)? $source `[` $indices `]` `=` $update attr-dict
    `:` functional-type(operands, results)
  }];
}

#endif // DOWNHAUL_DIALECT_INDEXINGOPS_TD
