#ifndef DOWNHAUL_LIB_TRANSFORMS_VERSIONS_H
#define DOWNHAUL_LIB_TRANSFORMS_VERSIONS_H

#include "downhaul/Dialect/Dialect.h"

#include <deque>

namespace mlir::dh {

/// What the arrays of one block hold, at the point that a sweep in program order has reached.
///
/// Arrays form trees, with storage at the root and a view of its parent at each other node. Only
/// roots have contents. A write rebuilds them from the written node upwards, and a read takes its
/// views of them again, so that every alias is always up to date.
class Versions {
public:
  /// With `keepArrays`, each version of a root is a new array, and views stay views of arrays.
  Versions(OpBuilder &builder, bool keepArrays) : builder(builder), keepArrays(keepArrays) {}

  /// `contents` may be null if arrays are kept: `array` itself is then the first version.
  void addStorage(Value array, Value contents);
  void addView(ViewOpInterface view);

  Value getStorage(Value array) const { return find(array).root->array; }
  bool isWritten(Value array) const { return find(array).root->version != 0; }

  /// The views that lead from the storage to `array`.
  SmallVector<ViewOpInterface> getViews(Value array) const;

  /// What stands for `array` from here to the next write: an array if they are kept, or a tensor.
  Value getCurrent(Value array) { return getCurrent(find(array)); }

  Value read(Value array, Location loc) { return read(find(array), loc); }
  LogicalResult write(Value array, Value value, Location loc);

private:
  struct Node {
    Value array;
    Node *parent = nullptr;
    Node *root = nullptr;
    /// Valid while `version` is the root's.
    Value current;
    uint64_t version = 0;
    /// Of a root only.
    Value contents;
  };

  Node &find(Value array) const { return *nodeOf.at(array); }
  Node &addNode(Value array, Node *parent);
  Value getCurrent(Node &node);
  Value read(Node &node, Location loc);
  void setContents(Node &root, Value contents, Location loc);

  OpBuilder &builder;
  bool keepArrays;
  std::deque<Node> nodes;
  DenseMap<Value, Node *> nodeOf;
};

} // namespace mlir::dh

#endif // DOWNHAUL_LIB_TRANSFORMS_VERSIONS_H
