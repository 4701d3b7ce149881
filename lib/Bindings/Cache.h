#ifndef DOWNHAUL_BINDINGS_CACHE_H
#define DOWNHAUL_BINDINGS_CACHE_H

#include "Entry.h"

#include "llvm/ADT/IntrusiveRefCntPtr.h"

#include <deque>
#include <unordered_map>

namespace downhaul {

/// The entries of one function, in a decision tree.
///
/// Tracing is deterministic, so two entries have the same steps up to the first guard on which they
/// differ. A failed guard therefore looks up the entry that expects what it saw, and carries on
/// there: the cost of a call does not depend on the number of entries.
///
/// A call keeps its cache alive, and the programs that it borrows from, as both may be replaced.
class Cache : public llvm::RefCountedBase<Cache> {
public:
  struct Branch {
    std::vector<Step> guards;
    Entry entry;
    nb::handle program;
    /// When it last served a call, by any clock.
    mutable int64_t lastUse;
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

  void add(std::shared_ptr<LoadedCode> code, nb::handle program, int64_t now);
  /// A cache of the entries that have been used last. Their programs are appended to `programs`.
  llvm::IntrusiveRefCntPtr<Cache> latest(size_t count, nb::list &programs) const;

  /// Finds the entry whose guards pass, and leaves its loads in `machine`. On a miss, gives the
  /// failed guard that was furthest along. An interrupt during a load stays set as the exception.
  Position find(Machine &machine) const;

private:
  void insert(Branch branch);

  /// A load can run Python code, and so let another thread add an entry: branches must not move.
  std::deque<Branch> branches;
  /// Entries that differ at a load, as when two paths stop leading to one object, share no tree.
  std::vector<Branch *> roots;
};

} // namespace downhaul

#endif // DOWNHAUL_BINDINGS_CACHE_H
