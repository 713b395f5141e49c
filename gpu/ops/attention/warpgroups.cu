// The loop of the GPU orders (core/src/ops/attention/query.hpp) on Hopper's tensor cores, in 16
// bits. A thread has two rows of its tile, and of each 8 columns the two of one lane of the sums.

#include "gpu/ops/attention/operands.cuh"

namespace lastbit::detail::gpu {
namespace {

using attend::kSumLanes;
using attend::Recipe;
using attend::Span;

// clang-format off
#define LASTBIT_SCORE_STEP(types) \
  asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32." types " {" LASTBIT_FIRST_64 "}, %64, %65, 1, 1, 1, 0, 0;" \
    : LASTBIT_BLOCKS(0), LASTBIT_BLOCKS(4), LASTBIT_BLOCKS(8), LASTBIT_BLOCKS(12) : "l"(descriptor(queries)), "l"(descriptor(keys)))
#define LASTBIT_VALUE_STEP(types) \
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32." types " {" LASTBIT_FIRST_32 "}, {%32, %33, %34, %35}, %36, 1, 1, 1, 1;" \
    : LASTBIT_BLOCKS(0), LASTBIT_BLOCKS(4) \
    : "r"(weights.words[0]), "r"(weights.words[1]), "r"(weights.words[2]), "r"(weights.words[3]), "l"(descriptor(values)))
// clang-format on

constexpr int kScoreStepKeys = 128;

template <DType kType>
LASTBIT_DEVICE void start_score_step(uint32_t queries, uint32_t keys, Pack<4>* sums) {
  if constexpr (kType == DType::bf16) LASTBIT_SCORE_STEP("bf16.bf16");
  if constexpr (kType == DType::f16) LASTBIT_SCORE_STEP("f16.f16");
}

/// For 16 keys and a strip of channels.
template <DType kType>
LASTBIT_DEVICE void start_value_step(const Bits<4>& weights, uint32_t values, Pack<4>* sums) {
  if constexpr (kType == DType::bf16) LASTBIT_VALUE_STEP("bf16.bf16");
  if constexpr (kType == DType::f16) LASTBIT_VALUE_STEP("f16.f16");
}

/// Keeps the compiler from moving a use of the sums past this point.
template <int kCount>
LASTBIT_DEVICE void pin(Pack<4> (&sums)[kCount]) {
#pragma unroll
  for (int j = 0; j < kCount; ++j) asm volatile("" : LASTBIT_BLOCK(j) : : "memory");
}

template <int kCount>
LASTBIT_DEVICE void await_steps(Pack<4> (&sums)[kCount]) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  pin(sums);
}

/// Calls body(column, number) for what the thread has of its first or second row.
template <int kCount, class Body>
LASTBIT_DEVICE void for_each_in_row(Pack<4> (&sums)[kCount], int row, const Body& body) {
#pragma unroll
  for (int i = 0; i < 2 * kCount; ++i) {
    body(i / 2 * 8 + lane_index() % kSumLanes * 2 + i % 2, sums[i / 2][2 * row + i % 2]);
  }
}

/// Joins what the four threads of a row have: each with the one at `first`, then with the others.
template <class T, class Join>
LASTBIT_DEVICE T across_row(T own, const Join& join, int first = 1) {
  own = join(own, __shfl_xor_sync(kWholeWarp, own, first));
  return join(own, __shfl_xor_sync(kWholeWarp, own, 3 - first));
}
LASTBIT_DEVICE bool any_in_row(bool own) {
  return (__ballot_sync(kWholeWarp, own) >> (lane_index() & -kSumLanes) & 15) != 0;
}

/// A thread's share of attend::Lanes.
struct Lane {
  float value;

  static LASTBIT_DEVICE Lane all(float x) { return {x}; }
  LASTBIT_DEVICE Lane operator+(Lane other) const { return {value + other.value}; }
  LASTBIT_DEVICE Lane scaled_plus(const Recipe& r, float factor, Lane added) const {
    return {r.fused(factor, value, added.value)};
  }
  LASTBIT_DEVICE float by_pairs(int first = 1) const {
    return across_row(
        value, [](float a, float b) { return a + b; }, first);
  }
  LASTBIT_DEVICE float by_halves() const { return by_pairs(2); }
  LASTBIT_DEVICE float any() const { return value; }
};

/// A smaller block than `kKeys` is filled with hidden keys. `kIsPrefill` promises cuDNN's prefill
/// kernel, packed operands, and results of their dtype.
template <DType kType, int kKeys, int kChannels, bool kIsPrefill>
class Loop {
 public:
  using Source = Operands<kKeys, kChannels>;
  static_assert(kChannels % kFlaggedChannels == 0);

