#ifndef DOWNHAUL_DIALECT_RULES_TD
#define DOWNHAUL_DIALECT_RULES_TD

include "mlir/IR/OpBase.td"

// The interfaces of function transforms. lib/Dialect/Rules attaches them to the ops.

class Dh_RuleInterface<string name, string summary> : OpInterface<name> {
  let cppNamespace = "::mlir::dh::rules";
  let description = summary;
}

def Dh_TransformOpInterface : Dh_RuleInterface<"TransformOpInterface",
    "An op that --dh-expand-transforms removes."> {
  let methods = [
    InterfaceMethod<"Replaces the op, inside which all others are expanded, by primitives.",
      "::llvm::LogicalResult", "expand">,
    InterfaceMethod<"Whether it only steers the transforms around it, and so must outlast them.",
      "bool", "isAnnotation">
  ];
}

def Dh_DifferentiableOpInterface : Dh_RuleInterface<"DifferentiableOpInterface",
    "An op with a rule for forward mode."> {
  let methods = [
    InterfaceMethod<"Builds the results and their tangents, which are linear in the operands'.",
      "void", "differentiate", (ins "::mlir::dh::rules::ForwardMode &":$mode)>,
    InterfaceMethod<"False if the derivative is zero.", "bool", "passesTangents">
  ];
}

def Dh_SplittableOpInterface : Dh_RuleInterface<"SplittableOpInterface",
    "An op whose regions compute both values and their tangents."> {
  let methods = [
    InterfaceMethod<"Replaces the op by one for the values and a linear one for the tangents.",
      "void", "split", (ins "::mlir::dh::rules::Splitter &":$splitter)>
  ];
}

def Dh_LinearOpInterface : Dh_RuleInterface<"LinearOpInterface",
    "An op that forward mode applies to tangents."> {
  let methods = [
    InterfaceMethod<"Adds to the cotangents of the linear operands, from those of the results.",
      "void", "transpose", (ins "::mlir::dh::rules::Transposer &":$transposer)>
  ];
}

def Dh_BatchableOpInterface : Dh_RuleInterface<"BatchableOpInterface",
    "An op that can run for a whole batch at once."> {
  let methods = [
    InterfaceMethod<"Builds the results, with the batch on the first axis of those that have it.",
      "void", "batch", (ins "::mlir::dh::rules::Batcher &":$batcher)>,
    InterfaceMethod<"Marks what is batched because this operand, or yielded value, is.",
      "void", "spreadBatch",
      (ins "::mlir::OpOperand &":$use, "::mlir::dh::rules::Batcher &":$batcher)>
  ];
}

def Dh_SizedOpInterface : Dh_RuleInterface<"SizedOpInterface",
    "An op whose results' sizes are known without running it."> {
  let methods = [
    InterfaceMethod<"The terms whose sum is the size of an axis of a result, or none if unknown.",
      "::mlir::dh::rules::SizeTerms", "getSizeTerms", (ins "unsigned":$result, "int64_t":$axis)>
  ];
}

#endif // DOWNHAUL_DIALECT_RULES_TD
