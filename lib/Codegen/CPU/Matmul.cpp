// The generated parts of a matrix product: its register tiles, and the copies that pack operands.
// `lib/Runtime/Products` calls them, with sizes and strides that are known only at run time.

#include "Matmul.h"

#include "downhaul/Runtime/Products.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::dh;
using namespace mlir::dh::cpu;
using arith::CmpIPredicate;

namespace {

struct Tiling {
  Tiling(Type element, const Machine &machine)
      : lanes(machine.vectorBytes / dhk::bytesOf(element)), vectors(machine.vectorRegisters / 8),
        columns(lanes * vectors), line(kDhLineBytes / dhk::bytesOf(element)) {}

  /// A tile is `vectors` wide, which are `columns` elements. A packed line is `line` wide.
  int64_t lanes, vectors, columns, line;
};

/// Builds a `DhKernel` whose arguments are a struct of words.
class Builder {
protected:
  Builder(Type element, const Machine &machine, LLVM::LLVMFuncOp function)
      : emitter(function), element(element), tiling(element, machine) {}

  Int word(size_t offset) { return emitter.integerAt(emitter.argument(0), offset / 8); }
  Value pointer(size_t offset, int64_t index = 0) {
    return emitter.pointerAt(emitter.argument(0), offset / 8 + index);
  }
  Value at(Value base, Int offset) { return emitter.advance(base, element, offset); }
  Value load(Value from, int64_t lanes) {
    return emitter.load(from, element, 1, emitter.allLanes(lanes));
  }
  void store(Value to, Value vector) {
    emitter.store(to, vector, 1,
                  emitter.allLanes(cast<VectorType>(vector.getType()).getDimSize(0)));
  }

  VectorEmitter emitter;
  Type element;
  Tiling tiling;
};

class StripBuilder : Builder {
public:
  StripBuilder(Type element, const Machine &machine, LLVM::LLVMFuncOp function)
      : Builder(element, machine, function) {}

  void build() {
    Int columns(emitter, emitter.argument(2));
    Value isShort =
        emitter.compare(CmpIPredicate::sle, {emitter, emitter.argument(1)}, kDhShortStripRows);
    // The last tile may be half as wide.
    Int wide = (columns + tiling.columns / 2 - 1) / tiling.columns * tiling.columns;
    auto buildWide = [&](int64_t rows) {
      emitter.loop(0, wide, tiling.columns,
                   [&](Int column) { buildTile(rows, tiling.vectors, column); });
    };
    emitter.when(isShort, [&] { buildWide(kDhShortStripRows); }, [&] { buildWide(kDhStripRows); });
    emitter.when(emitter.compare(CmpIPredicate::slt, wide, columns),
                 [&] { buildTile(kDhStripRows, tiling.vectors / 2, wide); });
    emitter.create<LLVM::ReturnOp>(ValueRange());
  }

private:
  Value productAt(int64_t row, Int column) {
    return at(pointer(offsetof(DhStrip, product), row), column);
  }

