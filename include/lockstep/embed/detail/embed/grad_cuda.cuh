// The embedding's gradient on CUDA. A stable sort groups the tokens by index, and each group is
// then summed in token order. No float is added atomically, so the bits are the CPU's on every run.
#pragma once

#include <cuda_pipeline_primitives.h>

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "lockstep/embed/detail/embed/sort_cuda.cuh"
#include "lockstep/exec/detail/cuda/copy.cuh"

namespace lockstep::detail {

struct embed_grad_launch : embed_params {
  token_keys sorted;
  bool accumulate;
  /// Whether each lane's features are whole, adjacent and 16-byte aligned in that operand.
  bool reads_chunks;
  bool writes_chunks;
};

/// A warp for each row of the table. It zeroes only a row that no token names.
template <class Engine>
__global__
__launch_bounds__(block_threads, blocks_per_sm::clear_table_kernel) void clear_table_kernel(
    const __grid_constant__ embed_grad_launch params) {
  const std::int64_t row = warp_in_grid();
  if (row >= params.table_rows()) return;
  if (once_for_warp([&] { return params.sorted.holds(row, params.indices.rows.tokens); })) return;
  tiled_copy::of_zeros(params.table_row(row), params.width()).run_all();
}

/// One lane's float sums for a row of the table: those of 16 bytes of each token's gradient.
template <class T>
class feature_sums {
 public:
  static constexpr int each = 16 / sizeof(T);

  LOCKSTEP_DEVICE feature_sums(const embed_grad_launch& params, std::int64_t first)
      : params_(params),
        first_(first),
        count_(static_cast<int>(clamp_between<std::int64_t>(params.width() - first, 0, each))) {}

  /// Starts an asynchronous copy of this lane's part of a token's gradient.
  LOCKSTEP_DEVICE void copy_chunk(chunk<4>* to, std::int64_t offset, bool exists) const {
    const T* const from = reinterpret_cast<const T*>(params_.vectors.data + offset) + first_;
    if (exists && count_ > 0) __pipeline_memcpy_async(to, from, sizeof *to);
  }

  /// The same part, at any address and stride.
  [[nodiscard]] LOCKSTEP_DEVICE chunk<4> load_elements(std::int64_t offset, bool exists) const {
    using bits = std::conditional_t<sizeof(T) == 2, std::uint16_t, std::uint32_t>;
    const auto* const from = reinterpret_cast<const bits*>(params_.vectors.data + offset);
    chunk<4> terms = {};
#pragma unroll
    for (int i = 0; i < each; ++i) {
      const std::uint32_t term =
          exists && i < count_ ? from[(first_ + i) * params_.vectors.inner_stride] : 0;
      terms.word[i / word::count] |= term << 16 * (i % word::count);
    }
    return terms;
  }

  LOCKSTEP_DEVICE void add(const chunk<4> terms) {
#pragma unroll
    for (int i = 0; i < each; ++i)
      sum_[i] += word::get(terms.word[i / word::count], i % word::count);
  }

  /// Writes the sums to a row, and starts again from zero.
  LOCKSTEP_DEVICE void flush(std::int64_t index) {
    const element_run row = params_.table_row(index);
    if (!params_.writes_chunks) {
      write_elements(row);
    } else if (count_ > 0) {
      visit_real_word(row.type, [&](auto stored) { write_chunks(row.data, stored); });
    }
#pragma unroll
    for (float& sum : sum_) sum = 0;
  }

 private:
  using word = real_word<T>;

  template <class Stored>
  LOCKSTEP_DEVICE void write_chunks(std::byte* row, Stored /*type*/) const {
    constexpr int words = each / Stored::count;
    constexpr int together = words < 4 ? words : 4;
    auto* const to = reinterpret_cast<chunk<together>*>(row + first_ * (4 / Stored::count));
    chunk<together> parts[words / together] = {};
#pragma unroll
    for (int i = 0; i < words / together; ++i) {
      if (params_.accumulate) parts[i] = to[i];
    }
#pragma unroll
    for (int i = 0; i < words; ++i) {
      std::uint32_t& bits = parts[i / together].word[i % together];
      const auto total = [&](int at) {
        return sum_[i * Stored::count + at] + Stored::get(bits, at);
      };
      bits = Stored::join(total(0), total(Stored::count - 1));
    }
#pragma unroll
    for (int i = 0; i < words / together; ++i) to[i] = parts[i];
  }

  /// The sums move down one place each round. Indexing would put them in local memory.
  LOCKSTEP_DEVICE void write_elements(const element_run& row) {
#pragma unroll 1
    for (int i = 0; i < count_; ++i) {
      std::byte* const to = row.at(first_ + i);
      write_real(to, row.type, params_.accumulate ? sum_[0] + read_real(to, row.type) : sum_[0]);
#pragma unroll
      for (int j = 1; j < each; ++j) sum_[j - 1] = sum_[j];
    }
  }

  const embed_grad_launch& params_;
  std::int64_t first_;
  int count_;
  float sum_[each] = {};
};

/// The indices in (after, last].
struct index_range {
  std::int64_t after;
  std::int64_t last;
};

/// 32 sorted tokens, one for each lane.
struct token_window {
  std::int64_t index = 0;
  std::int64_t offset = 0;  ///< Of the token's gradient, in bytes.
  unsigned members = 0;     ///< The lanes whose tokens this warp sums.
  unsigned lasts = 0;       ///< The members that end a group.

  /// Whether the last group goes on in the next window.
  [[nodiscard]] LOCKSTEP_DEVICE bool runs_on() const { return (members & ~lasts) >> 31 != 0; }

