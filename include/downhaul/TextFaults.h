#ifndef DOWNHAUL_TEXTFAULTS_H
#define DOWNHAUL_TEXTFAULTS_H

#include "llvm/ADT/StringRef.h"

#include <optional>
#include <string>

namespace mlir::dh {

struct TextFault {
  /// As "line:column".
  std::string place;
  std::string cause;
};

/// The first thing in IR text on which MLIR's parser would crash, or which it would misread.
std::optional<TextFault> findTextFault(llvm::StringRef text);

} // namespace mlir::dh

#endif // DOWNHAUL_TEXTFAULTS_H