  /// The sums of a tile, in registers, row by row.
  Values multiply(int64_t rows, int64_t vectors, Int column) {
    Int lineStride = word(offsetof(DhStrip, lineStride));
    Int levelStride = word(offsetof(DhStrip, levelStride));
    Int inLine = tiling.columns < tiling.line ? column % tiling.line : 0;
    Value tile = at(pointer(offsetof(DhStrip, lines)), column / tiling.line * lineStride + inLine);
    Values lhs;
    for (int64_t row = 0; row < rows; ++row)
      lhs.push_back(pointer(offsetof(DhStrip, lhs), row));

    auto step = [&](Int level, int64_t further, ValueRange sums) {
      Values right;
      for (int64_t first = 0; first < vectors * tiling.lanes; first += tiling.lanes) {
        Value line = at(at(tile, lineStride * (first / tiling.line) + level * levelStride),
                        levelStride * further);
        // In an operand that is not packed, this is for a tile further along.
        if (first % tiling.line == 0)
          emitter.prefetch(at(line, kDhLinesAhead * tiling.line), kDhLineBytes);
        right.push_back(load(at(line, first % tiling.line), tiling.lanes));
      }
      Values next;
      for (Value row : lhs) {
        Value left =
            emitter.splat(emitter.load(at(at(row, level), further), element), tiling.lanes);
        for (Value vector : right)
          next.push_back(emitter.create<math::FmaOp>(left, vector, sums[next.size()],
                                                     arith::FastMathFlags::contract));
      }
      return next;
    };

    Int depth = word(offsetof(DhStrip, depth));
    // The loop has no integer register to spare. With one more in use, LLVM spills sums.
    Int aheadStep = word(offsetof(DhStrip, aheadStep));
    Values state(rows * vectors, emitter.splat(emitter.getZeroAttr(element), tiling.lanes));
    state.push_back(pointer(offsetof(DhStrip, ahead)));
    Int unrolled = depth / kDhStepsInTrip * kDhStepsInTrip;
    state = emitter.loop(0, unrolled, kDhStepsInTrip, state, [&](Int level, ValueRange before) {
      emitter.create<LLVM::Prefetch>(before.back(), /*rw=*/0, /*hint=*/2, /*cache=*/1);
      Values after = before.drop_back();
      // Unrolling gains about 4% with a tile of one line. With others, it makes LLVM spill sums.
      if (tiling.columns == tiling.line)
        for (int64_t further = 0; further < kDhStepsInTrip; ++further)
          after = step(level, further, after);
      else
        after = emitter.loop(level, level + kDhStepsInTrip, 1, after,
                             [&](Int inner, ValueRange sums) { return step(inner, 0, sums); });
      after.push_back(emitter.advance(before.back(), emitter.getI8Type(), aheadStep));
      return after;
    });
    state.pop_back();
    return emitter.loop(unrolled, depth, 1, state,
                        [&](Int level, ValueRange sums) { return step(level, 0, sums); });
  }

  void buildTile(int64_t rows, int64_t vectors, Int column) {
    for (int64_t row = 0; row < rows; ++row)
      emitter.prefetch(productAt(row, column), vectors * tiling.lanes * dhk::bytesOf(element));
    Values sums = multiply(rows, vectors, column);
    auto storeSums = [&](bool adds) {
      for (int64_t row = 0; row < rows; ++row) {
        Value first = productAt(row, column);
        for (int64_t i = 0; i < vectors; ++i) {
          Value to = at(first, i * tiling.lanes);
          Value sum = sums[row * vectors + i];
          store(to, adds ? emitter.create<arith::AddFOp>(load(to, tiling.lanes), sum) : sum);
        }
      }
    };
    emitter.when(
        emitter.compare(CmpIPredicate::ne, word(offsetof(DhStrip, addsToProduct)), 0),
        [&] { storeSums(true); }, [&] { storeSums(false); });
  }
};

class MoveBuilder : Builder {
public:
  MoveBuilder(Type element, const Machine &machine, LLVM::LLVMFuncOp function)
      : Builder(element, machine, function), from(pointer(offsetof(DhMove, from))),
        to(pointer(offsetof(DhMove, to))), fromStride(word(offsetof(DhMove, fromStride))),
        toStride(word(offsetof(DhMove, toStride))), rows(emitter, emitter.argument(1)),
        columns(emitter, emitter.argument(2)) {}

  void build() {
    emitter.when(
        emitter.compare(CmpIPredicate::ne, word(offsetof(DhMove, transposes)), 0),
        [&] { transpose(); }, [&] { cutIntoLines(); });
    emitter.create<LLVM::ReturnOp>(ValueRange());
  }

private:
  void cutIntoLines() {
    constexpr int64_t rowsAhead = 4;
    emitter.loop(0, rows, 1, [&](Int row) {
      emitter.loop(0, columns / tiling.line, 1, [&](Int line) {
        Value source = at(from, row * fromStride + line * tiling.line);
        // Each row's run is too short for the hardware to pick up.
        emitter.prefetch(at(source, fromStride * rowsAhead), kDhLineBytes);
        store(at(to, line * toStride + row * tiling.line), load(source, tiling.line));
      });
    });
  }

