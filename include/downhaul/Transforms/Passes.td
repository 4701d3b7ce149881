#ifndef DOWNHAUL_TRANSFORMS_PASSES_TD
#define DOWNHAUL_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

class Dh_GraphPass<string name> : Pass<name, "::mlir::ModuleOp"> {
  let dependentDialects = ["::mlir::dh::DhDialect"];
}

def InferShapesPass : Dh_GraphPass<"dh-infer-shapes"> {
  let summary = "Carry the types of the arguments through each function";
  let options = [
    ListOption<"argumentTypes", "argument-types", "std::string",
               "A type for each argument of @main, to refine its signature with">
  ];
}

def FunctionalizePass : Dh_GraphPass<"dh-functionalize"> {
  let summary = "Turn writes and random draws into pure ops";
  let options = [
    Option<"remove", "remove", "::mlir::dh::Removal", "::mlir::dh::Removal::MutationsAndViews",
           "What to remove", [{::llvm::cl::values(
      clEnumValN(::mlir::dh::Removal::Mutations, "mutations", "Keep arrays, views and reads"),
      clEnumValN(::mlir::dh::Removal::MutationsAndViews, "mutations_and_views",
                 "Leave only tensors"))}]>,
    Option<"onlyMarked", "only-marked", "bool", "false",
           "Only replace each dh.functionalize by its region without writes, and its final writes">
  ];
}

def ExpandTransformsPass : Dh_GraphPass<"dh-expand-transforms"> {
  let summary = "Batch and differentiate the regions of transforms, innermost first";
}

def AddBackwardPass : Dh_GraphPass<"dh-add-backward"> {
  let summary = "Give each function cotangents as further arguments, and gradients as results";
  let options = [
    ListOption<"arguments", "arguments", "unsigned", "The arguments that get a gradient">,
    ListOption<"results", "results", "unsigned", "The results that have a cotangent">
  ];
}

def PartitionPass : Dh_GraphPass<"dh-partition"> {
  let summary = "Cut each function that has gradients into a forward and a backward one";
  let options = [
    Option<"strategy", "strategy", "::mlir::dh::Keeping", "::mlir::dh::Keeping::MinCut",
           "What to keep between them", [{::llvm::cl::values(
      clEnumValN(::mlir::dh::Keeping::MinCut, "min_cut", "The fewest bytes"),
      clEnumValN(::mlir::dh::Keeping::SaveAll, "save_all", "So that nothing is computed twice"))}]>,
    ListOption<"exampleSizes", "example-sizes", "int64_t",
               "A typical size for each dynamic axis of the arguments">
  ];
}

def DropCotangentsPass : Dh_GraphPass<"dh-drop-cotangents"> {
  let summary = "Remove the work of a backward function on cotangents that are absent";
  let options = [
    ListOption<"arguments", "arguments", "unsigned", "The cotangents, of which only sizes are read">
  ];
}

def HoistFrozenPass : Dh_GraphPass<"dh-hoist-frozen"> {
  let summary = "Move what depends only on constant arguments into a function that runs once";
  let options = [
    ListOption<"arguments", "arguments", "unsigned", "The constant arguments">,
    Option<"pack", "pack", "bool", "false", "Lay out the right operands of products for the CPU">
  ];
}

def CsePass : Dh_GraphPass<"dh-cse"> {
  let summary = "Merge equal ops and equal reads, and remove dead ops";
}

def InlinePass : Dh_GraphPass<"dh-inline"> {
  let summary = "Replace each composite by its body";
}

def SplitComplexPass : Dh_GraphPass<"dh-split-complex"> {
  let summary = "Replace each complex tensor by one of real parts and one of imaginary parts";
}

def WidenHalvesPass : Dh_GraphPass<"dh-widen-halves"> {
  let summary = "Accumulate reductions and products of 16-bit floats in 32 bits";
}

#endif // DOWNHAUL_TRANSFORMS_PASSES_TD
