#include "Accesses.h"
#include "Dependence.h"

namespace mlir::dh::rules {

std::optional<Accesses> findAccesses(BlockArgument argument) {
  Accesses found;
  for (Value version = argument; version;) {
    Values later;
    for (OpOperand &use : version.getUses()) {
      Operation *user = use.getOwner();
      if (isa<SliceOp>(user)) {
        found.ops.push_back(user);
      } else if (isa<UpdateSliceOp>(user) && use.getOperandNumber() == 0) {
        found.ops.push_back(user);
        later.push_back(user->getResult(0));
      } else if (isa<YieldOp>(user) && !found.result) {
        found.result = use.getOperandNumber();
      } else if (isa<IfOp, ForOp, WhileOp, CheckpointOp>(user) && isForwarded(use)) {
        std::optional<Accesses> inner =
            findAccesses(user, use.getOperandNumber() - leadingOperandsOf(user).size());
        if (!inner)
          return std::nullopt;
        found.ops.append(inner->ops);
        if (inner->result)
          later.push_back(user->getResult(*inner->result));
      } else if (!isa<DimOp>(user)) {
        return std::nullopt;
      }
    }
    bool isLost = later.empty() && !found.result && version != argument;
    if (later.size() + (found.result ? 1 : 0) > 1 || isLost)
      return std::nullopt;
    version = later.empty() ? Value() : later.front();
  }
  return found;
}

std::optional<Accesses> findAccesses(Operation *op, unsigned input) {
  std::optional<Accesses> all;
  for (Region &region : op->getRegions()) {
    std::optional<Accesses> own = findAccesses(region.getArgument(input));
    if (!own || (all && all->result != own->result))
      return std::nullopt;
    if (all)
      own->ops.append(all->ops);
    all = std::move(own);
  }
  if (!cast<RegionOpInterface>(op).isLoop())
    return all;
  size_t firstCarried = inputsOf(op).size() - op->getNumResults();
  bool keepsPlace = input < firstCarried ? !all->result : all->result == input - firstCarried;
  return keepsPlace ? all : std::nullopt;
}

} // namespace mlir::dh::rules
