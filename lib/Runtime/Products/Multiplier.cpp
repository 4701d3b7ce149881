#include "Multiplier.h"

#include <cstring>

using namespace downhaul::runtime::products;

/// With more tiles in a panel, the wait for a strip's rows is a small part of its time.
constexpr int64_t kFewTiles = 4;
/// Unless they come from memory, as those of a left operand of this many caches are likely to.
constexpr int64_t kManyCaches = 8;

/// Whether these rows are better taken as two short strips than as a long one and a scrap.
static bool isTwoShortStrips(int64_t rows) {
  return rows > kDhStripRows && rows <= 2 * kDhShortStripRows;
}

Multiplier::Operands Multiplier::operandsOf(int64_t matrix) const {
  Operands operands{static_cast<const char *>(product.lhs), static_cast<const char *>(product.rhs)};
  for (int64_t axis = product.batchRank; axis-- > 0 && matrix != 0;) {
    const DhBatchAxis &batch = blocking.batch[axis];
    operands.lhs += matrix % batch.size * batch.lhsStride * bytes;
    operands.rhs += matrix % batch.size * batch.rhsStride * bytes;
    matrix /= batch.size;
  }
  return operands;
}

const char *Multiplier::panelOf(const char *rhs, Range columns, int64_t level) const {
  if (product.packed == 0)
    return rhs + (level * product.rhsDepthStride + columns.begin * product.rhsColumnStride) * bytes;
  return rhs + columns.begin * bytes * product.k + level * kDhLineBytes;
}

void Multiplier::preparePanel(const char *rhs, Range columns, Range levels) {
  const char *first = panelOf(rhs, columns, levels.begin);
  int64_t line = kDhLineBytes / bytes;
  strip.depth = levels.size();
  strip.addsToProduct = levels.begin != 0 ? 1 : 0;
  if (product.packed != 0) {
    inPlace = {first, product.k * line, line};
    columnsInPlace = columns.size();
    return;
  }
  inPlace = {first, line, product.rhsDepthStride};
  columnsInPlace = blocking.readsRhsInPlace ? columns.size() & -product.tileColumns : 0;
  if (blocking.readsRhsInPlace && (columns.size() & (product.tileColumns / 2 - 1)) == 0)
    columnsInPlace = columns.size();

  Source rest{first + columnsInPlace * bytes, strip.depth, product.rhsDepthStride,
              columns.size() - columnsInPlace, product.rhsColumnStride};
  if (rest.columns != 0 &&
      (rest.first != packed.first || rest.columns != packed.columns || rest.rows != packed.rows))
    copyToLines(product, packed = rest, scratch);
}

void Multiplier::lookAhead(const char *panel, Range columns, int64_t depth,
                           const Block &meanwhile) {
  ahead = {};
  if (panel == inPlace.first || blocking.streamsRhs ||
      product.k * product.n * bytes <= kCachedBytes)
    return;
  int64_t trips = strip.depth / kDhStepsInTrip;
  int64_t turns = ceilDiv(meanwhile.rows.size(), kDhStripRows) *
                  ceilDiv(meanwhile.columns.size(), product.tileColumns);
  // Transposed rows take some of the turns.
  turns -= blocking.copiesLhs ? turns / 4 : 0;
  int64_t rowBytes = columns.size() * bytes;
  if (product.packed != 0)
    ahead = {panel,
             ceilDiv(rowBytes, kDhLineBytes),
             product.k * kDhLineBytes,
             depth * kDhLineBytes,
             turns,
             trips};
  else if (product.rhsColumnStride == 1)
    ahead = {panel, depth, product.rhsDepthStride * bytes, rowBytes, turns, trips};
  else if (product.rhsDepthStride == 1)
    ahead = {panel, columns.size(), product.rhsColumnStride * bytes, depth * bytes, turns, trips};
}

