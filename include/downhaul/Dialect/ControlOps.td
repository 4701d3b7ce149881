#ifndef DOWNHAUL_DIALECT_CONTROLOPS_TD
#define DOWNHAUL_DIALECT_CONTROLOPS_TD

include "downhaul/Dialect/OpBase.td"
include "mlir/Interfaces/ControlFlowInterfaces.td"

def Dh_CheckOp : Dh_Op<"check", [
    Dh_Trait<"Assertion">, DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "ends the call with an error unless a condition holds";
  let description = [{
    `error` names a built-in Python exception. Each `{}` in `message` stands for the next of
    `values`, of which there are at most three. All operands have rank 0.
  }];
  let arguments = (ins Dh_BoolTensor:$condition, StrAttr:$error, StrAttr:$message,
                       Variadic<Dh_IndexTensor>:$values);
  let assemblyFormat = [{
    $condition `else` $error `,` $message (`(` $values^ `)`)? attr-dict `:` type(operands)
  }];
  let hasCanonicalizeMethod = 1;
  let hasVerifier = 1;
}

def Dh_CompositeOp : Dh_Op<"composite", [
    IsolatedFromAbove, RecursiveMemoryEffects, SingleBlock,
    DeclareOpInterfaceMethods<Dh_RegionOpInterface>]> {
  let summary = "a named function with a body of primitives";
  let description = [{ It means what its body means. A back end may recognise the name. }];
  let arguments = (ins StrAttr:$name, Variadic<AnyTypeOf<[Dh_TensorOrArray, Index]>>:$inputs);
  let results = (outs Variadic<Dh_Tensor>:$outputs);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = [{
    $name `(` $inputs `)` attr-dict `:` functional-type($inputs, $outputs) $body
  }];
}

def Dh_YieldOp : Dh_Op<"yield", [Pure, ReturnLike, Terminator]> {
  let summary = "ends a region with its results";
  let arguments = (ins Variadic<Dh_Tensor>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
  let hasVerifier = 1;
}

#endif // DOWNHAUL_DIALECT_CONTROLOPS_TD
