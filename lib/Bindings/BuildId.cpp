#include "BuildId.h"

#include "downhaul/Registration.h"

#include "mlir/IR/MLIRContext.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Config/llvm-config.h"
#include "llvm/TargetParser/Host.h"

#include <link.h>

namespace {

struct Search {
  /// A function of each library that matters.
  llvm::ArrayRef<void *> functions;
  std::vector<std::string> found;
};

/// Our libraries are linked with a build id, which is among their notes. Others may have none, and
/// their sizes then tell one package of a version from the next.
std::string identify(ElfW(Addr) base, llvm::ArrayRef<ElfW(Phdr)> segments) {
  std::string identity;
  for (const ElfW(Phdr) & segment : segments) {
    if (segment.p_type == PT_NOTE)
      identity.append(reinterpret_cast<const char *>(base + segment.p_vaddr), segment.p_memsz);
    else if (segment.p_type == PT_LOAD)
      identity += std::to_string(segment.p_memsz) + " ";
  }
  return identity;
}

int visit(dl_phdr_info *library, size_t, void *data) {
  auto &search = *static_cast<Search *>(data);
  llvm::ArrayRef<ElfW(Phdr)> segments(library->dlpi_phdr, library->dlpi_phnum);
  for (auto [function, identity] : llvm::zip(search.functions, search.found)) {
    ElfW(Addr) offset = reinterpret_cast<ElfW(Addr)>(function) - library->dlpi_addr;
    if (llvm::any_of(segments, [&](auto &each) { return offset - each.p_vaddr < each.p_memsz; }))
      identity = identify(library->dlpi_addr, segments);
  }
  return 0;
}

} // namespace

std::string downhaul::getBuildId() {
  void *functions[] = {
      reinterpret_cast<void *>(visit),
      reinterpret_cast<void *>(mlir::dh::registerPasses),
      reinterpret_cast<void *>(mlir::registerMLIRContextCLOptions),
      reinterpret_cast<void *>(llvm::sys::getProcessTriple),
  };
  Search search{functions, std::vector<std::string>(std::size(functions))};
  dl_iterate_phdr(visit, &search);
  std::string identity = LLVM_VERSION_STRING;
  for (const std::string &each : search.found)
    identity += each;
  return identity;
}
