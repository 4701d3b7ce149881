#ifndef DOWNHAUL_RUNTIME_PRODUCTS_MULTIPLIER_H
#define DOWNHAUL_RUNTIME_PRODUCTS_MULTIPLIER_H

#include "Lookahead.h"
#include "Packing.h"

namespace downhaul::runtime::products {

/// Some rows and columns of one matrix of the batch.
struct Block {
  int64_t matrix;
  Range rows, columns;
};

/// One thread's work on a product. A panel of the right operand stays in the second-level cache,
/// and each strip of the left runs along it.
class Multiplier {
public:
  Multiplier(const DhProduct &product, const Blocking &blocking, char *scratch)
      : product(product), blocking(blocking), bytes(product.elementBytes), scratch(scratch) {
    // A prefetch of no memory at all is slow.
    strip.ahead = &strip;
  }

  /// `next` is the block that is likely to follow, if any.
  void multiply(const Block &block, const Block *next);

private:
  /// Where the operands of one matrix start.
  struct Operands {
    const char *lhs, *rhs;
  };

  /// Columns of the right operand, as a `DhStrip` has them.
  struct Lines {
    const char *first;
    int64_t lineStride, levelStride;
  };

  Operands operandsOf(int64_t matrix) const;
  const char *panelOf(const char *rhs, Range columns, int64_t level) const;
  void preparePanel(const char *rhs, Range columns, Range levels);
  void lookAhead(const char *panel, Range columns, int64_t depth, const Block &meanwhile);
  void lookAheadToRows(const char *lhs, Range rows, Range levels, int64_t columns);
  void findRows(const char *lhs, Range rows, Range levels);
  void multiplyGroup(int64_t rows, int64_t columns, char *sums, int64_t pitch);
  void multiplyStrips(int64_t rows, Range columns, char *sums, int64_t pitch);
  void multiplyColumns(int64_t rows, Range columns, char *sums, int64_t pitch);
  void multiplyRagged(int64_t rows, Range columns, char *sums, int64_t pitch);

  const DhProduct &product;
  const Blocking &blocking;
  int64_t bytes;
  char *scratch;

  DhStrip strip{};
  const char *lhsRows[kGroupRows];
  /// The panel's first columns are read in place. Scratch holds a copy of `packed`, the others.
  Lines inPlace{};
  int64_t columnsInPlace = 0;
  Source packed{};
  Lookahead ahead, rowsAhead;
};

} // namespace downhaul::runtime::products

#endif // DOWNHAUL_RUNTIME_PRODUCTS_MULTIPLIER_H
