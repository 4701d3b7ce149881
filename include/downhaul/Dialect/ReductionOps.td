#ifndef DOWNHAUL_DIALECT_REDUCTIONOPS_TD
#define DOWNHAUL_DIALECT_REDUCTIONOPS_TD

include "downhaul/Dialect/OpBase.td"

def Dh_ReduceOp : Dh_PureOp<"reduce"> {
  let summary = "combines the elements along some axes, which it drops";
  let description = [{
    `axes` ascend. An empty reduction gives the combiner's identity. `max` and `min` propagate NaN;
    they are also "any" and "all", and the only combiners of `i1`.
  }];
  let arguments = (ins Dh_Combiner:$combiner, Dh_Tensor:$input, DenseI64ArrayAttr:$axes);
  let results = (outs Dh_Tensor:$result);
  let assemblyFormat =
      "$combiner $input `over` $axes attr-dict `:` type($input) `->` type($result)";
}

def Dh_CumulativeOp : Dh_PureOp<"cumulative"> {
  let summary = "each element combined with all before it on an axis, in order";
  let arguments = (ins Dh_Combiner:$combiner, Dh_Tensor:$input, I64Attr:$axis);
  let results = (outs Dh_Tensor:$result);
  let assemblyFormat =
      "$combiner $input `axis` $axis attr-dict `:` type($input) `->` type($result)";
}

def Dh_ArgsortOp : Dh_PureOp<"argsort"> {
  let summary = "the positions that sort the last axis";
  let description = [{ Equal elements, such as 0 and -0, keep their order. NaN comes last. }];
  let arguments = (ins Dh_RealTensor:$input);
  let results = (outs Dh_IndexTensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($result)";
}

def Dh_DotOp : Dh_PureOp<"dot"> {
  let summary = "batched matrix product";
  let description = [{ `[batch..., m, k]` times `[batch..., k, n]` is `[batch..., m, n]`. }];
  let arguments = (ins Dh_NumberTensor:$lhs, Dh_NumberTensor:$rhs);
  let results = (outs Dh_NumberTensor:$result);
  let assemblyFormat = "$lhs `,` $rhs attr-dict `:` functional-type(operands, results)";
}

#endif // DOWNHAUL_DIALECT_REDUCTIONOPS_TD
