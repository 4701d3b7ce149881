#include "downhaul/Registration.h"
#include "downhaul/TextFaults.h"

#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/IR/DialectRegistry.h"
#include "mlir/Support/FileUtilities.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/ToolOutputFile.h"

using namespace mlir;

static LogicalResult checkText(const llvm::MemoryBuffer &input) {
  std::optional<dh::TextFault> fault =
      isBytecode(input) ? std::nullopt : dh::findTextFault(input.getBuffer());
  if (fault)
    llvm::errs() << input.getBufferIdentifier() << ":" << fault->place
                 << ": error: " << fault->cause << "\n";
  return failure(fault.has_value());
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
  if (StringRef text = input->getBuffer(); text.consume_front("\xEF\xBB\xBF")) // a byte-order mark
    input = llvm::MemoryBuffer::getMemBufferCopy(text, input->getBufferIdentifier());
  if (failed(checkText(*input)) ||
      failed(MlirOptMain(output->os(), std::move(input), registry, config)))
    return EXIT_FAILURE;
  output->keep();
  return EXIT_SUCCESS;
}
