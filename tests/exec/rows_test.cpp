// The CPU's row skeleton on its own: how masks are read, and each way that rows reach memory.
#include <cmath>
#include <lockstep/exec/cpu_executor.hpp>
#include <lockstep/exec/detail/cpu/rows.hpp>
#include <lockstep/exec/detail/operation.hpp>
#include <lockstep/tensor/tensor.hpp>

#include "support/arrays.hpp"

using namespace ls::detail;

namespace {

template <class T>
token_array array_over(T* first, int64_t row_step) {
  const int64_t size = sizeof(T);
  return {.data = reinterpret_cast<std::byte*>(first),
          .row_step = row_step * size,
          .token_step = size,
          .type = ls::dtype_of<T>,
          .present = true};
}

template <class T>
void check_masks(std::initializer_list<T> zeros, std::initializer_list<T> others) {
  const ls::simd_level level = ls::cpu_executor().simd();
  dice random(1);
  int wrong = 0;
  for (int64_t round = 0; round < 800; ++round) {
    const int64_t length = round / 4;
    const int64_t from = round % 2 == 0 ? 0 : random.between(0, length);
    const int64_t to = random.one_in(2) ? length : random.between(from, length);
    std::vector<T> mask;
    shape live;
    for (int64_t at = 0; at < length; ++at) {
      const bool is_live = at >= from && at < to && (round % 4 < 2 || random.one_in(2));
      mask.push_back(random.pick(is_live ? others : zeros));
      if (is_live) live.push_back(at);
    }
    std::vector<std::uint64_t> words(to_size(length / 64 + 2), UINT64_MAX);
    const live_span span = read_mask(level, {{1, length, length}, array_over(mask.data(), 0)},
                                     {0, 0, length}, words.data());
    shape found;
    for (int64_t at = 0; at < ceil_div(span.length, 64) * 64; ++at) {
      if ((words[to_size(at / 64)] >> at % 64 & 1) != 0) found.push_back(span.first + at);
    }
    wrong += found != live || span.live != std::ssize(live) ||
             (!live.empty() && (span.first != live[0] || span.length != live.back() + 1 - live[0]));
  }
  CHECK(wrong == 0);
}

/// Output k is the input plus k. Four outputs make a million tokens enough to be streamed.
struct offsets_formula : token_formula {
  static constexpr int sums = 1;
  bool lean;

  [[nodiscard]] bool is_lean() const noexcept { return lean; }

  template <class Token>
  LOCKSTEP_FORMULA void operator()(const Token& token) const noexcept {
    const auto x = token.read(0);
    token.write(0, x);
    token.write(1, x + 1.0F);
    token.write(2, x + 2.0F);
    token.write(3, x + 3.0F);
    token.add(0, x);
    token.flag(x > 99.0F);
  }
};

struct row_findings {
  double sum = 0;
  int64_t flagged = 0;
  int64_t first_flagged = INT64_MAX;
  bool operator==(const row_findings&) const = default;
};

template <bool Streams>
struct offsets_program {
  using accumulator = no_accumulator;
  static constexpr bool streams_from_maps = Streams;
  row_findings* found;

  void operator()(cpu_row<>& row, accumulator& /*sums*/) const noexcept {
    const auto totals = row.map(offsets_formula{{}, row.place().index % 2 == 0});
    found[row.place().index] = {totals.sum[0], totals.flagged.count, totals.flagged.first};
    if (!Streams) row.add_to_output(1, row.place().length - 1, 0.5F);
  }
};

struct stepped_offsets_program : offsets_program<true> {
  [[nodiscard]] static offsets_formula formula_for(const cpu_row<>& row) noexcept {
    return {{}, row.place().index % 2 == 0};
  }

