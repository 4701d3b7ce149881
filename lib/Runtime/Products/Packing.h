// Copies that put a product's operands in the order in which its inner loop reads them.

#ifndef DOWNHAUL_RUNTIME_PRODUCTS_PACKING_H
#define DOWNHAUL_RUNTIME_PRODUCTS_PACKING_H

#include "downhaul/Runtime/Products.h"

namespace downhaul::runtime::products {

/// Elements to copy. Strides count elements.
struct Source {
  const char *first;
  int64_t rows, rowStride, columns, columnStride;
};

/// Copies to rows that are `pitch` elements apart.
void copyToRows(const DhProduct &product, const Source &source, char *to, int64_t pitch);
/// Copies to adjacent lines, each of all the rows. Zeros fill the last tile.
void copyToLines(const DhProduct &product, const Source &source, char *to);

} // namespace downhaul::runtime::products

#endif // DOWNHAUL_RUNTIME_PRODUCTS_PACKING_H
