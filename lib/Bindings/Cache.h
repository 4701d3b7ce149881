#ifndef DOWNHAUL_BINDINGS_CACHE_H
#define DOWNHAUL_BINDINGS_CACHE_H

#include "Entry.h"

#include <deque>
#include <unordered_map>

namespace downhaul {

/// The entries of one function, in a decision tree.
///
/// Tracing is deterministic, so two entries have the same steps up to the first guard on which they
/// differ. A failed guard therefore looks up the entry that expects what it saw, and carries on
/// there: the cost of a call does not depend on the number of entries.
class Cache {
public:
  struct Branch {
    std::vector<Step> guards;
    Entry entry;
    /// The position of the entry among those added.
    size_t number;
    /// The branches that leave this one, by the hash of the step's index and what they expect.
    std::unordered_multimap<size_t, Branch *> forks;
    /// The step at which this one leaves its parent.
    size_t start = 0;
  };

  /// Where a search ended. It succeeded if it got past the branch's last step.
  struct Position {
    const Branch *branch = nullptr;
    size_t step = 0;

    bool found() const { return branch && step == branch->guards.size(); }
  };

  void add(std::shared_ptr<LoadedCode> code, nb::handle program);

  /// Finds the entry whose guards pass, and leaves its loads in `machine`. On a miss, gives the
  /// failed guard that was furthest along. An interrupt during a load stays set as the exception.
  Position find(Machine &machine) const;

private:
  /// A load can run Python code, and so let another thread add an entry: branches must not move.
  std::deque<Branch> branches;
  /// Entries that differ at a load, as when two paths stop leading to one object, share no tree.
  std::vector<Branch *> roots;
};

} // namespace downhaul

#endif // DOWNHAUL_BINDINGS_CACHE_H
