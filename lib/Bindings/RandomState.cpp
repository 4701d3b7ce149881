#include "RandomState.h"

#include "llvm/Support/xxhash.h"

using namespace downhaul;

RandomState::RandomState(void *&address)
    : shared(*static_cast<Words *>(address)), own(shared),
      standIn{llvm::xxh3_64bits({static_cast<const uint8_t *>(address), sizeof(Words)}), 0} {
  shared = standIn;
  address = own.data();
}

RandomState::~RandomState() {
  if (shared == standIn)
    shared = own;
}
