#ifndef DOWNHAUL_LIB_DIALECT_RULES_LOOPSPLITTER_H
#define DOWNHAUL_LIB_DIALECT_RULES_LOOPSPLITTER_H

#include "Residuals.h"

namespace mlir::dh::rules {

/// Maps the inputs of a loop's body, and those carried values that are linear, or that are not.
IRMapping mapTrip(Operation *loop, ValueRange carried, Splitter &splitter, bool areLinear);

/// Builds `count` trips of a loop twice: for the values, which fill tapes, and for the tangents,
/// which read them. Gives the results of each.
std::pair<Values, Values> splitTrips(Operation *loop, Value count, Splitter &splitter);

} // namespace mlir::dh::rules

#endif // DOWNHAUL_LIB_DIALECT_RULES_LOOPSPLITTER_H
