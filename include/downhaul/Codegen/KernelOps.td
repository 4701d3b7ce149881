#ifndef DOWNHAUL_CODEGEN_KERNELOPS_TD
#define DOWNHAUL_CODEGEN_KERNELOPS_TD

include "downhaul/Dialect/Dialect.td"
include "mlir/IR/SymbolInterfaces.td"

def Dhk_Dialect : Dialect {
  let name = "dhk";
  let cppNamespace = "::mlir::dhk";
  let summary = "Fused kernels over flat buffers, and the host code that launches them";
  let description = [{ What all targets share. It is internal, and may change in any release. }];
}

class Dhk_Op<string mnemonic, list<Trait> traits = []> : Op<Dhk_Dialect, mnemonic, traits>;

defvar Dhk_HostParents =
    ["::mlir::func::FuncOp", "::mlir::scf::ForOp", "::mlir::scf::IfOp", "::mlir::scf::WhileOp"];

class Dhk_HostOp<string mnemonic, list<Trait> traits = []>
    : Dhk_Op<mnemonic, !listconcat([ParentOneOf<Dhk_HostParents>], traits)>;

defvar Dhk_OnHostOrInChain = ParentOneOf<!listconcat(Dhk_HostParents, ["ChainOp"])>;

def Dhk_Natural : ConfinedAttr<I64Attr, [IntNonNegative]>;
def Dhk_Buffer : MemRefRankOf<[Dh_RealElement], [1]>;

class Dhk_List<string name> {
  string syntax = "custom<DynamicIndexList>($" # name # ", $static_" # name # ")";
}

//===------------------------------------------------------------------------------------------===//
// Host code
//===------------------------------------------------------------------------------------------===//

def Dhk_ArgumentOp : Dhk_HostOp<"argument"> {
  let summary = "the memory of an argument, from its first element";
  let arguments = (ins Dhk_Natural:$position);
  let results = (outs Dhk_Buffer:$result);
  let assemblyFormat = "$position attr-dict `:` type($result)";
}

def Dhk_ExtentOp : Dhk_HostOp<"extent"> {
  let summary = "a size or stride of an argument";
  let arguments = (ins Dhk_Natural:$position, Dhk_Natural:$axis, UnitAttr:$stride);
  let results = (outs Index:$result);
  let assemblyFormat = "$position `axis` $axis (`stride` $stride^)? attr-dict";
}

def Dhk_LiteralOp : Dhk_HostOp<"literal"> {
  let summary = "read-only memory that holds a literal";
  let arguments = (ins ElementsAttr:$value);
  let results = (outs Dhk_Buffer:$result);
  let assemblyFormat = "attr-dict $value `->` type($result)";
  let hasVerifier = 1;
}

def Dhk_AllocOp : Dhk_HostOp<"alloc"> {
  let summary = "a new buffer of `count` elements";
  let arguments = (ins Index:$count);
  let results = (outs Dhk_Buffer:$result);
  let assemblyFormat = "$count attr-dict `:` type($result)";
}

def Dhk_LocalOp : Dhk_HostOp<"local"> {
  let summary = "a new buffer of a few zeros on the host's stack, for the host alone";
  let arguments = (ins ConfinedAttr<I64Attr, [IntPositive, IntMaxValue<64>]>:$count);
  let results = (outs Dhk_Buffer:$result);
  let assemblyFormat = "$count attr-dict `:` type($result)";
}

def Dhk_FreeOp : Dhk_HostOp<"free"> {
  let summary = "frees a buffer";
  let arguments = (ins Dhk_Buffer:$buffer);
  let assemblyFormat = "$buffer attr-dict `:` type($buffer)";
}

def Dhk_SwapOp : Dhk_HostOp<"swap", [SameTypeOperands]> {
  let summary = "two buffers from `dhk.alloc` exchange their memory";
  let arguments = (ins Dhk_Buffer:$lhs, Dhk_Buffer:$rhs);
  let assemblyFormat = "$lhs `,` $rhs attr-dict `:` type($lhs)";
  let hasVerifier = 1;
}

def Dhk_PlaceOp : Dhk_HostOp<"place"> {
  let summary = "a buffer that starts `offset` bytes into the arena";
  let arguments = (ins Dhk_Buffer:$arena, Dhk_Natural:$offset);
  let results = (outs Dhk_Buffer:$result);
  let assemblyFormat = "$arena `at` $offset attr-dict `:` type($arena) `->` type($result)";
}

def Dhk_ResultOp : Dhk_HostOp<"result"> {
  let summary = "hands a buffer to the caller, with its dynamic sizes";
  let arguments = (ins Dhk_Natural:$position, Dhk_Buffer:$buffer, Variadic<Index>:$sizes,
                       DenseI64ArrayAttr:$static_sizes);
  let assemblyFormat =
      "$position `=` $buffer " # Dhk_List<"sizes">.syntax # " attr-dict `:` type($buffer)";
  let hasVerifier = 1;
}

