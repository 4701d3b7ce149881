#include "VectorEmitter.h"

#include "downhaul/Codegen/KernelOps.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::dh::cpu {

using arith::CmpIPredicate;

static int64_t lanesOf(Value vector) { return cast<VectorType>(vector.getType()).getDimSize(0); }

Lanes VectorEmitter::firstLanes(int64_t count, Int active) {
  if (active.getStatic() >= count)
    return allLanes(count);
  SmallVector<int32_t> positions = llvm::to_vector(llvm::seq<int32_t>(count));
  Value limit = create<arith::TruncIOp>(getI32Type(), valueOf(min(active, count)));
  Value lanes = create<arith::ConstantOp>(getI32VectorAttr(positions));
  return {count, active, create<arith::CmpIOp>(CmpIPredicate::slt, lanes, splat(limit, count))};
}

Value VectorEmitter::splat(Value scalar, int64_t lanes) {
  if (auto constant = scalar.getDefiningOp<arith::ConstantOp>())
    return splat(constant.getValue(), lanes);
  return create<vector::SplatOp>(scalar, VectorType::get(lanes, scalar.getType()));
}

Value VectorEmitter::splat(TypedAttr scalar, int64_t lanes) {
  return create<arith::ConstantOp>(
      DenseElementsAttr::get(VectorType::get(lanes, scalar.getType()), Attribute(scalar)));
}

Value VectorEmitter::steps(Int step, int64_t lanes) {
  SmallVector<int64_t> multiples;
  for (int64_t lane = 0; lane < lanes; ++lane)
    multiples.push_back(lane * step.getStatic().value_or(1));
  Value known = create<arith::ConstantOp>(getI64VectorAttr(multiples));
  return step.getStatic() ? known : create<arith::MulIOp>(known, splat(valueOf(step), lanes));
}

Value VectorEmitter::pickLanes(Value vector, int64_t first, int64_t count, int64_t step) {
  SmallVector<int64_t> picked;
  for (int64_t lane = 0; lane < count; ++lane)
    picked.push_back(first + lane * step);
  return create<vector::ShuffleOp>(vector, vector, picked);
}

Value VectorEmitter::resize(Value vector, int64_t count) {
  SmallVector<int32_t> picked;
  for (int32_t lane = 0; lane < count; ++lane)
    picked.push_back(lane < lanesOf(vector) ? lane : -1);
  return create<LLVM::ShuffleVectorOp>(vector, vector, picked);
}

Value VectorEmitter::pickFolded(Value vector, int64_t count, int64_t fold,
                                function_ref<int64_t(int64_t, int64_t)> pick) {
  SmallVector<int64_t> picked;
  for (int64_t lane = 0; lane < count * fold; ++lane)
    picked.push_back(pick(lane / fold, lane % fold));
  return create<vector::ShuffleOp>(vector, vector, picked);
}

Value VectorEmitter::concatenate(ValueRange vectors) {
  if (vectors.size() == 1)
    return vectors.front();
  SmallVector<int64_t> all = llvm::to_vector(llvm::seq<int64_t>(2 * lanesOf(vectors.front())));
  Values pairs;
  for (size_t first = 0; first < vectors.size(); first += 2)
    pairs.push_back(create<vector::ShuffleOp>(
        vectors[first], vectors[std::min(first + 1, vectors.size() - 1)], all));
  return concatenate(pairs);
}

Value VectorEmitter::interleave(ValueRange vectors) {
  int64_t count = lanesOf(vectors.front());
  return pickFolded(concatenate(vectors), count, static_cast<int64_t>(vectors.size()),
                    [&](int64_t lane, int64_t vector) { return vector * count + lane; });
}

Value VectorEmitter::loadRun(Value pointer, Type element, Int first, int64_t length) {
  return create<LLVM::LoadOp>(VectorType::get(length, storageType(element)),
                              advance(pointer, element, first), dhk::bytesOf(element));
}