/// The hardware does not follow rows that are transposed, or that few tiles take in turn.
void Multiplier::lookAheadToRows(const char *lhs, Range rows, Range levels, int64_t columns) {
  rowsAhead = {};
  int64_t lhsBytes = product.m * product.k * bytes;
  if (lhsBytes <= cacheBytes() || blocking.depth.count != 0 || rows.size() == 0)
    return;
  int64_t tiles = ceilDiv(columns, product.tileColumns);
  const char *first =
      lhs + (blocking.rows.offsetOf(rows.begin) + blocking.depth.offsetOf(levels.begin)) * bytes;
  int64_t trips = strip.depth / kDhStepsInTrip;
  int64_t turns = tiles * kGroupRows / kDhStripRows;
  int64_t rowBytes = blocking.rows.stride * bytes;
  if (blocking.rows.stride == 1)
    rowsAhead = {first, levels.size(), blocking.depth.stride * bytes, rows.size() * bytes,
                 turns, trips};
  else if (blocking.copiesLhs || (tiles > kFewTiles && lhsBytes <= kManyCaches * cacheBytes()))
    return;
  else if (blocking.rows.stride == levels.size())
    rowsAhead = {first, 1, 0, rows.size() * rowBytes, turns, trips};
  else
    rowsAhead = {first, rows.size(), rowBytes, levels.size() * bytes, turns, trips};
}

void Multiplier::findRows(const char *lhs, Range rows, Range levels) {
  int64_t rowStride = blocking.rows.stride;
  char *copies = scratch + blocking.lhsOffset;
  int64_t firstLevel = blocking.depth.offsetOf(levels.begin);
  for (int64_t row = rows.begin; row < rows.end;) {
    int64_t end = blocking.rows.endOfRun(row, rows.end);
    const char *first = lhs + blocking.rows.offsetOf(row) * bytes;
    const char *from = first + firstLevel * bytes;
    int64_t pitch = rowStride * bytes;
    if (blocking.copiesLhs) {
      pitch = blocking.lhsPitch;
      char *to = copies + (row - rows.begin) * pitch;
      from = to;
      for (int64_t level = levels.begin; level < levels.end;) {
        int64_t stop = blocking.depth.endOfRun(level, levels.end);
        copyToRows(product,
                   {first + blocking.depth.offsetOf(level) * bytes, end - row, rowStride,
                    stop - level, blocking.depth.stride},
                   to + (level - levels.begin) * bytes, pitch / bytes);
        level = stop;
      }
    }
    for (; row < end; ++row, from += pitch)
      lhsRows[row - rows.begin] = from;
  }
}

void Multiplier::multiplyColumns(int64_t rows, Range columns, char *sums, int64_t pitch) {
  char *spare = scratch + blocking.scratchBytes - blocking.sumsPitch;
  for (int64_t row = 0; row < kDhStripRows; ++row)
    strip.product[row] = row < rows ? sums + row * pitch : spare;
  bool isInPlace = columns.begin < columnsInPlace;
  int64_t line = bytes == 4 ? kDhLineBytes / 4 : kDhLineBytes / 8;
  Lines lines = isInPlace ? inPlace : Lines{scratch, strip.depth * line, line};
  int64_t skipped = (columns.begin - (isInPlace ? 0 : columnsInPlace)) * bytes / kDhLineBytes;
  strip.lines = lines.first + skipped * lines.lineStride * bytes;
  strip.lineStride = lines.lineStride;
  strip.levelStride = lines.levelStride;
  strip.aheadStep = 0;
  if (!rowsAhead.needsInnerLoop())
    ahead.feed(strip);
  rowsAhead.feed(strip);
  product.multiply(&strip, rows, columns.size(), nullptr);
}

/// The inner loop stores whole vectors, which would run into the next row.
void Multiplier::multiplyRagged(int64_t rows, Range columns, char *sums, int64_t pitch) {
  char *whole = scratch + blocking.sumsOffset;
  int64_t length = columns.size() * bytes;
  for (int64_t row = 0; row < rows && strip.addsToProduct != 0; ++row)
    std::memcpy(whole + row * blocking.sumsPitch, sums + row * pitch, length);
  multiplyColumns(rows, columns, whole, blocking.sumsPitch);
  for (int64_t row = 0; row < rows; ++row)
    std::memcpy(sums + row * pitch, whole + row * blocking.sumsPitch, length);
}

void Multiplier::multiplyStrips(int64_t rows, Range columns, char *sums, int64_t pitch) {
  int64_t tile = product.tileColumns;
  bool isRagged = !product.epilogue && (columns.end & (tile / 2 - 1)) != 0;
  int64_t even = isRagged ? columns.end & -tile : columns.end;
  for (int64_t row = 0; row < rows;) {
    int64_t count =
        std::min(rows - row, isTwoShortStrips(rows - row) ? kDhShortStripRows : kDhStripRows);
    for (int64_t i = 0; i < kDhStripRows; ++i)
      strip.lhs[i] = lhsRows[row + std::min(i, count - 1)];
    char *first = sums + row * pitch;
    for (int64_t column = columns.begin; column < even;) {
      int64_t end = std::min(column < columnsInPlace ? columnsInPlace : even, even);
      end = ahead.isDone() && rowsAhead.isDone() ? end : std::min(column + tile, end);
      multiplyColumns(count, {column, end}, first + column * bytes, pitch);
      column = end;
    }
    if (isRagged)
      multiplyRagged(count, {even, columns.end}, first + even * bytes, pitch);
    row += count;
  }
}

