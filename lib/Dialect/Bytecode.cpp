// The dialect's version, and the bytecode of saved programs. docs/format.md has the rules.

#include "downhaul/Dialect/Bytecode.h"

#include "downhaul/Dialect/Dialect.h"

#include "mlir/Bytecode/BytecodeImplementation.h"
#include "mlir/Bytecode/BytecodeWriter.h"
#include "mlir/Bytecode/Encoding.h"
#include "mlir/IR/OwningOpRef.h"
#include "llvm/Support/Path.h"

#include <array>

using namespace mlir;
using namespace mlir::dh;

namespace {

/// Rewrites a module, which is not yet verified, from one version of the dialect to the next.
using Upgrade = LogicalResult (*)(Operation *module);

/// The first upgrades version 1 to 2. Appending one is what raises the version.
constexpr std::array<Upgrade, 0> kUpgrades = {};
constexpr uint64_t kDialectVersion = 1 + kUpgrades.size();

struct Version : DialectVersion {
  explicit Version(uint64_t number) : number(number) {}
  uint64_t number;
};

struct Versioning : BytecodeDialectInterface {
  explicit Versioning(Dialect *dialect) : BytecodeDialectInterface(dialect) {}

  void writeVersion(DialectBytecodeWriter &writer) const override {
    writer.writeVarInt(kDialectVersion);
  }

  std::unique_ptr<DialectVersion> readVersion(DialectBytecodeReader &reader) const override {
    uint64_t number = 0;
    if (failed(reader.readVarInt(number)))
      return nullptr;
    if (number == 0) {
      reader.emitError("the dh dialect has no version 0");
      return nullptr;
    }
    if (number > kDialectVersion) {
      reader.emitError() << "version " << number << " of the dh dialect is newer than version "
                         << kDialectVersion << ", which this release reads; upgrade Downhaul";
      return nullptr;
    }
    return std::make_unique<Version>(number);
  }

  LogicalResult upgradeFromVersion(Operation *module, const DialectVersion &from) const override {
    uint64_t number = static_cast<const Version &>(from).number;
    for (Upgrade upgrade : ArrayRef<Upgrade>(kUpgrades).drop_front(number - 1))
      if (failed(upgrade(module)))
        return failure();
    return success();
  }
};

} // namespace

void dh::registerBytecodeVersioning(DialectRegistry &registry) {
  registry.addExtension(
      +[](MLIRContext *, DhDialect *dialect) { dialect->addInterfaces<Versioning>(); });
}

static void dropDirectories(Operation *module) {
  AttrTypeReplacer replacer;
  replacer.addReplacement([](FileLineColLoc place) -> Attribute {
    StringRef file = llvm::sys::path::filename(place.getFilename());
    return FileLineColLoc::get(place.getContext(), file, place.getLine(), place.getColumn());
  });
  replacer.recursivelyReplaceElementsIn(module, /*replaceAttrs=*/false, /*replaceLocs=*/true);
}

std::string dh::toPortableBytecode(Operation *module) {
  OwningOpRef<Operation *> copy = module->clone();
  dropDirectories(*copy);

  // Later encodings store an op's properties by position, so that one more attribute on any op,
  // ours or upstream's, would make old files unreadable. This one stores them by name.
  BytecodeWriterConfig config("Downhaul");
  config.setDesiredBytecodeVersion(bytecode::kDialectVersioning);
  std::string bytes;
  llvm::raw_string_ostream stream(bytes);
  if (failed(writeBytecodeToFile(*copy, stream, config)))
    return {};
  return bytes;
}
