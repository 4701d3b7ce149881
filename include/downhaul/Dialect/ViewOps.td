#ifndef DOWNHAUL_DIALECT_VIEWOPS_TD
#define DOWNHAUL_DIALECT_VIEWOPS_TD

include "downhaul/Dialect/OpBase.td"

// The result is an array if the source is, and a tensor otherwise.
class Dh_ViewOp<string mnemonic, dag parameters, string syntax, list<Trait> traits = []>
    : Dh_PureOp<mnemonic, !listconcat([DeclareOpInterfaceMethods<Dh_ViewOpInterface>], traits)> {
  let arguments = !con((ins Dh_TensorOrArray:$source), parameters);
  let results = (outs Dh_TensorOrArray:$result);
  let assemblyFormat = "$source " # syntax # " attr-dict `:` type($source) `->` type($result)";
}

// A copy of `source` in which the elements that a view selects are replaced by `update`.
class Dh_UpdateOp<string mnemonic, dag parameters, string syntax, list<Trait> traits = []>
    : Dh_PureOp<mnemonic, traits> {
  let arguments = !con((ins Dh_Tensor:$source, Dh_Tensor:$update), parameters);
  let results = (outs Dh_Tensor:$result);
  let assemblyFormat = "$source " # syntax # [{
    `=` $update attr-dict `:` type($source) `,` type($update) `->` type($result)
  }];
}

defvar Dh_ShapeParameters = (ins Variadic<Index>:$sizes, DenseI64ArrayAttr:$static_sizes);
defvar Dh_ShapeSyntax = !strconcat("`to` ", Dh_Sizes);

def Dh_BroadcastOp : Dh_ViewOp<"broadcast", Dh_ShapeParameters, Dh_ShapeSyntax> {
  let summary = "repeats along new leading axes and axes of static size 1";
  let description = [{
    Axes are matched from the right. A dynamic axis of the source is never stretched: its size
    must be the result's. A broadcast array cannot be written.
  }];
  let hasFolder = 1;
}

def Dh_ReshapeOp : Dh_ViewOp<"reshape", Dh_ShapeParameters, Dh_ShapeSyntax> {
  let summary = "the same elements in row-major order, in another shape";
  let description = [{ On an array, always an alias. Where eager copies, a front end reads first. }];
  let hasFolder = 1;
}

def Dh_TransposeOp : Dh_ViewOp<"transpose", (ins DenseI64ArrayAttr:$permutation), "$permutation"> {
  let summary = "axis i of the result is axis permutation[i] of the source";
  let hasFolder = 1;
}

defvar Dh_SliceParameters = (ins Variadic<Index>:$starts, Variadic<Index>:$sizes,
    DenseI64ArrayAttr:$static_starts, DenseI64ArrayAttr:$static_sizes, DenseI64ArrayAttr:$steps);
defvar Dh_SliceSyntax =
    !strconcat("custom<DynamicIndexList>($starts, $static_starts) ", Dh_Sizes, " $steps");

def Dh_SliceOp : Dh_ViewOp<"slice", Dh_SliceParameters, Dh_SliceSyntax,
                           [AttrSizedOperandSegments]> {
  let summary = "on each axis, `size` elements from `start`, `step` apart";
  let description = [{
    `dh.slice %a [starts] [sizes] [steps]`. The rank is kept. A step may be negative, but not 0.
    Every selected element lies inside the source.
  }];
  let hasFolder = 1;
}

def Dh_UpdateSliceOp : Dh_UpdateOp<"update_slice", Dh_SliceParameters, Dh_SliceSyntax,
                                   [AttrSizedOperandSegments]> {
  let summary = "the source with one slice replaced";
  let hasFolder = 1;
}

def Dh_DiagonalOp : Dh_ViewOp<"diagonal", (ins), ""> {
  let summary = "the main diagonal of the last two axes, which have one size";
}

def Dh_UpdateDiagonalOp : Dh_UpdateOp<"update_diagonal", (ins), ""> {
  let summary = "the source with its diagonal replaced";
}

defvar Dh_StridedParameters = (ins I64Attr:$offset, DenseI64ArrayAttr:$sizes,
                                   DenseI64ArrayAttr:$strides);
defvar Dh_StridedSyntax = "`offset` $offset `sizes` $sizes `strides` $strides";

def Dh_StridedOp : Dh_ViewOp<"strided", Dh_StridedParameters, Dh_StridedSyntax> {
  let summary = "element (i, j, ...) is element offset + i * strides[0] + ... of a vector";
  let description = [{
    Arguments that overlap in memory are such views of one base. One that selects an element twice
    cannot be written.
  }];
}

def Dh_UpdateStridedOp : Dh_UpdateOp<"update_strided", Dh_StridedParameters, Dh_StridedSyntax> {
  let summary = "the source with a strided view replaced";
}

#endif // DOWNHAUL_DIALECT_VIEWOPS_TD
