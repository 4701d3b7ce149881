#include "LoopNest.h"
#include "../Common/Accumulators.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <numeric>

using namespace mlir;
using namespace mlir::dh;
using namespace mlir::dh::cpu;

namespace {

/// A reduction down columns of at most this many rows keeps its results in registers.
constexpr int64_t kFewRows = 16;

class LoopNest {
public:
  LoopNest(VectorEmitter &emitter, const Bindings &bindings, const LoopPlan &plan,
           ArrayRef<Interval> ranges)
      : emitter(emitter), plan(plan), ranges(ranges), body(emitter, bindings, plan) {
    for (unsigned axis = 0; axis < ranges.size(); ++axis)
      if (axis != plan.axis && axis != plan.crossAxis && axis != plan.foldedAxis)
        (axis < this->plan.firstReduced() ? keptAxes : reducedAxes).push_back(axis);
  }

  /// The streams of a loop that reduces nothing are `spacing` apart.
  void build(Int spacing = 0) {
    if (plan.streams > 1 && !body.reductions.empty())
      return reduceInStreams();
    for (int64_t stream = 0; stream < plan.streams; ++stream)
      body.streamOffsets[stream] = spacing * stream;
    forEach(keptAxes, [&] {
      if (plan.crossAxis)
        buildTiledMap();
      else if (body.reductions.empty())
        buildMap();
      else if (body.reductions.front().isRunning())
        buildRunning();
      else if (*plan.axis >= plan.firstReduced())
        reduceAlongVectors();
      else
        reduceAcrossVectors();
    });
  }

private:
  /// LLVM would carry a vector whose length is no power of two as scalars, so it is padded.
  Values loop(Int begin, Int end, Int step, ValueRange initial,
              function_ref<Values(Int, ValueRange)> run) {
    if (llvm::isPowerOf2_64(plan.fold))
      return emitter.loop(begin, end, step, initial, run);
    auto resize = [&](ValueRange state, bool pads) {
      Values resized;
      for (auto [value, like] : llvm::zip_equal(state, initial)) {
        int64_t lanes = cast<VectorType>(like.getType()).getDimSize(0);
        resized.push_back(emitter.resize(value, pads ? llvm::PowerOf2Ceil(lanes) : lanes));
      }
      return resized;
    };
    auto runPadded = [&](Int offset, ValueRange state) {
      return resize(run(offset, resize(state, false)), true);
    };
    return resize(emitter.loop(begin, end, step, resize(initial, true), runPadded), false);
  }

  Values forEach(ArrayRef<unsigned> axes, ValueRange state, function_ref<Values(ValueRange)> run) {
    if (axes.empty())
      return run(state);
    const Interval &range = ranges[axes.front()];
    return loop(0, range.count, 1, state, [&](Int offset, ValueRange state) {
      body.position[axes.front()] = range.begin + offset;
      return forEach(axes.drop_front(), state, run);
    });
  }

  void forEach(ArrayRef<unsigned> axes, function_ref<void()> run) {
    forEach(axes, {}, [&](ValueRange) {
      run();
      return Values();
    });
  }

  using Step = function_ref<Values(const Lanes &, ValueRange)>;

  int64_t wide() const { return plan.lanes * plan.unroll; }

  /// The positions in one step of what the unrolled ones leave. Folded vectors have no mask.
  int64_t tailLanes() const { return plan.foldedAxis ? 1 : plan.lanes; }

  /// The positions that unrolled steps cover.
  Int wideCount(const Interval &range) {
    if (range.atMost < wide())
      return 0;
    return range.multipleOf % wide() == 0 ? range.count : range.count / wide() * wide();
  }

  Values wideSteps(const Interval &range, Int count, ValueRange state, Step step) {
    return loop(0, count, wide(), state, [&](Int offset, ValueRange state) {
      body.position[*plan.axis] = range.begin + offset;
      return step(emitter.allLanes(wide()), state);
    });
  }