  LASTBIT_DEVICE Loop(const AttentionJob& job, const Recipe& r, const Tiling& t, char* shared)
      : job_(job),
        p_(job.p),
        r_(r),
        t_(t),
        source_(p_, t, static_cast<unsigned>(r.splits), shared) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      rows_[row] = source_.row(static_cast<int>(threadIdx.x / kWarp) * kWarpRows + 8 * row +
                               lane_index() / kSumLanes);
    }
  }

  /// The values arrive during the scores, and the next keys during the values' steps.
  LASTBIT_DEVICE void run() {
    const Span earliest = p_.span_of(source_.row(0).m);
    const Span latest = p_.span_of(source_.row(kTileRows - 1).m);
    const attend::Walk walk = r_.walk(source_.split, p_.keys, {earliest.begin, latest.end});
    const auto count = [&](int64_t first) {
      return static_cast<int>(least(r_.block, latest.end - first));
    };
    if (walk.count > 0) {
      source_.request_queries();
      source_.request_keys(walk.first, count(walk.first));
      close_copy_group();
    }
    int64_t first = walk.first;
#pragma unroll 1
    for (auto left = static_cast<int>(walk.count); left > 0; --left, first += walk.step) {
      Pack<4> x[kKeys / 8] = {};
      await_operands<0>();
      start_scores(x);
      source_.request_values(first, count(first));
      close_copy_group();
      await_steps(x);
      __syncthreads();
      if (left > 1) source_.request_keys(first + walk.step, count(first + walk.step));
      close_copy_group();
      const bool may_hide =
          r_.mask_hides || r_.block < kKeys || first < latest.begin || first + kKeys > earliest.end;
      weigh(x, first, may_hide);
      add_values(x);
    }
#pragma unroll
    for (int row = 0; row < 2; ++row) store(row);
  }

 private:
  using Scores = Pack<4>[kKeys / 8];

  /// Which of four accumulators the warp has, if they share their queries.
  LASTBIT_DEVICE int accumulator() const {
    return t_.shares_queries ? static_cast<int>(threadIdx.x / kWarp % 4) : 0;
  }

  LASTBIT_DEVICE void start_scores(Scores& x) const {
    const uint32_t queries = source_.address() + Source::queries_at(t_) +
                             threadIdx.x / (4 * kWarp) * kGroupRows * kStripRowBytes;
    const uint32_t keys = source_.address() + Source::kKeysAt;
    pin(x);
    open_step_group();
#pragma unroll 1
    for (int strip = 0; strip < t_.strips; ++strip) {
#pragma unroll
      for (int at = 0; at < kStripRowBytes; at += kStepBytes) {
#pragma unroll 1
        for (int half = 0; half < t_.halves; ++half) {
#pragma unroll
          for (int j = 0; j < kKeys; j += kScoreStepKeys) {
            start_score_step<kType>(
                queries + (half * t_.strips + strip) * Source::kQueryStripBytes + at,
                keys + strip * Source::kKeyStripBytes + j * kStripRowBytes + at, x + j / 8);
          }
        }
      }
    }
    close_step_group();
  }

  /// The keys of a block that a row's position lets it see.
  struct Seen {
    int begin;
    int end;
  };
  LASTBIT_DEVICE Seen seen_by(int row, int64_t first) const {
    const Span span = p_.span_of(rows_[row].m);
    return {static_cast<int>(clamp(span.begin - first, 0, r_.block)),
            static_cast<int>(clamp(span.end - first, 0, r_.block))};
  }

  /// Calls body(score, its entry of the mask), as far as the row sees.
  template <DType kMask, class Body>
  LASTBIT_DEVICE void with_mask(Scores& x, int row, int64_t first, const Body& body) const {
    const Raw<kMask>* entries =
        &raw_at<kMask>(p_.mask, offset_of(p_.mask, source_.b, rows_[row].h, rows_[row].m, first));
    const int end = seen_by(row, first).end;
    for_each_in_row(x, row, [&](int j, float& score) {
      body(j, score, j < end ? __ldg(entries + j * p_.mask.strides[3]) : Raw<kMask>{0});
    });
  }

  LASTBIT_DEVICE void find_scores(Scores& x, int row, int64_t first) const {
    if (!r_.has_bias) {
      for_each_in_row(x, row, [&](int /*j*/, float& product) { product = r_.score(product); });
    } else if (p_.adds_mask()) {
      with_mask<kType>(x, row, first, [&](int /*j*/, float& product, uint16_t bias) {
        product = r_.score(product, from_16_bits(kType, bias));
      });
    } else {
      with_mask<DType::u8>(x, row, first, [&](int /*j*/, float& product, uint8_t flag) {
        product = r_.score(product, flag != 0 ? 0.0F : r_.bias_of_false);
      });
    }
  }

  /// Returns whether the row sees any key of the block.
  LASTBIT_DEVICE bool hide(Scores& x, int row, int64_t first) const {
    const Seen seen = seen_by(row, first);
    bool sees = false;
    const auto show = [&](int j, float& score, uint8_t flag = 1) {
      const bool is_shown = j >= seen.begin && j < seen.end && flag != 0;
      score = is_shown ? score : -infinity();
      sees |= is_shown;
    };
    r_.mask_hides ? with_mask<DType::u8>(x, row, first, show) : for_each_in_row(x, row, show);
    return any_in_row(sees);
  }

  /// Makes the products into weights, and rescales the sums. A row that sees nothing keeps its own
  /// as they are, since steps of zeros change none.
  LASTBIT_DEVICE void weigh(Scores& x, int64_t first, bool may_hide) {
    bool sees[2];
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      find_scores(x, row, first);
      sees[row] = !may_hide || hide(x, row, first);
    }
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float top = -infinity();
      for_each_in_row(x, row, [&](int /*j*/, float& score) { top = fmaxf(top, score); });
      attend::Running<Lane>& running = running_[row];
      const float base =
          running.raise(r_, across_row(top, [](float a, float b) { return fmaxf(a, b); }));
      for_each_in_row(x, row, [&](int /*j*/, float& score) { score = r_.weight(score, base); });
      running.add(r_, kKeys, [&](int i) { return Lane{x[i / 2][2 * row + i % 2]}; });
      for_each_in_row(sums_, row, [&](int /*e*/, float& sum) {
        if (sees[row]) sum = r_.times(sum, running.alpha);
      });
    }
  }

  LASTBIT_DEVICE void add_values(const Scores& x) {
    Bits<4> weights[kKeys / 16];
#pragma unroll
    for (int i = 0; i < kKeys / 4; ++i) {
      const bool is_own = !t_.shares_queries || i * 4 / attend::kRun == accumulator();
      uint32_t& word = weights[i / 4].words[i % 4];
      word = is_own ? narrow_pair<kType>(x[i / 2][i % 2 * 2], x[i / 2][i % 2 * 2 + 1]) : 0;
      asm volatile("" : "+r"(word) : : "memory");
    }
    pin(sums_);
    await_operands<1>();
    const auto start = [&](int step, const Bits<4>& own) {
#pragma unroll
      for (int strip = 0; strip < kChannels / kStripChannels; ++strip) {
        start_value_step<kType>(
            own, source_.address() + strip * Source::kKeyStripBytes + step * 2 * kEightRows,
            sums_ + strip * kStripChannels / 8);
      }
    };
    const auto in_group = [&](const auto& steps) {
      open_step_group();
      steps();
      close_step_group();
      await_steps(sums_);
    };
    if (t_.halves == 1) {
      return in_group([&] {
#pragma unroll
        for (int step = 0; step < kKeys / 16; ++step) start(step, weights[step]);
      });
    }
#pragma unroll
    for (int step = 0; step < kKeys / 16; ++step) {
      const uint32_t* words = weights[step].words;
      in_group([&] { start(step, {words[0], words[1], 0, 0}); });
      in_group([&] { start(step, {0, 0, words[2], words[3]}); });
    }
  }

  LASTBIT_DEVICE void store(int row) {
    const attend::Tally tally = running_[row].tally(r_);
    const TileRow& own = rows_[row];
    const int channels = own.exists ? static_cast<int>(p_.channels()) - source_.first_channel : 0;
    const bool is_first = lane_index() % kSumLanes == 0;
    const bool leads = own.exists && is_first && source_.first_channel == 0 && accumulator() == 0;
    if (!kIsPrefill && job_.has_parts()) {
      const int64_t query = (source_.b * p_.q.shape[1] + own.h) * p_.queries() + own.m;
      float* const slot = job_.slots_of(query) + source_.first_channel +
                          (r_.first_slot(source_.split) + accumulator()) * p_.channels();
      for_each_in_row(sums_, row, [&](int e, float& sum) {
        if (e < channels) slot[e] = sum;
      });
      if (leads) job_.tallies_of(query)[source_.split] = tally;
      return;
    }

    const float reciprocal = attend::reciprocal_of(r_, tally);
    bool has_nan = false;
    for_each_in_row(sums_, row, [&](int e, float& sum) {
      sum = tally.sum == 0 ? 0.0F : r_.times(sum, reciprocal);
      has_nan |= e < channels && is_nan(sum);
    });
    if (any_in_row(has_nan) && is_first) sums_[0][2 * row] = not_a_number();
    const int64_t corner = offset_of(p_.y, source_.b, own.h, own.m, source_.first_channel);
    float previous = 0;
    for_each_in_row(sums_, row, [&](int e, float& y) {
      if (e >= channels) return;
      if constexpr (!kIsPrefill) {
        detail::store(p_.y, corner + e * p_.y.step(), y);
      } else if (e % 2 == 1) {
        deposit<2>(kType, p_.y.data, corner + e - 1, {narrow_pair<kType>(previous, y)});
      }
      previous = y;
    });
    if (leads && p_.logsumexp.present()) {
      put(attend::logsumexp_of(r_, tally), p_.logsumexp, source_.b, own.h, own.m);
    }
  }

  const AttentionJob& job_;
  const attend::Problem& p_;
  const Recipe& r_;
  const Tiling& t_;
  Source source_;
  TileRow rows_[2];
  attend::Running<Lane> running_[2];
  Pack<4> sums_[kChannels / 8] = {};
};

