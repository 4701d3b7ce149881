#include "downhaul/Codegen/CPU/Linker.h"

#include "llvm/ExecutionEngine/Orc/LLJIT.h"

using namespace mlir::dh::cpu;
namespace orc = llvm::orc;

/// What went wrong while this thread linked. A lookup succeeds even if what the symbol calls could
/// not be linked.
static thread_local std::string linkErrors;

Library::~Library() {
  llvm::consumeError(session.getExecutionSession().removeJITDylib(contents));
  session.getExecutionSession().getSymbolStringPool()->clearDeadEntries();
}

llvm::Expected<void *> Library::find(StringRef symbol) {
  llvm::Expected<orc::ExecutorAddr> address = session.lookup(contents, symbol);
  llvm::Error error = address.takeError();
  if (!linkErrors.empty())
    error =
        llvm::joinErrors(llvm::createStringError(std::exchange(linkErrors, "")), std::move(error));
  if (error)
    return error;
  return address->toPtr<void *>();
}

Linker::Linker(ArrayRef<std::pair<StringRef, void *>> runtime) {
  initializeHostTarget();
  session =
      llvm::cantFail(orc::LLJITBuilder().setPlatformSetUp(orc::setUpInactivePlatform).create());
  session->getExecutionSession().setErrorReporter(
      [](llvm::Error error) { linkErrors += llvm::toString(std::move(error)) + "\n"; });

  orc::SymbolMap symbols;
  for (auto [name, address] : runtime)
    symbols[session->mangleAndIntern(name)] = {orc::ExecutorAddr::fromPtr(address),
                                               llvm::JITSymbolFlags::Exported};
  llvm::cantFail(session->getProcessSymbolsJITDylib()->define(orc::absoluteSymbols(symbols)));
}

Linker::~Linker() = default;

llvm::Expected<std::unique_ptr<Library>> Linker::add(const Objects &objects) {
  llvm::Expected<orc::JITDylib &> contents =
      session->createJITDylib("dh" + std::to_string(libraryCount++));
  if (!contents)
    return contents.takeError();
  auto library = std::make_unique<Library>(*session, *contents);
  for (const std::unique_ptr<llvm::MemoryBuffer> &object : objects)
    if (llvm::Error error = session->addObjectFile(
            *contents, llvm::MemoryBuffer::getMemBufferCopy(object->getBuffer())))
      return error;
  return library;
}