  Values tailSteps(const Interval &range, Int done, ValueRange state, Step step) {
    if (range.multipleOf % wide() == 0)
      return state;
    return loop(done, range.count, tailLanes(), state, [&](Int offset, ValueRange state) {
      body.position[*plan.axis] = range.begin + offset;
      Lanes lanes = range.multipleOf % tailLanes() == 0
                        ? emitter.allLanes(tailLanes())
                        : emitter.firstLanes(tailLanes(), range.count - offset);
      lanes.storesInPieces = !plan.hasMaskRegisters;
      return step(lanes, state);
    });
  }

  void forEachVector(function_ref<void(const Lanes &)> run) {
    auto step = [&](const Lanes &lanes, ValueRange) {
      run(lanes);
      return Values();
    };
    const Interval &range = ranges[*plan.axis];
    Int count = wideCount(range);
    wideSteps(range, count, {}, step);
    tailSteps(range, count, {}, step);
  }

  void buildMap() {
    body.buildUniform();
    if (plan.axis)
      forEachVector([&](const Lanes &lanes) { body.buildVarying(lanes, {}); });
  }

  void buildTiledMap() {
    auto forEachPiece = [&](unsigned axis, int64_t length, function_ref<void()> run) {
      Interval whole = ranges[axis];
      emitter.loop(0, whole.count, length, [&](Int offset) {
        ranges[axis] = whole.piece(offset, length);
        run();
      });
      ranges[axis] = whole;
    };
    unsigned cross = *plan.crossAxis;
    forEachPiece(cross, 4 * kTile, [&] {
      forEachPiece(*plan.axis, kTile, [&] {
        emitter.loop(0, ranges[cross].count, plan.streams, [&](Int offset) {
          body.position[cross] = ranges[cross].begin + offset;
          buildMap();
        });
      });
    });
  }

  Values identities(int64_t lanes) {
    Values values;
    for (dhk::StoreOp reduction : body.reductions)
      values.push_back(emitter.splat(startOf(reduction), lanes * plan.fold));
    return values;
  }

  Value combine(size_t reduction, Value lhs, Value rhs) {
    return dh::combine(emitter, body.reductions[reduction], lhs, rhs);
  }

  /// Combines the halves of a vector until `lanes` positions remain.
  Value narrow(size_t reduction, Value vector, int64_t lanes) {
    for (int64_t half = cast<VectorType>(vector.getType()).getDimSize(0) / 2;
         half >= lanes * plan.fold; half /= 2) {
      Value low = emitter.pickLanes(vector, 0, half);
      vector = combine(reduction, low, emitter.pickLanes(vector, half, half));
    }
    return vector;
  }

  /// One register for each reduction, holding partial results over a range of the vector axis.
  Values reduceRange(const Interval &range) {
    auto step = [&](const Lanes &lanes, ValueRange state) {
      return body.buildVarying(lanes, state);
    };
    Int count = wideCount(range);
    Values partials = wideSteps(range, count, identities(wide()), step);
    for (auto [reduction, partial] : llvm::enumerate(partials))
      partial = narrow(reduction, partial, tailLanes());
    return tailSteps(range, count, partials, step);
  }

  Values reduceInPieces(int64_t pieceLength) {
    const Interval &range = ranges[*plan.axis];
    Values state = identities(tailLanes());
    state.append(Values(state));
    state = forEach(reducedAxes, state, [&](ValueRange state) {
      body.buildUniform();
      if (range.atMost <= pieceLength)
        return addPartials(emitter, body.reductions, state, reduceRange(range));
      return loop(0, range.count, pieceLength, state, [&](Int offset, ValueRange state) {
        return addPartials(emitter, body.reductions, state,
                           reduceRange(range.piece(offset, pieceLength)));
      });
    });
    return totalsOf(emitter, body.reductions, state);
  }