Value VectorEmitter::loadFolded(Value pointer, Type element, Int stride, int64_t count,
                                Int foldStride, int64_t fold) {
  std::optional<int64_t> step = count == 1 ? 0 : stride.getStatic();
  std::optional<int64_t> foldStep = foldStride.getStatic();
  if (foldStep == 1 && (step == fold || count == 1))
    return fromStorage(loadRun(pointer, element, 0, count * fold), element);
  if (step && foldStep && isOneRun(*step, *foldStep, fold)) {
    int64_t reach = (fold - 1) * *foldStep;
    int64_t lowest = std::min<int64_t>(reach, 0);
    Value run = loadRun(pointer, element, lowest, (count - 1) * *step + std::abs(reach) + 1);
    auto pick = [&](int64_t outer, int64_t inner) {
      return outer * *step + inner * *foldStep - lowest;
    };
    return fromStorage(pickFolded(run, count, fold, pick), element);
  }
  Values layers;
  for (int64_t inner = 0; inner < fold; ++inner)
    layers.push_back(foldStep == 0 && inner != 0
                         ? layers.front()
                         : load(advance(pointer, element, foldStride * inner), element, stride,
                                allLanes(count)));
  return interleave(layers);
}

Values VectorEmitter::loadTransposed(Value pointer, Type element, Int stride, int64_t count,
                                     int64_t run) {
  // Side by side in these vectors lie squares of `run` by `run` elements.
  Values vectors;
  for (int64_t first = 0; first < run; ++first) {
    Values runs;
    for (int64_t lane = first; lane < count; lane += run)
      runs.push_back(loadRun(pointer, element, stride * lane, run));
    vectors.push_back(concatenate(runs));
  }
  // Perfect shuffles transpose them all.
  for (int64_t done = 1; done < run; done *= 2) {
    Values shuffled;
    for (int64_t row = 0; row < run; ++row) {
      SmallVector<int64_t> picked;
      for (int64_t lane = 0; lane < count; ++lane)
        picked.push_back(lane % 2 * count + lane / run * run + (row % 2 * run + lane % run) / 2);
      shuffled.push_back(
          create<vector::ShuffleOp>(vectors[row / 2], vectors[(row + run) / 2], picked));
    }
    vectors = shuffled;
  }
  for (Value &vector : vectors)
    vector = fromStorage(vector, element);
  return vectors;
}

Value VectorEmitter::addresses(Value pointer, Type element, Value offsets) {
  Type type = LLVM::getFixedVectorType(pointerType(), lanesOf(offsets));
  return create<LLVM::GEPOp>(type, storageType(element), pointer, ValueRange{offsets});
}

Value VectorEmitter::load(Value pointer, Type element, Int stride, const Lanes &lanes) {
  int64_t count = lanes.count;
  auto type = VectorType::get(count, storageType(element));
  unsigned alignment = dhk::bytesOf(element);
  auto zeros = [&]() -> Value { return create<arith::ConstantOp>(getZeroAttr(type)); };

  if (lanes.mask && !stride.is(1))
    return gather(pointer, element, steps(stride, count), lanes);
  Value stored;
  if (lanes.mask) {
    stored = create<LLVM::MaskedLoadOp>(type, pointer, lanes.mask, zeros(), alignment);
  } else if (stride.is(1)) {
    stored = loadRun(pointer, element, 0, count);
  } else if (auto step = stride.getStatic(); step && std::abs(*step) <= kLongestShuffledStride) {
    int64_t reach = (count - 1) * *step;
    int64_t lowest = std::min<int64_t>(reach, 0);
    stored =
        pickLanes(loadRun(pointer, element, lowest, std::abs(reach) + 1), -lowest, count, *step);
  } else {
    stored = zeros();
    for (int64_t lane = 0; lane < count; ++lane) {
      Value scalar =
          create<LLVM::LoadOp>(type.getElementType(), advance(pointer, element, stride * lane));
      stored = create<vector::InsertOp>(scalar, stored, lane);
    }
  }
  return fromStorage(stored, element);
}

