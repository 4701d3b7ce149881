#ifndef DOWNHAUL_DIALECT_OPS_TD
#define DOWNHAUL_DIALECT_OPS_TD

include "downhaul/Dialect/ArrayOps.td"
include "downhaul/Dialect/ControlOps.td"
include "downhaul/Dialect/CreationOps.td"
include "downhaul/Dialect/ElementwiseOps.td"
include "downhaul/Dialect/IndexingOps.td"
include "downhaul/Dialect/ReductionOps.td"
include "downhaul/Dialect/ReportOps.td"
include "downhaul/Dialect/SizeOps.td"
include "downhaul/Dialect/TransformOps.td"
include "downhaul/Dialect/ViewOps.td"

#endif // DOWNHAUL_DIALECT_OPS_TD
