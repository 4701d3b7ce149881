// Matrix products on the CPU. The runtime cuts one into blocks that fit the caches, and generated
// code, which knows the vector width, does the arithmetic and the packing.
//
// Host code builds these structs word by word, so each field takes eight bytes.

#ifndef DOWNHAUL_RUNTIME_PRODUCTS_H
#define DOWNHAUL_RUNTIME_PRODUCTS_H

#include "downhaul/Runtime/Runtime.h"

extern "C" {

/// A product with this few rows or columns is a reduction. It reads its large operand once, where
/// it lies.
constexpr int64_t kDhThinProduct = 4;
/// Six rows of accumulators fill three quarters of the registers. Four serve at a matrix's edge.
constexpr int64_t kDhStripRows = 6;
constexpr int64_t kDhShortStripRows = 4;
/// A packed operand is cut into lines of columns that take this many bytes at each depth.
constexpr int64_t kDhLineBytes = 64;
/// The widest tile has this many lines. A `packed` operand has a multiple of it.
constexpr int64_t kDhMostLines = 4;
/// How many lines on in memory the inner loop prefetches from the right operand.
constexpr int64_t kDhLinesAhead = 4;
/// The steps in depth between two prefetches.
constexpr int64_t kDhStepsInTrip = 4;

/// A strip of rows times adjacent tiles of the right operand. The kernel's `begin` is the number of
/// rows, and its `end` that of columns, which it rounds up to half a tile.
struct DhStrip {
  const void *lhs[kDhStripRows];
  void *product[kDhStripRows];
  const void *lines;
  /// In elements.
  int64_t lineStride, levelStride;
  int64_t depth;
  int64_t addsToProduct;
  /// Fetched into the second-level cache meanwhile, moving by `aheadStep` bytes in each trip.
  const void *ahead;
  int64_t aheadStep;
};

/// A kernel's `begin` rows of `end` elements to move. Strides count elements.
struct DhMove {
  const void *from;
  int64_t fromStride;
  void *to;
  int64_t toStride;
  /// Rows become columns. There must be a multiple of 32 bytes' worth of rows, each of a multiple
  /// of 16 bytes. Otherwise rows are cut into whole lines, and `toStride` is between lines.
  int64_t transposes;
};

/// What an epilogue gets as its scratch: some columns of the product, from its `begin` row on.
struct DhFinishedBlock {
  const void *product;
  int64_t pitch, firstColumn, columns;
};

/// A `dhk.matmul`. It is followed by a `DhBatchAxis` for each such axis, the `DhFold`s of the rows
/// and of the depth, and the epilogue's arguments.
struct DhProduct {
  const void *lhs, *rhs;
  /// Unused where there is an epilogue.
  void *product;
  DhKernel multiply, move, epilogue;
  /// A tile is one or more whole lines.
  int64_t elementBytes, tileColumns;
  int64_t m, n, k;
  int64_t lhsRowStride, lhsDepthStride, rhsDepthStride, rhsColumnStride;
  int64_t packed, batchRank, rowFolds, depthFolds;
};
struct DhBatchAxis {
  int64_t size, lhsStride, rhsStride;
};
struct DhFold {
  int64_t run, jump;
};

/// Returns 0, or 1 after recording a MemoryError.
int32_t dhMultiply(DhCall *call, const DhProduct *product);

/// The most products and kernels in a `dhk.chain`.
constexpr int64_t kDhLongestChain = 8;

/// One step of a chain. It is followed by its arguments, and then by its `DhScratchUse`s.
struct DhChainStep {
  /// Its tasks are rows. Null for a product, whose arguments are a `DhProduct`.
  DhKernel kernel;
  int64_t work, scratchBytes, words, scratchUses;
};
/// An argument that holds an offset into a buffer of which each block has its own.
struct DhScratchUse {
  int64_t word;
  /// The bytes of one row in the buffers before this one, and in this one.
  int64_t bytesBefore, rowBytes;
};

/// Runs steps that lie one after another, with `rowBytes` of scratch for each row.
/// Returns 0, or 1 after recording a MemoryError.
int32_t dhRunChain(DhCall *call, const DhChainStep *first, int64_t steps, int64_t rowBytes);
}

#endif // DOWNHAUL_RUNTIME_PRODUCTS_H
