#ifndef DOWNHAUL_BINDINGS_RANDOMSTATE_H
#define DOWNHAUL_BINDINGS_RANDOMSTATE_H

#include <array>
#include <cstdint>

namespace downhaul {

/// One call's use of a random state. Calls that overlap in time must not draw the same numbers, and
/// none should wait for another. So a call takes the state away, and leaves a new stream in its
/// place. It puts the state back unless that stream has been used, or seeded, meanwhile.
///
/// Made and destroyed under the GIL.
class RandomState {
public:
  /// Points `address` at the call's own copy.
  explicit RandomState(void *&address);
  RandomState(const RandomState &) = delete;
  ~RandomState();

private:
  /// A seed and a counter.
  using Words = std::array<uint64_t, 2>;

  Words &shared;
  Words own, standIn;
};

} // namespace downhaul

#endif // DOWNHAUL_BINDINGS_RANDOMSTATE_H