  void finish(const cpu_row<>& row, const offsets_formula& /*formula*/,
              const row_totals<offsets_formula>& totals, accumulator& /*sums*/) const noexcept {
    found[row.place().index] = {totals.sum[0], totals.flagged.count, totals.flagged.first};
  }
};

struct layout {
  const char* name;
  int64_t length;
  int64_t gap = 0;     ///< Between rows.
  int64_t offset = 0;  ///< Of the first row from a cache line.
  bool is_packed = false;
  bool is_in_place = false;
};

template <bool Streams>
void check_layout(const layout& form, int64_t tokens, bool should_stream, bool in_steps = false) {
  CAPTURE(form.name);
  CAPTURE(tokens);
  constexpr float guard = -7;
  dice random(form.length);
  const int64_t count = ceil_div(tokens, form.length);
  const int64_t step = form.length + form.gap;
  const int64_t size = ceil_div(count * step + 32, 16) * 16;
  ls::tensor<float, ax::token> memory(6 * size);
  std::fill(memory.begin(), memory.end(), guard);
  const auto start_of = [&](int array) { return memory.data() + array * size + 16 + form.offset; };
  float* const mask = start_of(4);
  float* const values = start_of(form.is_in_place ? 0 : 5);

  shape starts;
  std::vector<row_findings> expected(to_size(count));
  std::vector<float> first(to_size(size), guard);  // NaN stands for padding.
  std::vector<bool> has_addend(to_size(size));
  for (int64_t row = 0; row <= count; ++row) {
    const bool moves = form.is_packed && row % 8 == 1 && row < count;
    starts.push_back(row * step + (moves ? random.pick({-16, -5, 16}) : 0));
  }
  for (int64_t row = 0; row < count; ++row) {
    const int64_t start = starts[to_size(row)];
    const int64_t length = starts[to_size(row + 1)] - start - form.gap;
    const int64_t from = random.one_in(8) ? lesser<int64_t>(random.pick({3, 16}), length) : 0;
    const int64_t to = random.one_in(20) ? from : random.between(from, length);
    const bool has_holes = random.one_in(4);
    row_findings& own = expected[to_size(row)];
    for (int64_t at = 0; at < length; ++at) {
      const bool is_live = at >= from && at < to && !(has_holes && at % 45 == 44);
      const auto value = static_cast<float>((start + at) % 101);
      mask[start + at] = is_live ? 1 : 0;
      values[start + at] = first[to_size(16 + form.offset + start + at)] = is_live ? value : NAN;
      if (!is_live) continue;
      own.sum += value;
      if (value > 99 && own.flagged++ == 0) own.first_flagged = at - from;
      has_addend[to_size(16 + form.offset + start + length - 1)] = !Streams;
    }
  }

  const auto array = [&](float* data) { return array_over(data, form.is_packed ? 0 : step); };
  row_params params{
      {count, form.length + (form.is_packed ? 16 : 0), count * form.length},
      array(mask),
      {array(values)},
      {array(start_of(0)), array(start_of(1)), array(start_of(2)), array(start_of(3))}};
  if (form.is_packed) {
    params.rows.offsets = reinterpret_cast<const std::byte*>(starts.data());
    params.rows.offset_step = sizeof(int64_t);
  }
  CHECK(batch_plan<>(params).streams == should_stream);
  ls::cpu_executor exec({.threads = 2});
  std::vector<row_findings> found(to_size(count));
  const auto run = [&](const auto& program) {
    for_each_row({"test", nowhere}, engine_of(exec), params, program);
  };
  in_steps ? run(stepped_offsets_program{{found.data()}})
           : run(offsets_program<Streams>{found.data()});
  CHECK(found == expected);
  int64_t wrong = 0;
  for (int k = 0; k < 4; ++k) {
    const float* const got = memory.data() + k * size;
    for (std::size_t at = 0; at < first.size(); ++at) {
      const float x = first[at];
      const float plain = x == guard ? guard : std::isnan(x) ? 0 : x + static_cast<float>(k);
      wrong += got[at] != plain + (k == 1 && has_addend[at] ? 0.5F : 0);
    }
  }
  CHECK(wrong == 0);
}

const layout on_lines{"on cache lines", 256};
const layout ragged{"ragged", 77, 0, 3};
const layout packed{.name = "packed", .length = 96, .is_packed = true};
const layout with_gaps{"with gaps", 256, 16};
const layout in_place{.name = "in place", .length = 256, .is_in_place = true};

}  // namespace

TEST_CASE("a mask of any type and length gives its span and its bits") {
  check_masks<float>({0.0F, -0.0F}, {1.0F, -1.0F, 0x1p-149F, NAN});
  check_masks<std::int32_t>({0}, {1, -1, 1 << 8, 1 << 16, INT32_MIN});
  check_masks<std::int64_t>({0}, {1, int64_t{1} << 32, INT64_MIN});
  check_masks<std::uint8_t>({0}, {1, 128});
}

TEST_CASE("batches of rows in the cache write every token once, and nothing else") {
  for (const layout& form :
       {on_lines, ragged, packed, with_gaps, in_place, {"tiny", 3}, {"long", 2500}})
    check_layout<false>(form, 20000, false);
}

TEST_CASE("so do rows that are streamed, by their maps or from a buffer") {
  for (const layout& form : {on_lines, ragged, packed}) check_layout<true>(form, 1 << 20, true);
  check_layout<false>(on_lines, 1 << 20, true);
  for (const layout& form : {with_gaps, in_place}) check_layout<true>(form, 1 << 20, false);
}

TEST_CASE("so do the rows of a program in steps") {
  for (const layout& form : {on_lines, packed})
    check_layout<true>(form, 1 << 20, true, /*in_steps=*/true);
  for (const layout& form : {ragged, in_place})
    check_layout<true>(form, 20000, false, /*in_steps=*/true);
}
