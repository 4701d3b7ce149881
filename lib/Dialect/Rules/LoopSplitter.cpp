// A loop that holds a checkpoint, or stands in one, runs in stretches of about the square root of
// its trips. It keeps the state before each, and has tapes for only one at a time.

#include "LoopSplitter.h"
#include "Models.h"

#include <cmath>

namespace mlir::dh::rules {
namespace {

/// Stretches at least halve the memory if there are this many trips for each row of tape that a
/// state would fill.
constexpr double kLeastTrips = 16;
/// Each level of a nest that runs in stretches repeats all the levels inside it.
constexpr double kLeastInnerTrips = 256;

bool isCheckpointed(Operation *loop) {
  return loop->getParentOfType<CheckpointOp>() ||
         loop->walk([](CheckpointOp) { return WalkResult::interrupt(); }).wasInterrupted();
}

std::optional<int64_t> findConstant(Value size) {
  while (isa<BlockArgument>(size) && isa<RegionOpInterface>(size.getParentBlock()->getParentOp()))
    size = inputsOf(size.getParentBlock()->getParentOp())[cast<BlockArgument>(size).getArgNumber()];
  return getConstantIntValue(size);
}

class LoopSplitter {
public:
  LoopSplitter(Operation *loop, Value count, Splitter &s)
      : loop(loop), body(bodyOf(loop)), count(count), s(s), residuals(loop, count, s) {
    for (auto [number, value] : llvm::enumerate(residuals.getTaped()))
      tapeNumbers[value] = number;
  }

  std::pair<Values, Values> run() {
    Values primals = s.pick(initialValuesOf(loop), loop->getResults(), false);
    Values tangents = s.pick(initialValuesOf(loop), loop->getResults(), true);
    if ((length = chooseStretch()))
      return runInStretches(primals, tangents);
    Values tapes = buildTapes(residuals.getTaped(), count);
    primals = runPrimals(allTrips(), primals, tapes, Record::Residuals, /*hasEffects=*/true);
    return {primals, runTangents(allTrips(), tangents, tapes)};
  }

private:
  struct Trips {
    Value first, count;
  };
  /// What a run of the values records: the state before each stretch, or each trip's residuals.
  enum class Record : uint8_t { States, Residuals };

  Trips allTrips() { return {s.indexOf(s.getIndexAttr(0)), count}; }

  /// The length of a stretch, or null if there are to be none.
  Value chooseStretch() {
    if (residuals.getTaped().empty() || !isCheckpointed(loop))
      return {};
    DenseSet<Value> needed = findNeededArguments(loop, residuals.getTaped());
    double stateBits = 0, rowBits = 0;
    for (Value argument : carriedBy(loop)) {
      if (needed.contains(argument)) {
        state.push_back(argument);
        stateBits += residuals.estimateBits(argument);
      }
    }
    for (Value value : residuals.getTaped())
      rowBits += residuals.estimateBits(value);
    double ratio = std::max(stateBits, 1.0) / std::max(rowBits, 1.0);

    bool isInner = loop->getParentOfType<ForOp>() || loop->getParentOfType<WhileOp>();
    if (std::optional<int64_t> known = findConstant(count)) {
      auto trips = static_cast<double>(*known);
      if (trips <= kLeastTrips * std::max(ratio, 1.0) || (isInner && trips < kLeastInnerTrips))
        return {};
      return s.indexOf(s.getIndexAttr(std::llround(std::ceil(std::sqrt(trips * ratio)))));
    }
    // Such a loop most likely visits the elements of its state.
    if (isInner && ratio > kLeastTrips)
      return {};
    Value trips = s.convert(s.tensorOf(countTrips()), s.getF64Type());
    Value root = s.create<SqrtOp>(s.create<MulOp>(trips, s.fillLike(trips, ratio)));
    return buildCapacity(s, s.create<ToSizeOp>(s.getIndexType(), s.convert(root, s.getI64Type())));
  }

  std::pair<Values, Values> runInStretches(ValueRange primals, ValueRange tangents) {
    Value padded = compute<arith::AddIOp>(countTrips(), length);
    Value stretches =
        compute<arith::DivUIOp>(compute<arith::SubIOp>(padded, s.getIndexAttr(1)), length);
    Values states = buildTapes(state, stretches);
    Values finals = runPrimals(allTrips(), primals, states, Record::States, /*hasEffects=*/true);

    Values linear = s.buildFor(stretches, tangents, [&](Value stretch, ValueRange carried) {
      IRMapping restored = mapTrip(loop, primals, s, false);
      for (auto [argument, tape] : llvm::zip_equal(state, states))
        restored.map(argument, readRow(argument, tape, stretch, restored));
      Value first = compute<arith::MulIOp>(stretch, length);
      Trips trips{first, compute<arith::MinSIOp>(length, compute<arith::SubIOp>(count, first))};
      Values tapes = buildTapes(residuals.getTaped(), length);
      runPrimals(trips, lookUp(s.pick(carriedBy(loop), loop->getResults(), false), restored), tapes,
                 Record::Residuals, /*hasEffects=*/false);
      return runTangents(trips, carried, tapes);
    });
    return {finals, linear};
  }