  /// Takes two squares of 16-byte rows side by side. Shuffles within 16 bytes are the cheap ones.
  void transpose() {
    int64_t side = 16 / dhk::bytesOf(element);
    auto zip = [&](Value first, Value second, int64_t start) -> Value {
      SmallVector<int64_t> lanes;
      for (int64_t square : {int64_t{0}, side})
        for (int64_t lane = square + start; lane < square + start + side / 2; ++lane)
          lanes.append({lane, lane + 2 * side});
      return emitter.create<vector::ShuffleOp>(first, second, lanes);
    };
    SmallVector<int64_t> both = llvm::to_vector(llvm::seq(2 * side));
    emitter.loop(0, rows, 2 * side, [&](Int row) {
      emitter.loop(0, columns, side, [&](Int column) {
        auto piece = [&](int64_t i) {
          return load(at(from, (row + i) * fromStride + column), side);
        };
        Values vectors;
        for (int64_t i = 0; i < side; ++i)
          vectors.push_back(emitter.create<vector::ShuffleOp>(piece(i), piece(i + side), both));
        for (int64_t round = 1; round < side; round *= 2) {
          Values zipped;
          for (int64_t i = 0; i < side / 2; ++i)
            for (int64_t start : {int64_t{0}, side / 2})
              zipped.push_back(zip(vectors[i], vectors[i + side / 2], start));
          vectors = zipped;
        }
        for (int64_t i = 0; i < side; ++i)
          store(at(to, (column + i) * toStride + row), vectors[i]);
      });
    });
  }

  Value from, to;
  Int fromStride, toStride, rows, columns;
};

} // namespace

void dh::cpu::buildStripKernel(Type element, const Machine &machine, LLVM::LLVMFuncOp function) {
  StripBuilder(element, machine, function).build();
}

void dh::cpu::buildMoveKernel(Type element, const Machine &machine, LLVM::LLVMFuncOp function) {
  MoveBuilder(element, machine, function).build();
}

Values dh::cpu::wordsOfProduct(Emitter &host, const MatmulCall &matmul, const Machine &machine,
                               const ProductKernels &kernels) {
  auto addressOf = [&](StringRef kernel) -> Value {
    if (kernel.empty())
      return host.valueOf(0);
    return host.create<LLVM::AddressOfOp>(host.pointerType(), kernel);
  };
  Values words{matmul.lhs.pointer,       matmul.rhs.pointer,      matmul.product,
               addressOf(kernels.strip), addressOf(kernels.move), addressOf(kernels.epilogue)};
  auto add = [&](ArrayRef<Int> numbers) {
    for (Int number : numbers)
      words.push_back(host.valueOf(number));
  };
  Tiling tiling(matmul.dtype, machine);
  size_t rank = matmul.sizes.size() - 3;
  add({dhk::bytesOf(matmul.dtype), std::max(tiling.columns, tiling.line)});
  add(ArrayRef(matmul.sizes).drop_front(rank));
  add(ArrayRef(matmul.lhs.strides).drop_front(rank));
  add(ArrayRef(matmul.rhs.strides).drop_front(rank));
  for (size_t count : {static_cast<size_t>(matmul.packed), rank, matmul.rowFolds.size() / 2,
                       matmul.depthFolds.size() / 2})
    add(Int(static_cast<int64_t>(count)));
  for (size_t axis = 0; axis < rank; ++axis)
    add({matmul.sizes[axis], matmul.lhs.strides[axis], matmul.rhs.strides[axis]});
  add(matmul.rowFolds);
  add(matmul.depthFolds);
  return words;
}