def Dhk_CheckOp : Dhk_HostOp<"check"> {
  let summary = "ends the call with an error unless a condition holds";
  let arguments = (ins I1:$condition, StrAttr:$error, StrAttr:$message, Variadic<Index>:$values);
  let assemblyFormat = "$condition `else` $error `,` $message (`(` $values^ `)`)? attr-dict";
  let hasVerifier = 1;
}

def Dhk_ReportOp : Dhk_HostOp<"report", [AttrSizedOperandSegments]> {
  let summary = "hands some bytes of each buffer to the caller's Python, which may end the call";
  let description = [{ `report` is JSON, and `sizes` are those of all the values in turn. }];
  let arguments = (ins StrAttr:$report, Variadic<Dhk_Buffer>:$buffers, Variadic<Index>:$bytes,
                       Variadic<Index>:$sizes);
  let assemblyFormat = [{
    $report `(` $buffers `)` `bytes` `(` $bytes `)` `sizes` `(` $sizes `)` attr-dict
    (`:` type($buffers)^)?
  }];
  let hasVerifier = 1;
}

def Dhk_LaunchOp : Dhk_Op<"launch", [Dhk_OnHostOrInChain,
    AttrSizedOperandSegments, DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "runs a kernel on buffers, each from an offset, and sizes";
  let arguments = (ins FlatSymbolRefAttr:$kernel, Variadic<Dhk_Buffer>:$buffers,
                       Variadic<Index>:$offsets, DenseI64ArrayAttr:$static_offsets,
                       Variadic<Index>:$sizes);
  let assemblyFormat = "$kernel `(` $buffers `)` `from` " # Dhk_List<"offsets">.syntax #
                       " (`sizes` `(` $sizes^ `)`)? attr-dict `:` type($buffers)";
  let hasVerifier = 1;
}

def Dhk_SortOp : Dhk_HostOp<"sort"> {
  let summary = "writes the positions of each row's keys in stable order";
  let arguments = (ins MemRefRankOf<[I64], [1]>:$keys, MemRefRankOf<[I64], [1]>:$order,
                       Index:$rows, Index:$length, DefaultValuedAttr<Dhk_Natural, "0">:$skip_first,
                       DefaultValuedAttr<Dhk_Natural, "0">:$skip_last);
  let description = [{
    The first `skip_first` and last `skip_last` places of a row's order are never read, and need not
    be written.
  }];
  let assemblyFormat = "$rows `by` $length $order `=` $keys attr-dict `:` type($order) `,` type($keys)";
}

def Dhk_MatmulOp : Dhk_Op<"matmul", [AttrSizedOperandSegments, Dhk_OnHostOrInChain]> {
  let summary = "a batched matrix product into a row-major buffer";
  let description = [{
    `sizes` are `[batch..., m, n, k]`. An operand's layout is its offset, then its strides.

    The rest is for the CPU. The left operand's `rows` and `depth` may be folded, as the windows of
    a convolution are: each pair `run, jump` adds `position / run * jump` to an address. Each run
    is a multiple of the one before. A `packed` right operand is `[n / w, k, w]`, where `w` elements
    take 64 bytes, and its last two strides are not used.
  }];
  let arguments = (ins Dhk_Buffer:$lhs, Dhk_Buffer:$rhs, Dhk_Buffer:$product,
                       Variadic<Index>:$sizes, DenseI64ArrayAttr:$static_sizes,
                       Variadic<Index>:$lhs_layout, DenseI64ArrayAttr:$static_lhs_layout,
                       Variadic<Index>:$rhs_layout, DenseI64ArrayAttr:$static_rhs_layout,
                       Variadic<Index>:$row_folds, Variadic<Index>:$depth_folds, UnitAttr:$packed);
  let assemblyFormat = Dhk_List<"sizes">.syntax # " $product `=` $lhs " #
      Dhk_List<"lhs_layout">.syntax #
      " (`rows` `(` $row_folds^ `)`)? (`depth` `(` $depth_folds^ `)`)? `,` $rhs " #
      Dhk_List<"rhs_layout">.syntax #
      " (`packed` $packed^)? attr-dict `:` type($product) `,` type($lhs) `,` type($rhs)";
  let hasVerifier = 1;
}

def Dhk_ChainOp : Dhk_HostOp<"chain", [NoTerminator, SingleBlock, NoRegionArguments]> {
  let summary = "products and kernels that a block of rows goes through while it is in the cache";
  let description = [{
    It starts with a product, whose rows, over the whole batch, are those of each step. A row reads
    only what that row has written. Only the CPU has chains.
  }];
  let regions = (region SizedRegion<1>:$body_region);
  let assemblyFormat = "attr-dict-with-keyword $body_region";
  let hasRegionVerifier = 1;
}

//===------------------------------------------------------------------------------------------===//
// Kernels
//===------------------------------------------------------------------------------------------===//

