// Prints and raised errors. The caller's Python formats their values, from a description in JSON
// that `python/downhaul/runtime/reports.py` reads.

#include "Lowering.h"

#include "downhaul/Codegen/KernelOps.h"

#include "llvm/Support/JSON.h"

using namespace mlir;
using namespace mlir::dh;
namespace json = llvm::json;

static std::string toUtf8(StringRef text) {
  return json::isUTF8(text) ? text.str() : json::fixUTF8(text);
}

template <typename Op>
static json::Object describeMessage(Op op) {
  json::Array values;
  for (auto [value, form] : llvm::zip_equal(op.getValues(), op.getForms())) {
    auto type = cast<ShapedType>(value.getType());
    std::string element;
    llvm::raw_string_ostream(element) << type.getElementType();
    values.push_back(json::Array{cast<StringAttr>(form).str(), element, type.getRank()});
  }
  return json::Object{{"message", toUtf8(op.getMessage())},
                      {"details", toUtf8(op.getDetails().value_or("{}"))},
                      {"values", std::move(values)}};
}

static std::string describe(Operation *op) {
  json::Object report;
  if (auto print = dyn_cast<PrintOp>(op)) {
    report = describeMessage(print);
    report["stream"] = toUtf8(print.getStream());
    report["flush"] = print.getFlush();
  } else {
    report = describeMessage(cast<RaiseOp>(op));
    report["error"] = cast<RaiseOp>(op).getError();
  }
  if (auto source = op->getLoc()->findInstanceOf<FileLineColLoc>())
    report["place"] = json::Array{toUtf8(source.getFilename()), source.getLine()};
  std::string text;
  llvm::raw_string_ostream(text) << json::Value(std::move(report));
  return text;
}

/// The text of a format string, with `?` for each field. No `{}` is left for a check to fill.
static std::string withoutFields(StringRef message) {
  std::string text;
  for (int depth = 0; !message.empty();) {
    char next = message.front();
    bool isEscaped = depth == 0 && (message.starts_with("{{") || message.starts_with("}}"));
    message = message.drop_front(isEscaped ? 2 : 1);
    if (!isEscaped && next == '{')
      text += depth++ == 0 ? "?" : "";
    else if (depth > 0)
      depth -= next == '}' ? 1 : 0;
    else if (next == '}' && StringRef(text).ends_with("{"))
      text += " }";
    else
      text += next;
  }
  return text;
}

void Lowering::lowerReport(Operation *op) {
  SmallVector<Value> buffers, bytes, allSizes;
  for (Value value : op->getOperands()) {
    LazyTensor whole = copy(tensors.at(value));
    buffers.push_back(whole.expr->layout.buffer);
    bytes.push_back(host.valueOf(productOf(whole.shape) * dhk::bytesOf(whole.expr->type)));
    for (const SizeExpr &size : whole.shape)
      allSizes.push_back(host.valueOf(size));
  }
  endSegment(host.create<dhk::ReportOp>(describe(op), buffers, bytes, allSizes));
  // Python has raised by now. A native library has none, and gets this far.
  if (auto raise = dyn_cast<RaiseOp>(op))
    host.create<dhk::CheckOp>(host.create<arith::ConstantIntOp>(0, 1), raise.getError(),
                              withoutFields(raise.getMessage()), ValueRange());
}
