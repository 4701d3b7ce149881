#ifndef DOWNHAUL_DIALECT_OPBASE_TD
#define DOWNHAUL_DIALECT_OPBASE_TD

include "downhaul/Dialect/Dialect.td"
include "downhaul/Dialect/Interfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class Dh_Trait<string name> : NativeOpTrait<name> { let cppNamespace = "::mlir::dh"; }

class Dh_Op<string mnemonic, list<Trait> traits = []>
    : Op<Dh_Dialect, mnemonic, !listconcat([Dh_Trait<"BoundedTypes">], traits)>;

// An op with one shape function, which serves its builder, its verifier and --dh-infer-shapes.
// A written result type may be less or more precise than the inferred one.
def Dh_ShapeFunction : InferTypeOpAdaptorBase<[{
  static bool isCompatibleReturnTypes(::mlir::TypeRange inferred, ::mlir::TypeRange written) {
    return ::mlir::dh::areCompatible(inferred, written);
  }
}]>;

class Dh_ShapedOp<string mnemonic, list<Trait> traits = []>
    : Dh_Op<mnemonic, !listconcat([Dh_ShapeFunction], traits)>;

class Dh_PureOp<string mnemonic, list<Trait> traits = []>
    : Dh_ShapedOp<mnemonic, !listconcat([NoMemoryEffect], traits)>;

// Sizes are static or SSA values in one list: `[4, %n]`.
defvar Dh_Sizes = "custom<DynamicIndexList>($sizes, $static_sizes)";

#endif // DOWNHAUL_DIALECT_OPBASE_TD
