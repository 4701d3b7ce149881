#ifndef DOWNHAUL_DIALECT_CREATIONOPS_TD
#define DOWNHAUL_DIALECT_CREATIONOPS_TD

include "downhaul/Dialect/OpBase.td"

def Dh_ConstantOp : Dh_Op<"constant", [Pure, ConstantLike, AllTypesMatch<["value", "result"]>]> {
  let summary = "a literal";
  let description = [{ A filled tensor of any size is a broadcast of a literal of rank 0. }];
  let arguments = (ins ElementsAttr:$value);
  let results = (outs Dh_Tensor:$result);
  let assemblyFormat = "attr-dict $value";
  let hasFolder = 1;
  let hasVerifier = 1;
}

def Dh_IotaOp : Dh_PureOp<"iota"> {
  let summary = "0, 1, 2, ... as a vector of i64";
  let arguments = (ins Variadic<Index>:$sizes, DenseI64ArrayAttr:$static_sizes);
  let results = (outs Dh_IndexTensor:$result);
  let assemblyFormat = Dh_Sizes # " attr-dict `:` type($result)";
  let hasFolder = 1;
}

def Dh_EmptyOp : Dh_ShapedOp<"empty"> {
  let summary = "a tensor of unspecified contents";
  let arguments = (ins Dh_ElementAttr:$dtype, Variadic<Index>:$sizes,
                       DenseI64ArrayAttr:$static_sizes);
  let results = (outs Res<Dh_Tensor, "", [MemAlloc]>:$result);
  let assemblyFormat = !strconcat("$dtype ", Dh_Sizes, " attr-dict `:` type($result)");
  let hasFolder = 1;
}

def Dh_RandomBitsOp : Dh_ShapedOp<"random_bits", [
    AttrSizedOperandSegments, DeclareOpInterfaceMethods<MemoryEffectsOpInterface>,
    DeclareOpInterfaceMethods<Dh_DrawOpInterface>]> {
  let summary = "64 uniformly random bits for each element";
  let description = [{
    Without `state`, a draw that advances a hidden generator. With it, a pure function of the
    state, a `tensor<2xi64>` of seed and draw counter, and the element's row-major position.
  }];
  let arguments = (ins Variadic<Index>:$sizes, DenseI64ArrayAttr:$static_sizes,
                       Optional<Dh_IndexTensor>:$state);
  let results = (outs Dh_IndexTensor:$result);
  let assemblyFormat =
      Dh_Sizes # " (`state` `(` $state^ `:` type($state) `)`)? attr-dict `:` type($result)";
  let hasFolder = 1;
}

#endif // DOWNHAUL_DIALECT_CREATIONOPS_TD
