#include "Packing.h"
#include "Blocking.h"

#include <cstring>

using namespace downhaul::runtime::products;

template <int64_t Bytes>
static void copyElements(const Source &source, int64_t firstRow, int64_t firstColumn, char *to,
                         int64_t pitch) {
  for (int64_t column = firstColumn; column < source.columns; ++column)
    for (int64_t row = firstRow; row < source.rows; ++row)
      std::memcpy(to + (row * pitch + column) * Bytes,
                  source.first + (row * source.rowStride + column * source.columnStride) * Bytes,
                  Bytes);
}

/// A call of `memcpy` would cost more than the copy.
static void copyShortRun(char *to, const char *from, int64_t bytes) {
  constexpr int64_t piece = 16;
  if (bytes < piece)
    return static_cast<void>(std::memcpy(to, from, bytes));
  for (int64_t done = 0; done < bytes; done += piece) {
    int64_t start = std::min(done, bytes - piece);
    std::memcpy(to + start, from + start, piece);
  }
}

void downhaul::runtime::products::copyToRows(const DhProduct &product, const Source &source,
                                             char *to, int64_t pitch) {
  int64_t bytes = product.elementBytes;
  if (source.columnStride == 1) {
    for (int64_t row = 0; row < source.rows; ++row)
      copyShortRun(to + row * pitch * bytes, source.first + row * source.rowStride * bytes,
                   source.columns * bytes);
    return;
  }

  Source done = source;
  int64_t half = bytes == 4 ? 4 : 2;
  done.rows = source.rows & -half;
  done.columns = source.rowStride == 1 ? source.columns & (-2 * half) : 0;
  DhMove move{source.first, source.columnStride, to, pitch, /*transposes=*/1};
  product.move(&move, done.columns, done.rows, nullptr);

  auto *copyRest = bytes == 4 ? copyElements<4> : copyElements<8>;
  copyRest(source, 0, done.columns, to, pitch);
  Source left = source;
  left.columns = done.columns;
  copyRest(left, done.rows, 0, to, pitch);
}

void downhaul::runtime::products::copyToLines(const DhProduct &product, const Source &source,
                                              char *to) {
  int64_t bytes = product.elementBytes;
  int64_t width = kDhLineBytes / bytes;
  int64_t moved = source.columnStride == 1 ? source.columns & -width : 0;
  DhMove move{source.first, source.rowStride, to, source.rows * width, /*transposes=*/0};
  if (moved != 0)
    product.move(&move, source.rows, moved, nullptr);

  int64_t padded = roundUp(source.columns, product.tileColumns);
  for (int64_t column = moved; column < padded; column += width) {
    char *line = to + column * source.rows * bytes;
    Source piece = source;
    piece.first += column * source.columnStride * bytes;
    piece.columns = std::min(source.columns - column, width);
    if (piece.columns < width)
      std::memset(line, 0, source.rows * kDhLineBytes);
    if (piece.columns > 0)
      copyToRows(product, piece, line, width);
  }
}
