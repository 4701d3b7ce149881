#include "downhaul/TextFaults.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/Twine.h"

using namespace llvm;
using namespace mlir::dh;

/// MLIR's parser recurses at each bracket, and overflows the stack at a few thousand.
constexpr int kMaxNesting = 256;

static bool isInWord(char character) { return isAlnum(character) || character == '_'; }

/// Removes the next word, string or sign, with the space and comments before it. Empty at the end.
static StringRef takeToken(StringRef &text) {
  while ((text = text.ltrim()).starts_with("//"))
    text = text.substr(text.find_first_of("\r\n"));
  size_t length =
      text.starts_with("->") ? 2 : std::max<size_t>(text.take_while(isInWord).size(), 1);
  if (text.starts_with("\"")) {
    while (length < text.size() && text[length] != '"' && text[length] != '\n')
      length += text[length] == '\\' ? 2 : 1;
    ++length;
  }
  StringRef token = text.take_front(length);
  text = text.substr(length);
  return token;
}

/// MLIR pairs up or takes apart a literal's numbers to suit its type, and then reads past their
/// end. `text` follows the word `dense`.
static StringRef findLiteralFault(StringRef text) {
  if (takeToken(text) != "<")
    return {};
  bool isInPair = false, hasPair = false, hasSingle = false;
  for (StringRef token; (token = takeToken(text)) != ">";) {
    if (token.empty() || token == "<")
      return {};
    isInPair = token == "(" || (isInPair && token != ")");
    hasPair |= isInPair;
    hasSingle |= !isInPair && isInWord(token.front());
  }
  if (takeToken(text) != ":")
    return {};
  bool isComplex = false;
  for (StringRef token; (token = takeToken(text)) != ">";) {
    // What an alias stands for is left to the verifier.
    if (token.empty() || token == "!" || token == ":")
      return {};
    isComplex |= token.ends_with("complex");
  }
  if (isComplex)
    return hasSingle ? "a complex literal needs pairs, such as (1.0, 0.0)" : "";
  return hasPair ? "a literal has pairs, but its type is not complex" : "";
}

std::optional<TextFault> mlir::dh::findTextFault(StringRef text) {
  int depth = 0;
  StringRef rest = text;
  for (StringRef token; !(token = takeToken(rest)).empty();) {
    std::string cause;
    if (token == "dense")
      cause = findLiteralFault(rest);
    else if (StringRef(")]}>").contains(token.front()))
      depth = std::max(depth - 1, 0);
    else if (StringRef("([{<").contains(token.front()) && ++depth > kMaxNesting)
      cause = ("brackets nest more than " + Twine(kMaxNesting) + " deep").str();
    if (cause.empty())
      continue;
    StringRef before = text.take_front(token.begin() - text.begin());
    size_t column = before.size() - (before.rfind('\n') + 1) + 1;
    return TextFault{(Twine(before.count('\n') + 1) + ":" + Twine(column)).str(), cause};
  }
  return std::nullopt;
}