void VectorEmitter::storeInPieces(Value pointer, Value stored, Int active) {
  Type element = getElementTypeOrSelf(stored);
  for (int64_t half = lanesOf(stored) / 2; half > 0; half /= 2) {
    Value low = pickLanes(stored, 0, half);
    Value high = pickLanes(stored, half, half);
    auto storeLow = [&] { create<LLVM::StoreOp>(low, pointer, dhk::bytesOf(element)); };
    Int taken = active / half % 2 * half;
    if (!taken.getStatic()) {
      Value isTaken = compare(CmpIPredicate::ne, taken, 0);
      when(isTaken, storeLow);
      stored = create<arith::SelectOp>(isTaken, high, low);
    } else if (taken.is(0)) {
      stored = low;
    } else {
      storeLow();
      stored = high;
    }
    pointer = advance(pointer, element, taken);
  }
}

void VectorEmitter::store(Value pointer, Value vector, Int stride, const Lanes &lanes) {
  Type element = getElementTypeOrSelf(vector);
  unsigned alignment = dhk::bytesOf(element);
  Value stored = toStorage(vector);
  auto storeWhole = [&] { create<LLVM::StoreOp>(stored, pointer, alignment); };
  auto storeMasked = [&] {
    if (lanes.storesInPieces)
      storeInPieces(pointer, stored, lanes.active);
    else
      create<LLVM::MaskedStoreOp>(stored, pointer, lanes.mask, alignment);
  };

  if (stride.is(1) && !lanes.mask)
    return storeWhole();
  // A masked store is many times slower than a plain one on some processors.
  if (stride.is(1) && !lanes.active.getStatic())
    return when(compare(CmpIPredicate::sge, lanes.active, lanes.count), storeWhole, storeMasked);
  if (stride.is(1))
    return storeMasked();
  if (!lanes.active.getStatic()) {
    create<LLVM::masked_scatter>(stored, addresses(pointer, element, steps(stride, lanes.count)),
                                 lanes.mask, alignment);
    return;
  }
  for (int64_t lane = 0; lane < *lanes.active.getStatic(); ++lane) {
    Value scalar = create<vector::ExtractOp>(stored, lane);
    create<LLVM::StoreOp>(scalar, advance(pointer, element, stride * lane));
  }
}

Value VectorEmitter::gather(Value pointer, Type element, Value offsets, const Lanes &lanes) {
  auto type = VectorType::get(lanes.count, storageType(element));
  Value mask = lanes.mask ? lanes.mask : splat(cast<TypedAttr>(getBoolAttr(true)), lanes.count);
  Value zeros = create<arith::ConstantOp>(getZeroAttr(type));
  return fromStorage(create<LLVM::masked_gather>(type, addresses(pointer, element, offsets), mask,
                                                 zeros, dhk::bytesOf(element)),
                     element);
}

void VectorEmitter::prefetch(Value pointer, int64_t bytes) {
  for (int64_t offset = 0; offset < bytes; offset += dhk::kAlignment)
    create<LLVM::Prefetch>(advance(pointer, getI8Type(), offset), /*rw=*/0, /*hint=*/3,
                           /*cache=*/1);
}

LLVM::LLVMFuncOp createKernelFunction(OpBuilder &builder, Location loc, StringRef name) {
  Type pointer = LLVM::LLVMPointerType::get(builder.getContext());
  Type i64 = builder.getI64Type();
  auto type = LLVM::LLVMFunctionType::get(LLVM::LLVMVoidType::get(builder.getContext()),
                                          {pointer, i64, i64, pointer});
  auto function = builder.create<LLVM::LLVMFuncOp>(loc, name, type);
  function.setVisibility_(LLVM::Visibility::Hidden);
  return function;
}

} // namespace mlir::dh::cpu
