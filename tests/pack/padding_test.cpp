// Between padded and packed rows, and the mask that says where a response ends.
#include <lockstep/pack/padding.hpp>
#include <lockstep/rl/response_mask.hpp>

#include "support/arrays.hpp"
#include "support/reference.hpp"

using ls::dtype;
using ls::detail::to_size;

TEST_CASE("any dtype goes from padded rows to packed ones, and back to a mask or to either side") {
  test_executor exec = default_executor();
  for (int seed = 0; seed < (on_host ? 120 : 10); ++seed) {
    CAPTURE(seed);
    dice random(seed);
    const batch tokens(random, 4, 300);
    const dtype type = random.pick({dtype::u8, dtype::bf16, dtype::f32, dtype::i64});
    const int64_t width = random.pick({1, 1, 3});
    const auto with_features = [&](shape extents) {
      if (width > 1) extents.push_back(width);
      return extents;
    };
    dice* const scramble = seed % 2 == 0 ? &random : nullptr;
    const numbers values = random.values(tokens.size() * width, 1, 99, dtype::i32);
    const numbers live = reference::each(
        values.size(), [&](std::size_t i) { return tokens.mask[i / to_size(width)]; });
    const stored mask(random.pick({dtype::boolean, dtype::i64}), {tokens.rows, tokens.width},
                      tokens.mask, scramble);
    const stored padded(type, with_features({tokens.rows, tokens.width}), values, scramble);
    const stored cu_seqlens(random.index_type(), {tokens.rows + 1}, {}, scramble);
    ls::row_offsets(exec, {mask.any(), cu_seqlens.any()});
    numbers offsets = {0};
    for (int64_t row = 0; row < tokens.rows; ++row)
      offsets.push_back(offsets.back() +
                        reference::sum(reference::row_of(tokens.mask, row, tokens.width)));
    REQUIRE(cu_seqlens.read() == offsets);

    const stored flat_values(type, with_features({static_cast<int64_t>(offsets.back())}), {},
                             scramble);
    const auto packed = ls::packed(flat_values.any(), cu_seqlens.any());
    ls::remove_padding(exec, padded.any(), {mask.any(), packed});
    const numbers kept = reference::live_values(values, live);
    CHECK(flat_values.read() == kept);

    const double pad = seed % 3 == 0 ? 0 : 100;
    ls::restore_padding(exec, packed, {mask.any(), padded.any(), pad});
    CHECK(padded.read() == reference::each(values.size(), [&](std::size_t i) {
            return live[i] != 0 ? values[i] : pad;
          }));
    const auto side = random.pick({ls::side::left, ls::side::right});
    ls::restore_padding(exec, packed, {.out = padded.any(), .pad_value = pad, .side = side});
    numbers expected;
    for (int64_t row = 0; row < tokens.rows; ++row) {
      const auto of = [&](const numbers& all) {
        return reference::row_of(all, row, tokens.width * width);
      };
      numbers own = reference::live_values(of(values), of(live));
      own.insert(side == ls::side::left ? own.begin() : own.end(),
                 to_size(tokens.width * width) - own.size(), pad);
      expected.insert(expected.end(), own.begin(), own.end());
    }
    CHECK(padded.read() == expected);
    CHECK((padded.guards_are_intact() && flat_values.guards_are_intact() &&
           cu_seqlens.guards_are_intact()));
  }
}

TEST_CASE("packed rows that do not fit are refused") {
  test_executor exec = default_executor();
  auto padded = rows_of(2, {1, 2, 3, 4});
  const auto mask = rows_of<bool>(2, {1, 0, 1, 1});
  const stored out(dtype::f32, {3});
  const auto wrong = flat_of<int>({0, 0, 3});
  const auto falling = flat_of<int>({0, 4, 3});
  const auto packed = ls::packed(out.any(), wrong);
  CHECK_REFUSED(ls::shape_error, ls::remove_padding(exec, padded, {mask, packed}),
                "packed row 0 is 0 tokens long but the mask has 1");
  CHECK((on_host ? out.is_unwritten() : out.guards_are_intact()));
  CHECK_REFUSED(ls::shape_error, ls::restore_padding(exec, packed, {.out = padded}),
                "packed row 1 is 3 tokens long but a padded row holds 2");
  CHECK_REFUSED(ls::shape_error,
                ls::restore_padding(exec, ls::packed(out.any(), falling), {.out = padded}),
                "cu_seqlens[2]");
  CHECK_REFUSED(ls::argument_error, ls::remove_padding(exec, padded, {mask, out.any()}),
                "out is padded");
  auto whole = flat_of<int>({0, 0});
  CHECK_REFUSED(ls::shape_error, ls::row_offsets(exec, {mask, whole}), "cu_seqlens", "(3)");
}

TEST_CASE("a response ends at its first end token") {
  test_executor exec = default_executor();
  for (int seed = 0; seed < (on_host ? 60 : 8); ++seed) {
    CAPTURE(seed);
    dice random(seed);
    const int64_t rows = random.between(0, 4);
    const int64_t width = random.between(0, 600);
    batch tokens(random, rows, width, numbers(to_size(rows * width), 1));
    const numbers ids = random.values(tokens.size(), 0, 900, dtype::i32);
    numbers expected(ids.size());
    numbers lengths(to_size(rows));
    numbers ended(to_size(rows));
    for (std::size_t i = 0; i < ids.size(); ++i) {
      const std::size_t row = i / to_size(width);
      lengths[row] += expected[i] = 1 - ended[row];
      if (ids[i] == 7 || ids[i] == 0) ended[row] = 1;
    }
    const auto& given = tokens.input(ids, random.index_type());
    const auto& mask = seed % 3 == 0
                           ? given
                           : tokens.output(random.pick({dtype::boolean, dtype::f32, dtype::i64}));
    const stored got_lengths(random.index_type(), {rows}, {}, &random);
    const stored got_ended(dtype::boolean, {rows}, {}, &random);
    ls::response_mask(exec, {given, {7, 0}, mask, got_lengths.any(), got_ended.any()});
    CHECK((mask.read() == expected && got_lengths.read() == lengths && got_ended.read() == ended));
  }
  auto ids = rows_of<int>(1, {1});
  CHECK_REFUSED(ls::argument_error, ls::response_mask(exec, {ids, shape{}, ids}),
                "end_tokens is a list of 0");
}
