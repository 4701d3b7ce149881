#ifndef DOWNHAUL_DIALECT_ARRAYOPS_TD
#define DOWNHAUL_DIALECT_ARRAYOPS_TD

include "downhaul/Dialect/OpBase.td"

def Dh_AllocOp : Dh_ShapedOp<"alloc"> {
  let summary = "new storage that holds a tensor";
  let arguments = (ins Dh_Tensor:$value);
  let results = (outs Res<Dh_Array, "", [MemAlloc]>:$result);
  let assemblyFormat = "$value attr-dict `:` type($value) `->` qualified(type($result))";
}

def Dh_ReadOp : Dh_ShapedOp<"read"> {
  let summary = "what an array holds now";
  let arguments = (ins Arg<Dh_Array, "", [MemRead]>:$array);
  let results = (outs Dh_Tensor:$result);
  let assemblyFormat = "$array attr-dict `:` qualified(type($array)) `->` type($result)";
}

def Dh_WriteOp : Dh_Op<"write"> {
  let summary = "overwrites an array, and so its aliases, with a tensor of its shape";
  let arguments = (ins Dh_Tensor:$value, Arg<Dh_Array, "", [MemWrite]>:$array);
  let assemblyFormat =
      "$value `to` $array attr-dict `:` type($value) `,` qualified(type($array))";
  let hasVerifier = 1;
}

#endif // DOWNHAUL_DIALECT_ARRAYOPS_TD