void Multiplier::multiplyGroup(int64_t rows, int64_t columns, char *sums, int64_t pitch) {
  // What the first strip prefetches then arrives while the others run.
  int64_t step = blocking.streamsRhs ? kDhLinesAhead * kDhLineBytes / bytes : columns;
  for (int64_t column = 0; column < columns; column += step)
    multiplyStrips(rows, {column, std::min(column + step, columns)}, sums, pitch);
}

void Multiplier::multiply(const Block &block, const Block *next) {
  Operands operands = operandsOf(block.matrix);
  int64_t firstRow = block.matrix * product.m;
  Range levels{0, 0};
  // An empty sum still takes one pass, which stores zeros.
  do {
    levels = {levels.end, blocking.endOfPass(levels.end)};
    bool isLast = levels.end == product.k;
    preparePanel(operands.rhs, block.columns, levels);
    if (!isLast)
      lookAhead(panelOf(operands.rhs, block.columns, levels.end), block.columns,
                blocking.endOfPass(levels.end) - levels.end, block);
    else if (next)
      lookAhead(panelOf(operandsOf(next->matrix).rhs, next->columns, 0), next->columns,
                blocking.endOfPass(0), block);
    else
      ahead = {};

    for (Range rows{0, block.rows.begin}; rows.end < block.rows.end;) {
      int64_t left = block.rows.end - rows.end;
      int64_t most =
          kGroupRows - (isTwoShortStrips(left - kGroupRows + kDhStripRows) ? kDhStripRows : 0);
      rows = {rows.end, rows.end + std::min(left, most)};
      findRows(operands.lhs, rows, levels);
      lookAheadToRows(operands.lhs, {rows.end, std::min(rows.end + kGroupRows, product.m)}, levels,
                      block.columns.size());
      if (!product.epilogue) {
        int64_t offset = (firstRow + rows.begin) * product.n + block.columns.begin;
        multiplyGroup(rows.size(), block.columns.size(),
                      static_cast<char *>(product.product) + offset * bytes, product.n * bytes);
        continue;
      }
      int64_t kept = isLast && levels.begin == 0 ? 0 : rows.begin - block.rows.begin;
      char *sums = scratch + blocking.sumsOffset + kept * blocking.sumsPitch;
      multiplyGroup(rows.size(), block.columns.size(), sums, blocking.sumsPitch);
      DhFinishedBlock finished{sums, blocking.sumsPitch / bytes, block.columns.begin,
                               block.columns.size()};
      if (isLast)
        product.epilogue(blocking.epilogueArguments, firstRow + rows.begin, firstRow + rows.end,
                         &finished);
    }
  } while (levels.end < product.k);
}

namespace {

struct Job {
  const DhProduct &product;
  Blocking blocking;

  Block blockOf(int64_t task) const {
    int64_t inMatrix = task % (blocking.parts * blocking.panels);
    int64_t part = blocking.keepsRows ? inMatrix / blocking.panels : inMatrix % blocking.parts;
    int64_t panel = blocking.keepsRows ? inMatrix % blocking.panels : inMatrix / blocking.parts;
    return {task / (blocking.parts * blocking.panels),
            Range::piece(part, blocking.parts, product.m, kDhStripRows), blocking.columnsOf(panel)};
  }

  static void run(const void *arguments, int64_t begin, int64_t end, void *scratch) {
    const Job &job = *static_cast<const Job *>(arguments);
    Multiplier multiplier(job.product, job.blocking, static_cast<char *>(scratch));
    Block block = job.blockOf(begin);
    for (int64_t task = begin; task < end; ++task) {
      bool hasNext = task + 1 < job.blocking.tasks();
      Block next = hasNext ? job.blockOf(task + 1) : block;
      multiplier.multiply(block, hasNext ? &next : nullptr);
      block = next;
    }
  }
};

} // namespace

int32_t dhMultiply(DhCall *call, const DhProduct *product) {
  Job job{*product, {*product, dhThreadCount()}};
  return dhParallelFor(call, Job::run, &job, job.blocking.tasks(), job.blocking.work,
                       job.blocking.scratchBytes, /*grain=*/1);
}
