// How the host's loops come to call `dhPoll` every so often, at no cost to the tightest of them.
//
// Each function with loops has an allowance of ops, which they count down. Whatever calls the
// runtime may take any time, and so uses all of it up.

#ifndef DOWNHAUL_CODEGEN_COMMON_POLLING_H
#define DOWNHAUL_CODEGEN_COMMON_POLLING_H

#include "mlir/IR/Operation.h"

namespace mlir::dh {

/// About a millisecond of scalar code.
constexpr int64_t kOpsPerPoll = 1 << 20;

struct Pace {
  enum Kind : uint8_t {
    /// It is short, and the loop round it counts its ops as its own.
    Brief,
    /// It polls between strips of trips, so that LLVM can still vectorise it.
    Strips,
    /// Each trip is counted, and may poll.
    Trips,
  };
  Kind kind;
  /// Those of one trip, without the ones that inner loops count themselves.
  int64_t ops;
};

/// That of an `scf.for` or an `scf.while`.
Pace paceOf(Operation *loop);

} // namespace mlir::dh

#endif // DOWNHAUL_CODEGEN_COMMON_POLLING_H