  Values runPrimals(Trips trips, ValueRange primals, Values &tapes, Record record,
                    bool hasEffects) {
    Values initial(primals);
    initial.append(tapes);
    Values finals = s.buildFor(trips.count, initial, [&](Value trip, ValueRange carried) {
      IRMapping copies = enter(trips, trip, carried.take_front(primals.size()), false);
      Values filled(carried.drop_front(primals.size()));
      // Values are recorded at once, so that later ops may overwrite them in place.
      auto writeTaped = [&](ValueRange values) {
        for (Value value : values)
          if (auto found = tapeNumbers.find(value);
              found != tapeNumbers.end() && record == Record::Residuals)
            filled[found->second] = writeRow(value, filled[found->second], trip, copies);
      };
      if (record == Record::States)
        filled = keepState(filled, trip, copies);
      writeTaped(body.getArguments());
      for (Operation &op : body.without_terminator()) {
        if (s.isLinear(&op) || isa<TripOp>(op))
          continue;
        Operation *copy = s.clone(op, copies);
        if (!hasEffects)
          eraseEffects(copy);
        writeTaped(op.getResults());
      }
      Values next = lookUp(s.pickYielded(body, false), copies);
      next.append(filled);
      return next;
    });
    tapes.assign(finals.begin() + primals.size(), finals.end());
    finals.truncate(primals.size());
    return finals;
  }

  Values keepState(Values tapes, Value trip, const IRMapping &copies) {
    Value offset = s.tensorOf(compute<arith::RemUIOp>(trip, length));
    auto write = [&] {
      Value stretch = compute<arith::DivUIOp>(trip, length);
      Values filled;
      for (auto [argument, tape] : llvm::zip_equal(state, tapes))
        filled.push_back(writeRow(argument, tape, stretch, copies));
      return filled;
    };
    return s.buildIf(s.compare(Comparison::eq, offset, s.integer(0)), write, [&] { return tapes; });
  }

  Values runTangents(Trips trips, ValueRange tangents, ValueRange tapes) {
    return s.buildFor(trips.count, tangents, [&](Value trip, ValueRange carried) {
      IRMapping copies = enter(trips, trip, carried, true);
      for (auto [value, outside] : residuals.getHoisted().getValueMap())
        copies.map(value, outside);
      auto readTaped = [&](ValueRange values) {
        for (Value value : values)
          if (auto found = tapeNumbers.find(value); found != tapeNumbers.end())
            copies.map(value, readRow(value, tapes[found->second], trip, copies));
      };
      readTaped(body.getArguments());
      for (Operation &op : body.without_terminator()) {
        if (!s.isLinear(&op) && !residuals.isRecomputed(&op))
          readTaped(op.getResults());
        else if (!isa<TripOp>(op))
          s.cloneWithoutEffects(op, copies);
      }
      return lookUp(s.pickYielded(body, true), copies);
    });
  }

  IRMapping enter(Trips trips, Value trip, ValueRange carried, bool areLinear) {
    IRMapping copies = mapTrip(loop, carried, s, areLinear);
    for (TripOp each : body.getOps<TripOp>())
      copies.map(each, compute<arith::AddIOp>(trips.first, trip));
    return copies;
  }

  Values buildTapes(ValueRange values, Value rows) {
    Value capacity = buildCapacity(s, rows);
    return mapValues(values, [&](Value value) {
      Sizes sizes = residuals.getSizes(value);
      sizes.insert(sizes.begin(), capacity);
      return s.empty(elementOf(value), sizes);
    });
  }

  Box rowOf(Sizes sizes, Value trip) {
    sizes.insert(sizes.begin(), s.getIndexAttr(1));
    return s.narrow(sizes, 0, trip, sizes.front());
  }

  Value writeRow(Value value, Value tape, Value trip, const IRMapping &copies) {
    Value copy = copies.lookup(value);
    Box row = rowOf(residuals.isPadded(value) ? s.sizesOf(copy) : residuals.getSizes(value), trip);
    return s.updateSlice(tape, s.reshape(copy, row.sizes), row);
  }

  /// A slice gets its own sizes back. An inner loop's tape may keep its padding.
  Value readRow(Value value, Value tape, Value trip, const IRMapping &copies) {
    Sizes sizes = residuals.getSizes(value);
    if (auto slice = value.getDefiningOp<SliceOp>(); slice && residuals.isPadded(value))
      sizes = getMixedValues(slice.getStaticSizes(), lookUp(slice.getSizes(), copies), s);
    return s.castTo(s.reshape(s.slice(tape, rowOf(sizes, trip)), sizes), value.getType());
  }

  template <typename Op>
  Value compute(OpFoldResult lhs, OpFoldResult rhs) {
    return s.indexOf(s.compute<Op>(lhs, rhs));
  }
  Value countTrips() { return compute<arith::MaxSIOp>(count, s.getIndexAttr(0)); }

  Operation *loop;
  Block &body;
  Value count;
  Splitter &s;
  Residuals residuals;
  DenseMap<Value, size_t> tapeNumbers;
  /// The trips in a stretch, if there are stretches.
  Value length;
  /// The carried values from which the tapes of a stretch can be filled.
  Values state;
};

} // namespace

IRMapping mapTrip(Operation *loop, ValueRange carried, Splitter &splitter, bool areLinear) {
  IRMapping copies;
  copies.map(bodyOf(loop).getArguments(), inputsOf(loop));
  copies.map(splitter.pick(carriedBy(loop), loop->getResults(), areLinear), carried);
  return copies;
}

std::pair<Values, Values> splitTrips(Operation *loop, Value count, Splitter &splitter) {
  return LoopSplitter(loop, count, splitter).run();
}

} // namespace mlir::dh::rules
