#include "Versions.h"

using namespace mlir;
using namespace mlir::dh;

static Type getContentsType(Value array) { return cast<ArrayType>(array.getType()).getContents(); }

Versions::Node &Versions::addNode(Value array, Node *parent) {
  Node &node = nodes.emplace_back();
  node.array = array;
  node.parent = parent;
  node.root = parent ? parent->root : &node;
  nodeOf[array] = &node;
  return node;
}

void Versions::addStorage(Value array, Value contents) {
  Node &root = addNode(array, nullptr);
  if (contents)
    setContents(root, contents, array.getLoc());
  else
    root.current = array;
}

void Versions::addView(ViewOpInterface view) {
  addNode(view->getResult(0), &find(view->getOperand(0)));
}

SmallVector<ViewOpInterface> Versions::getViews(Value array) const {
  SmallVector<ViewOpInterface> views;
  for (Node *node = &find(array); node->parent; node = node->parent)
    views.push_back(node->array.getDefiningOp<ViewOpInterface>());
  std::reverse(views.begin(), views.end());
  return views;
}

void Versions::setContents(Node &root, Value contents, Location loc) {
  root.contents = castTo(builder, loc, contents, getContentsType(root.array));
  root.current = keepArrays ? Value() : root.contents;
}

Value Versions::getCurrent(Node &node) {
  Node &root = *node.root;
  if (!root.current)
    root.current = builder.create<AllocOp>(root.array.getLoc(), root.contents);

  SmallVector<Node *> stale;
  for (Node *next = &node; !next->current || next->version != root.version; next = next->parent)
    stale.push_back(next);
  for (Node *next : llvm::reverse(stale)) {
    Operation *view = builder.clone(*next->array.getDefiningOp());
    view->setOperand(0, next->parent->current);
    next->current = view->getResult(0);
    next->version = root.version;
    if (!keepArrays)
      next->current.setType(getContentsType(next->array));
  }
  return node.current;
}

Value Versions::read(Node &node, Location loc) {
  if (node.contents)
    return node.contents;
  Value current = getCurrent(node);
  return keepArrays ? builder.create<ReadOp>(loc, current) : current;
}

LogicalResult Versions::write(Value array, Value value, Location loc) {
  Node *node = &find(array);
  for (; node->parent; node = node->parent) {
    auto view = node->array.getDefiningOp<ViewOpInterface>();
    FailureOr<Value> updated =
        view.buildUpdatedSource(builder, loc, read(*node->parent, loc), value);
    if (failed(updated))
      return failure();
    value = *updated;
  }
  setContents(*node, value, loc);
  ++node->version;
  return success();
}