  static LOCKSTEP_DEVICE token_window from(const embed_grad_launch& params, std::int64_t first,
                                           const index_range& own) {
    const row_layout& rows = params.indices.rows;
    const std::int64_t at = first + lane_index();
    const auto index_at = [&](std::int64_t place) {
      return place < rows.tokens ? params.sorted.index_at(place) : params.table_rows();
    };
    const std::int64_t index = index_at(at);
    const std::int64_t beyond = lane_index() == warp_lanes - 1 ? index_at(at + 1) : 0;
    const std::int64_t following = __shfl_down_sync(all_lanes, index, 1);
    const bool ends_group = (lane_index() == warp_lanes - 1 ? beyond : following) != index;
    const bool is_member = index > own.after && index <= own.last;
    const token_place place(rows, is_member ? params.sorted.number_at(at) : 0);
    return {index, params.vectors.at(place.row, place.column) - params.vectors.data,
            __ballot_sync(all_lanes, is_member), __ballot_sync(all_lanes, is_member && ends_group)};
  }
};

/// A block of one warp takes 512 bytes of each gradient, for the groups that start among its 32
/// sorted tokens. A ring in shared memory keeps 32 tokens' loads in flight ahead of the additions,
/// whether the groups are short or one is long. Each lane reads only what it copied.
template <class T>
__global__ __launch_bounds__(warp_lanes, blocks_per_sm::sum_groups_kernel) void sum_groups_kernel(
    const __grid_constant__ embed_grad_launch params, const unsigned slices) {
  constexpr int stage = 8;
  constexpr unsigned whole_stage = (1U << stage) - 1;
  __shared__ chunk<4> ring[warp_lanes][warp_lanes];
  const int lane = lane_index();
  feature_sums<T> sums(
      params, (std::int64_t{blockIdx.x % slices} * warp_lanes + lane) * feature_sums<T>::each);

  const auto add_stage = [&](const token_window& window, int begin) {
    unsigned members = window.members >> begin & whole_stage;
    if (members == whole_stage && (window.lasts >> begin & whole_stage) == 0) {
#pragma unroll
      for (int i = 0; i < stage; ++i) sums.add(ring[begin + i][lane]);
      return;
    }
    for (; members != 0; members &= members - 1) {
      const int at = begin + __ffs(static_cast<int>(members)) - 1;
      sums.add(ring[at][lane]);
      if ((window.lasts >> at & 1) != 0) sums.flush(from_lane(at, window.index));
    }
  };
  const auto load_stage = [&](const token_window& window, int begin) {
    const unsigned members = window.members >> begin & whole_stage;
    if (members == 0) return;
    if (params.reads_chunks) {
#pragma unroll
      for (int i = 0; i < stage; ++i) {
        sums.copy_chunk(&ring[begin + i][lane], from_lane(begin + i, window.offset),
                        (members >> i & 1) != 0);
      }
      return;
    }
#pragma unroll 4
    for (int i = 0; i < stage; ++i) {
      ring[begin + i][lane] =
          sums.load_elements(from_lane(begin + i, window.offset), (members >> i & 1) != 0);
    }
  };

  std::int64_t first = std::int64_t{blockIdx.x / slices} * warp_lanes;
  const std::int64_t end = lesser(first + warp_lanes, params.indices.rows.tokens);
  const index_range own = once_for_warp([&] {
    return index_range{first == 0 ? -1 : params.sorted.index_at(first - 1),
                       lesser(params.sorted.index_at(end - 1), params.table_rows() - 1)};
  });
  if (own.last <= own.after) return;
  token_window loaded;
  token_window next = token_window::from(params, first, own);
  while ((loaded.members | next.members) != 0) {
#pragma unroll 1
    for (int begin = 0; begin < warp_lanes; begin += stage) {
      __pipeline_wait_prior(warp_lanes / stage - 1);
      add_stage(loaded, begin);
      load_stage(next, begin);
      __pipeline_commit();
    }
    loaded = next;
    first += warp_lanes;
    next = loaded.runs_on() ? token_window::from(params, first, own) : token_window{};
  }
}

template <on_cuda Engine>
void scatter_gradients(const call_info& call, Engine& engine, const embed_params& params,
                       bool accumulate) {
  const std::int64_t tokens = params.indices.rows.tokens;
  const token_array& vectors = params.vectors;
  const std::int64_t each = 16 / size_of(vectors.type);
  const auto has_chunks = [&](const element_run& first, std::int64_t steps) {
    return first.stride == 1 && params.width() % each == 0 &&
           (reinterpret_cast<std::intptr_t>(first.data) | steps) % 16 == 0;
  };
  workspace_scope scope(call, engine.workspace);
  const embed_grad_launch planned{
      params, tokens == 0 ? token_keys{} : sort_tokens(call, engine, scope, params), accumulate,
      has_chunks(params.vector_at(vectors.data), vectors.row_step | vectors.token_step),
      has_chunks(params.first_row, params.row_step)};
  if (!accumulate) {
    engine.launch(call, clear_table_kernel<Engine>, blocks_for_warps(params.table_rows()),
                  block_threads, planned);
  }
  const std::int64_t slices = ceil_div(params.width(), each * warp_lanes);
  visit_real(vectors.type, [&]<class T>(T) {
    engine.launch(call, sum_groups_kernel<T>, ceil_div(tokens, warp_lanes) * slices, warp_lanes,
                  planned, static_cast<unsigned>(slices));
  });
  engine.conclude(call);
}

}  // namespace lockstep::detail
