#include "Cache.h"

#include "Interpreter.h"

#include "llvm/ADT/Hashing.h"
#include "llvm/ADT/STLExtras.h"

#include <numeric>

using namespace downhaul;

namespace {

using Branch = Cache::Branch;

size_t forkKey(size_t step, size_t hash) { return llvm::hash_combine(step, hash); }

template <typename Predicate>
Branch *findFork(const Branch &branch, size_t step, size_t hash, Predicate accepts) {
  for (auto [key, fork] : llvm::make_range(branch.forks.equal_range(forkKey(step, hash))))
    if (fork->start == step && accepts(fork->guards[step]))
      return fork;
  return nullptr;
}

/// Hangs `added` in the tree under `branch`, if it leaves that tree at a guard.
bool graft(Branch *branch, Branch &added) {
  for (auto [index, step] : llvm::enumerate(added.guards)) {
    if (index == branch->guards.size())
      return false;
    if (step == branch->guards[index])
      continue;
    if (!step.isGuard() || !step.looksAtSameThing(branch->guards[index]))
      return false;
    size_t hash = step.expectedHash();
    Branch *fork =
        findFork(*branch, index, hash, [&step = step](const Step &other) { return step == other; });
    if (!fork) {
      added.start = index;
      branch->forks.emplace(forkKey(index, hash), &added);
      return true;
    }
    branch = fork;
  }
  return false;
}

Cache::Position descend(const Branch *branch, Machine &machine) {
  size_t index = 0;
  for (; index < branch->guards.size(); ++index) {
    const Step &step = branch->guards[index];
    if (!step.isGuard()) {
      PyObject *value = enterPython([&] { return step.load(machine); });
      if (!value) {
        // The guard that follows fails, and tracing raises the error at the user's line.
        if (!PyErr_ExceptionMatches(PyExc_Exception))
          break;
        PyErr_Clear();
        value = Py_NewRef(missing());
      }
      machine.slots.push_back(value);
    } else if (!step.passes(machine)) {
      const Branch *fork = findFork(*branch, index, step.observedHash(machine),
                                    [&](const Step &other) { return other.passes(machine); });
      if (!fork)
        break;
      branch = fork;
    }
  }
  return {branch, index};
}

} // namespace

void Cache::add(std::shared_ptr<LoadedCode> code, nb::handle program, int64_t now) {
  insert({readSteps(program.attr("guards")), Entry(std::move(code), program), program, now, {}});
}

llvm::IntrusiveRefCntPtr<Cache> Cache::latest(size_t count, nb::list &programs) const {
  std::vector<size_t> kept(branches.size());
  std::iota(kept.rbegin(), kept.rend(), 0);
  llvm::stable_sort(kept,
                    [&](size_t a, size_t b) { return branches[a].lastUse > branches[b].lastUse; });
  kept.resize(std::min(count, kept.size()));
  // Where two serve a call, the earlier is still found.
  llvm::sort(kept);
  auto cache = llvm::makeIntrusiveRefCnt<Cache>();
  for (size_t index : kept) {
    const Branch &branch = branches[index];
    programs.append(branch.program);
    cache->insert({branch.guards, branch.entry, branch.program, branch.lastUse, {}});
  }
  return cache;
}

void Cache::insert(Branch branch) {
  Branch &added = branches.emplace_back(std::move(branch));
  if (llvm::none_of(roots, [&](Branch *root) { return graft(root, added); }))
    roots.push_back(&added);
}

Cache::Position Cache::find(Machine &machine) const {
  Position furthest;
  // By index, because another thread may add a root meanwhile.
  for (size_t root = 0; root < roots.size(); ++root) {
    Position position = descend(roots[root], machine);
    if (position.found())
      return position;
    machine.clear();
    if (PyErr_Occurred())
      return position;
    if (position.step >= furthest.step)
      furthest = position;
  }
  return furthest;
}