template <DType kType, int kKeys, int kChannels, bool kIsPrefill>
__global__ void __launch_bounds__(kTileThreads, 1)
    attention_kernel(LASTBIT_IN_PLACE AttentionJob job, Tiling t) {
  extern __shared__ __align__(kEightRows) char aligned_shared[];
  Recipe r = job.r;
  // What is known here leaves no branch behind.
  if constexpr (kIsPrefill) {
    static_cast<attend::Choice&>(r) = {AttentionOrder::cudnn_prefill, kKeys};
    t.shares_queries = false;
    t.is_packable = true;
  }
  if constexpr (kIsPrefill || kKeys > kScoreStepKeys) t.halves = 1;
  Loop<kType, kKeys, kChannels, kIsPrefill>(job, r, t, aligned_shared).run();
}

template <int kKeys, int kChannels, bool kIsPrefill>
void launch(Queue& queue, const AttentionJob& job) {
  const Tiling t(job, kChannels);
  queue.launch(job.r.dtype == DType::bf16
                   ? attention_kernel<DType::bf16, kKeys, kChannels, kIsPrefill>
                   : attention_kernel<DType::f16, kKeys, kChannels, kIsPrefill>,
               {int64_t{t.heads} * t.tiles * t.slices * job.r.splits, kTileThreads,
                Operands<kKeys, kChannels>::shared_bytes(t)},
               job, t);
}

}  // namespace

bool launch_on_warpgroups(Queue& queue, const AttentionJob& job) {
  const attend::Problem& p = job.p;
  if (!k16BitFloats.has(job.r.dtype) || job.r.restarts() ||
      queue.attribute(cudaDevAttrComputeCapabilityMajor) != 9) {
    return false;
  }
  if (job.r.is(AttentionOrder::cudnn_prefill) && are_whole_packs(8, p.q, p.k, p.v) &&
      p.y.dtype == job.r.dtype && are_whole_packs(2, p.y)) {
    p.channels() <= 64 ? launch<128, 64, true>(queue, job) : launch<128, 128, true>(queue, job);
  } else {
    job.r.block <= 128 ? launch<128, 128, false>(queue, job) : launch<256, 64, false>(queue, job);
  }
  return true;
}

}  // namespace lastbit::detail::gpu