  void reduceAlongVectors() {
    const Interval &range = ranges[*plan.axis];
    bool hasFloatSum = llvm::any_of(body.reductions, isFloatSum);
    Values totals;
    if (reducedAxes.empty() && (!hasFloatSum || range.atMost <= 2 * kPlainSum * wide())) {
      body.buildUniform();
      totals = reduceRange(range);
    } else {
      // Compensation would cost too much beside a single register's few terms.
      bool isBusy = plan.streams > 1 && plan.unroll == 1;
      totals = reduceInPieces((isBusy ? 2 : 1) * kPlainSum * wide());
    }

    leaveReducedAxes();
    for (auto [reduction, total] : llvm::enumerate(totals)) {
      Value result = narrow(reduction, total, 1);
      auto [pointer, stride, foldStride] = body.targetOf(reduction);
      if (plan.foldedAxis)
        emitter.store(pointer, result, foldStride, emitter.allLanes(plan.fold));
      else
        emitter.store(pointer, emitter.create<vector::ExtractOp>(result, 0));
    }
  }

  /// A stream that runs out of rows does the last one again, to the same effect.
  void reduceInStreams() {
    Interval rows = ranges[keptAxes.back()];
    Int length = ceilDiv(rows.count, plan.streams);
    forEach(ArrayRef(keptAxes).drop_back(), [&] {
      emitter.loop(0, length, 1, [&](Int offset) {
        for (int64_t stream = 0; stream < plan.streams; ++stream)
          body.streamOffsets[stream] = rows.begin + min(offset + length * stream, rows.count - 1);
        reduceAlongVectors();
      });
    });
  }

  /// The results are the accumulators. They take a few rows at a time, so that memory is read in
  /// long runs.
  void reduceAcrossVectors() {
    unsigned last = reducedAxes.back();
    const Interval &rows = ranges[last];
    auto reduceRows = [&](const Interval &some, const Lanes &lanes, ValueRange state) {
      return emitter.loop(0, some.count, 1, state, [&](Int offset, ValueRange state) {
        body.position[last] = some.begin + offset;
        body.buildUniform();
        return body.buildVarying(lanes, state);
      });
    };
    auto storeResults = [&](ValueRange partials, const Lanes &lanes, bool addToStored) {
      SmallVector<Int> inside = body.position;
      leaveReducedAxes();
      for (auto [reduction, partial] : llvm::enumerate(partials)) {
        dhk::StoreOp store = body.reductions[reduction];
        auto [pointer, stride, foldStride] = body.targetOf(reduction);
        Value result = partial;
        if (addToStored)
          result = combine(reduction, result,
                           emitter.load(pointer, store.getValue().getType(), stride, lanes));
        emitter.store(pointer, result, stride, lanes);
      }
      body.position = inside;
    };

    if (reducedAxes.size() == 1 && rows.atMost <= kFewRows)
      return forEachVector([&](const Lanes &lanes) {
        storeResults(reduceRows(rows, lanes, identities(lanes.count)), lanes, false);
      });

    Int spacing = ceilDiv(rows.count, plan.rowsApart * plan.rowsTogether) * plan.rowsTogether;
    auto reduceFrom = [&](Int first, const Lanes &lanes) {
      auto reducePiece = [&](Int offset, ValueRange state) {
        return reduceRows(rows.piece(offset, plan.rowsTogether), lanes, state);
      };
      Values state = identities(lanes.count);
      return plan.rowsApart == 1 ? reducePiece(first, state)
                                 : emitter.loop(first, rows.count, spacing, state, reducePiece);
    };
    forEachVector([&](const Lanes &lanes) { storeResults(identities(lanes.count), lanes, false); });
    forEach(ArrayRef(reducedAxes).drop_back(), [&] {
      emitter.loop(0, spacing, plan.rowsTogether, [&](Int first) {
        forEachVector(
            [&](const Lanes &lanes) { storeResults(reduceFrom(first, lanes), lanes, true); });
      });
    });
  }

  void buildRunning() {
    dhk::StoreOp store = body.reductions.front();
    TypedAttr start = startOf(store);
    if (!plan.axis) {
      forEach(reducedAxes, emitter.create<arith::ConstantOp>(start)->getResults(),
              [&](ValueRange state) {
                body.buildUniform();
                Value next = combine(0, state.front(), body.scalarOf(store.getValue()));
                emitter.store(body.targetOf(0).element, next);
                return Values{next};
              });
      return;
    }
    forEachVector([&](const Lanes &lanes) {
      forEach(reducedAxes, emitter.splat(start, lanes.count), [&](ValueRange state) {
        body.buildUniform();
        Values next = body.buildVarying(lanes, state);
        auto [pointer, stride, foldStride] = body.targetOf(0);
        emitter.store(pointer, next.front(), stride, lanes);
        return next;
      });
    });
  }

