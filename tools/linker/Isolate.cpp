// isolate OBJECT OLD=NEW...
// Renames some symbols of an object file, and makes all the others local to it.

#include "llvm/ObjCopy/ConfigManager.h"
#include "llvm/ObjCopy/ObjCopy.h"
#include "llvm/Object/Binary.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/raw_ostream.h"

using namespace llvm;

int main(int argc, char **argv) {
  InitLLVM process(argc, argv);
  ExitOnError check("isolate: ");
  if (argc < 3)
    check(createStringError("usage: isolate OBJECT OLD=NEW..."));

  objcopy::ConfigManager config;
  for (StringRef renaming : ArrayRef(argv + 2, argv + argc)) {
    auto [oldName, newName] = renaming.split('=');
    config.Common.SymbolsToRename[oldName] = newName;
    check(config.Common.SymbolsToKeepGlobal.addMatcher(objcopy::NameOrPattern::create(
        oldName, objcopy::MatchStyle::Literal, [](Error error) { return error; })));
  }
  object::OwningBinary<object::Binary> input = check(object::createBinary(argv[1]));
  check(writeToOutput(argv[1], [&](raw_ostream &output) {
    return objcopy::executeObjcopyOnBinary(config, *input.getBinary(), output);
  }));
  return EXIT_SUCCESS;
}
