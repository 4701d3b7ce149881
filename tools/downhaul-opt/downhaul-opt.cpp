#include "downhaul/Registration.h"

#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/IR/DialectRegistry.h"
#include "mlir/Support/FileUtilities.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/ToolOutputFile.h"

using namespace mlir;

/// MLIR's parser recurses at each bracket, and overflows the stack at a few thousand.
constexpr int kMaxNesting = 256;

/// The offset of the first bracket that is nested too deeply, outside strings and comments.
static std::optional<size_t> findDeepBracket(StringRef text) {
  int depth = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    StringRef rest = text.drop_front(at);
    if (rest.starts_with("//")) {
      at = std::min(text.find('\n', at), text.size());
    } else if (rest.starts_with("->")) {
      ++at;
    } else if (text[at] == '"') {
      for (++at; at < text.size() && text[at] != '"' && text[at] != '\n'; ++at)
        at += text[at] == '\\';
    } else if (StringRef("([{<").contains(text[at])) {
      if (++depth > kMaxNesting)
        return at;
    } else if (StringRef(")]}>").contains(text[at])) {
      depth = std::max(depth - 1, 0);
    }
  }
  return std::nullopt;
}

static LogicalResult checkNesting(const llvm::MemoryBuffer &input) {
  StringRef text = input.getBuffer();
  std::optional<size_t> offset = isBytecode(input) ? std::nullopt : findDeepBracket(text);
  if (!offset)
    return success();
  StringRef before = text.take_front(*offset);
  size_t lineStart = before.rfind('\n') + 1;
  llvm::errs() << input.getBufferIdentifier() << ":" << before.count('\n') + 1 << ":"
               << *offset - lineStart + 1 << ": error: brackets nest more than " << kMaxNesting
               << " deep\n";
  return failure();
}

int main(int argc, char **argv) {
  llvm::InitLLVM process(argc, argv);
  DialectRegistry registry;
  dh::registerDialects(registry);
  dh::registerPasses();
  auto [inputName, outputName] =
      registerAndParseCLIOptions(argc, argv, "Downhaul's passes\n", registry);
  MlirOptMainConfig config = MlirOptMainConfig::createFromCLOptions();

  std::string error;
  std::unique_ptr<llvm::MemoryBuffer> input = config.shouldShowDialects()
                                                  ? llvm::MemoryBuffer::getMemBuffer("")
                                                  : openInputFile(inputName, &error);
  std::unique_ptr<llvm::ToolOutputFile> output =
      input ? openOutputFile(outputName, &error) : nullptr;
  if (!output) {
    llvm::errs() << error << "\n";
    return EXIT_FAILURE;
  }
  if (failed(checkNesting(*input)) ||
      failed(MlirOptMain(output->os(), std::move(input), registry, config)))
    return EXIT_FAILURE;
  output->keep();
  return EXIT_SUCCESS;
}