  void leaveReducedAxes() {
    std::fill(body.position.begin() + plan.firstReduced(), body.position.end(), Int(0));
  }

  VectorEmitter &emitter;
  LoopPlan plan;
  SmallVector<Interval> ranges;
  LoopBody body;
  /// The axes other than the vector, cross and folded axes.
  SmallVector<unsigned> keptAxes, reducedAxes;
};

/// The most positions at the start of a range that are a multiple of `step`.
Interval wholeStepsOf(const Interval &range, int64_t step) {
  if (range.multipleOf % step == 0)
    return range;
  return {range.begin, range.count / step * step, step, range.atMost};
}

/// What is left of a range after its first positions, of which there are a multiple of `step`.
Interval restOf(const Interval &range, Int done, int64_t step) {
  return {range.begin + done, range.count - done, std::gcd(range.multipleOf, step), range.atMost};
}

/// Takes the whole squares of a transposing loop in vectors, and its edges element by element.
void buildTransposingMap(VectorEmitter &emitter, const Bindings &bindings, const LoopPlan &plan,
                         ArrayRef<Interval> ranges) {
  SmallVector<Interval> inner(ranges);
  for (auto [axis, step] : {std::pair(*plan.crossAxis, plan.streams), {*plan.axis, plan.lanes}}) {
    if (ranges[axis].multipleOf % step == 0)
      continue;
    SmallVector<Interval> edge = inner;
    inner[axis] = wholeStepsOf(ranges[axis], step);
    edge[axis] = restOf(ranges[axis], inner[axis].count, step);
    LoopNest(emitter, bindings, {plan.loop, std::nullopt}, edge).build();
  }
  LoopNest(emitter, bindings, plan, inner).build(/*spacing=*/1);
}

/// Cuts a range into equal streams, and takes what is left over by itself.
void buildMapInStreams(VectorEmitter &emitter, const Bindings &bindings, const LoopPlan &plan,
                       ArrayRef<Interval> ranges) {
  const Interval &range = ranges[plan.streamAxis];
  int64_t step = plan.axis == plan.streamAxis ? plan.lanes * plan.unroll : 1;
  Int steps = range.count / (step * plan.streams);
  // An odd number of vectors keeps the streams out of each other's sets in the cache.
  if (step != 1)
    steps = max(ceilDiv(steps, 2) * 2 - 1, 0);
  SmallVector<Interval> part(ranges);
  part[plan.streamAxis] = {range.begin, steps * step, step, range.atMost};
  LoopNest(emitter, bindings, plan, part).build(/*spacing=*/steps * step);

  LoopPlan single = plan;
  single.streams = single.unroll = 1;
  part[plan.streamAxis] = restOf(range, steps * (step * plan.streams), step);
  LoopNest(emitter, bindings, single, part).build();
}

} // namespace

Interval Interval::whole(Int size) {
  std::optional<int64_t> known = size.getStatic();
  return known ? Interval{0, size, *known, *known} : Interval{0, size};
}

Interval Interval::piece(Int offset, int64_t length) const {
  return {begin + offset, multipleOf % length == 0 ? length : min(count - offset, length),
          std::gcd(multipleOf, length), std::min(atMost, length)};
}

void dh::cpu::buildLoopNest(VectorEmitter &emitter, const Bindings &bindings, const LoopPlan &plan,
                            ArrayRef<Interval> ranges) {
  emitter.setLoc(plan.loop->getLoc());
  if (plan.transposes())
    buildTransposingMap(emitter, bindings, plan, ranges);
  else if (dhk::LoopOp loop = plan.loop; plan.streams > 1 && loop.getReduced() == 0)
    buildMapInStreams(emitter, bindings, plan, ranges);
  else
    LoopNest(emitter, bindings, plan, ranges).build();
}