def Dhk_KernelOp : Dhk_Op<"kernel", [
    HasParent<"::mlir::ModuleOp">, IsolatedFromAbove, NoTerminator, SingleBlock, Symbol]> {
  let summary = "loops that run one after another, row by row";
  let description = [{
    The first `shared` axes of all its loops are the same, and one position on them is a row. Rows
    are independent: a target may take them in any order, on any thread.

    A `chained` kernel is a step of a `dhk.chain`. An `epilogue` is one too, that follows a product.
    Its one loop has one axis after the rows. Its scratch is the product, a piece of a row at a time.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, Dhk_Natural:$shared, UnitAttr:$chained,
                       UnitAttr:$epilogue);
  let regions = (region SizedRegion<1>:$body_region);
  let assemblyFormat = [{
    $sym_name `shared` $shared (`chained` $chained^)? (`epilogue` $epilogue^)?
    attr-dict-with-keyword $body_region
  }];
  let hasRegionVerifier = 1;
}

def Dhk_ScratchOp : Dhk_Op<"scratch", [ParentOneOf<["KernelOp", "ChainOp"]>]> {
  let summary = "a buffer of which each row has its own";
  let arguments = (ins Variadic<Index>:$count, DenseI64ArrayAttr:$static_count);
  let results = (outs Dhk_Buffer:$result);
  let assemblyFormat = Dhk_List<"count">.syntax # " attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Dhk_LoopOp : Dhk_Op<"loop", [HasParent<"KernelOp">, NoTerminator, SingleBlock]> {
  let summary = "runs scalar code at each position of a box";
  let description = [{
    The last `reduced` axes are those that a combining store combines over. In an `ordered` loop,
    positions that store to one place differ only on axes where the store's stride is 0, and store
    in row-major order. If it is also `sorted`, there is one such axis, on which they are adjacent.
  }];
  let arguments = (ins Variadic<Index>:$sizes, DenseI64ArrayAttr:$static_sizes,
                       Dhk_Natural:$reduced, UnitAttr:$ordered, UnitAttr:$sorted);
  let regions = (region SizedRegion<1>:$body_region);
  let assemblyFormat = Dhk_List<"sizes">.syntax #
      " `reduced` $reduced (`ordered` $ordered^)? (`sorted` $sorted^)?" #
      " attr-dict-with-keyword $body_region";
  let hasVerifier = 1;
  let hasRegionVerifier = 1;
}

// A layout `[offset, strides...]` maps the loop's position to an element. `indirect` adds to that.
defvar Dhk_Layout = (ins Variadic<Index>:$layout, DenseI64ArrayAttr:$static_layout);
defvar Dhk_Address = "$buffer " # Dhk_List<"layout">.syntax # " (`+` $indirect^)?";

defvar Dhk_InLoopOrOnHost = ParentOneOf<!listconcat(["LoopOp"], Dhk_HostParents)>;

class Dhk_AccessOp<string mnemonic, string scalar> : Dhk_Op<mnemonic, [
    Dhk_InLoopOrOnHost, AttrSizedOperandSegments,
    TypesMatchWith<"the scalar is an element of the buffer", "buffer", scalar,
                   "::mlir::dhk::scalarTypeOf(::mlir::getElementTypeOrSelf($_self))">]>;

def Dhk_IndexOp : Dhk_Op<"index", [HasParent<"LoopOp">]> {
  let summary = "the number that a layout gives at the loop's position";
  let arguments = Dhk_Layout;
  let results = (outs AnyTypeOf<[I32, I64]>:$result);
  let assemblyFormat = Dhk_List<"layout">.syntax # " attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Dhk_GcdOp : Dhk_Op<"gcd", [Dhk_InLoopOrOnHost, AllTypesMatch<["lhs", "rhs", "result"]>]> {
  let summary = "the greatest common divisor of two unsigned integers";
  let arguments = (ins AnySignlessInteger:$lhs, AnySignlessInteger:$rhs);
  let results = (outs AnySignlessInteger:$result);
  let assemblyFormat = "operands attr-dict `:` type($result)";
}

def Dhk_LoadOp : Dhk_AccessOp<"load", "result"> {
  let summary = "reads an element, in a loop or on the host";
  let arguments = !con((ins Dhk_Buffer:$buffer), Dhk_Layout, (ins Optional<I64>:$indirect));
  let results = (outs Dh_Element:$result);
  let assemblyFormat = Dhk_Address # " attr-dict `:` type($buffer)";
  let hasVerifier = 1;
}

def Dhk_StoreOp : Dhk_AccessOp<"store", "value"> {
  let summary = "writes an element, or the combination of its values over the reduced axes";
  let description = [{
    A combining store that moves along the one reduced axis is running: it writes each result so far.
    The host stores only where buffers are in its own memory.
  }];
  let extraClassDeclaration = [{ bool isRunning(); }];
  let arguments = !con((ins Dh_Element:$value, Dhk_Buffer:$buffer), Dhk_Layout,
                       (ins Optional<I64>:$indirect, OptionalAttr<Dh_Combiner>:$combiner));
  let assemblyFormat =
      !strconcat("($combiner^)? $value `to` ", Dhk_Address, " attr-dict `:` type($buffer)");
  let hasVerifier = 1;
}

#endif // DOWNHAUL_CODEGEN_KERNELOPS_TD
