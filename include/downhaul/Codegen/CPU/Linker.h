#ifndef DOWNHAUL_CODEGEN_CPU_LINKER_H
#define DOWNHAUL_CODEGEN_CPU_LINKER_H

#include "downhaul/Codegen/CPU/Objects.h"

#include <atomic>

namespace llvm::orc {
class JITDylib;
class LLJIT;
} // namespace llvm::orc

namespace mlir::dh::cpu {

/// The objects of one module, in a library of their own so that its memory can be returned.
class Library {
public:
  Library(llvm::orc::LLJIT &session, llvm::orc::JITDylib &contents)
      : session(session), contents(contents) {}
  Library(const Library &) = delete;
  ~Library();

  /// Links what a symbol needs, and gives its address.
  llvm::Expected<void *> find(StringRef symbol);

private:
  llvm::orc::LLJIT &session;
  llvm::orc::JITDylib &contents;
};

/// Loads objects into this process. It must outlive its libraries.
class Linker {
public:
  /// `runtime` has an address for each name of `Runtime/Symbols.def`.
  explicit Linker(ArrayRef<std::pair<StringRef, void *>> runtime);
  ~Linker();

  llvm::Expected<std::unique_ptr<Library>> add(const Objects &objects);

private:
  std::unique_ptr<llvm::orc::LLJIT> session;
  std::atomic<uint64_t> libraryCount = 0;
};

/// Registers --dh-check-machine-code.
void registerCheckMachineCodePass();

} // namespace mlir::dh::cpu

#endif // DOWNHAUL_CODEGEN_CPU_LINKER_H
