#include <cmath>
#include <lockstep/embed/embed.hpp>
#include <lockstep/embed/position_ids.hpp>

#include "support/arrays.hpp"
#include "support/reference.hpp"

using ls::dtype;
using ls::detail::to_size;

namespace {

using table_type = owned<float, ax::position, ax::feature>;
using hidden_type = owned<float, ax::batch, ax::seq, ax::feature>;

numbers look_up(const numbers& table, int64_t width, const numbers& ids, const numbers& mask) {
  const std::size_t each = to_size(width);
  return reference::each(ids.size() * each, [&](std::size_t i) {
    return mask[i / each] == 0 ? 0
                               : table[static_cast<std::size_t>(ids[i / each]) * each + i % each];
  });
}

numbers rounded(const numbers& values, dtype type) {
  return stored(type, {std::ssize(values)}, values).read();
}

}  // namespace

TEST_CASE("embed copies and converts rows, for any layout") {
  test_executor exec = default_executor();
  for (int seed = 0; seed < 200; ++seed) {
    CAPTURE(seed);
    dice random(seed);
    batch tokens(random, 4, 20);
    const int64_t rows = random.between(1, 9);
    const int64_t width = random.between(0, 70);
    const dtype type = random.real_type();
    const stored table(type, {rows, width}, random.values(rows * width, -9, 9, type), &random);
    const numbers ids = random.values(tokens.size(), 0, static_cast<double>(rows), dtype::i32);
    const auto& out = tokens.output(random.real_type(), width);
    ls::embed(exec, table.any(),
              {.indices = tokens.input(ids, random.index_type()),
               .mask = tokens.mask_operand(),
               .out = out});
    REQUIRE(out.read() ==
            rounded(look_up(table.read(), width, ids, tokens.mask), out.elements.any().type()));
  }
}

TEST_CASE("embed_grad matches finite differences, with a padding index, overwriting or adding") {
  test_executor exec = default_executor();
  for (int seed = 0; seed < 150; ++seed) {
    CAPTURE(seed);
    dice random(seed);
    batch tokens(random, 3, 8);
    const int64_t rows = random.between(1, 6);
    const int64_t width = random.between(1, 35);
    const dtype type = random.real_type();
    const dtype upstream_type = random.real_type();
    const numbers ids = random.values(tokens.size(), 0, static_cast<double>(rows), dtype::i32);
    const numbers upstream = random.values(tokens.size() * width, -1, 1, upstream_type);
    const numbers before = random.values(rows * width, -1, 1, type);
    const stored grad(type, {rows, width}, before, &random);
    const bool accumulate = random.one_in(2);
    const bool has_padding = random.one_in(2);
    ls::embed_grad(exec, grad.any(),
                   {.indices = tokens.input(ids, random.index_type()),
                    .mask = tokens.mask_operand(),
                    .grad_out = tokens.input(upstream, upstream_type, width),
                    .padding_index = has_padding ? std::optional<ls::integer>(0) : std::nullopt,
                    .accumulate = accumulate});
    const numbers slopes = reference::gradient(
        [&](const numbers& table) {
          const numbers out = look_up(table, width, ids, tokens.mask);
          return std::inner_product(out.begin(), out.end(), upstream.begin(), 0.0);
        },
        before, 1);
    const numbers expected = reference::each(slopes.size(), [&](std::size_t i) {
      return (has_padding && i < to_size(width) ? 0 : slopes[i]) + (accumulate ? before[i] : 0);
    });
    CHECK_CLOSE(grad.read(), expected, type == dtype::f32 ? 1e-6 : 0x1p-8);
    CHECK(grad.guards_are_intact());
  }
}

TEST_CASE("large tables are streamed on several threads, and summed in token order") {
  test_executor exec = executor_with_threads(3);
  const int64_t rows = 9000;
  const int64_t width = 501;
  dice random(6);
  table_type table(rows, width);
  for (float& value : table) value = static_cast<float>(random.uniform(-1, 1));
  per_token<int> ids(3, 3001);
  for (int& id : ids) id = static_cast<int>(random.between(0, random.one_in(2) ? 20 : rows - 1));
  hidden_type hidden(3, 3001, width);
  ls::embed(exec, table, {.indices = ids, .out = hidden});
  table_type expected(rows, width);
  int64_t wrong = 0;
  for (int64_t i = 0; i < hidden.size(); ++i) {
    wrong += hidden.data()[i] != table(ids.data()[i / width], i % width);
    hidden.data()[i] = static_cast<float>(random.uniform(-1, 1));
    expected(ids.data()[i / width], i % width) += hidden.data()[i];
  }
  CHECK(wrong == 0);
  ls::embed_grad(exec, table, {.indices = ids, .grad_out = hidden});
  CHECK(std::ranges::equal(table, expected));
}

TEST_CASE("short and long groups of equal indices are summed in token order, in any layout") {
  test_executor exec = default_executor();
  constexpr ls::dtype types[] = {ls::dtype::f32, ls::dtype::bf16, ls::dtype::f16};
  dice random(9);
  for (int round = 0; round < 72; ++round) {
    CAPTURE(round);
    const ls::dtype from = types[round % 3];
    const ls::dtype to = types[round / 3 % 3];
    const bool accumulate = round / 9 % 2 == 1;
    const auto width = random.pick<int64_t>({4, 8, 13, 136, 264});
    const auto tokens = random.pick<int64_t>({1, 31, 32, 33, 64, 150, 300});
    const auto rows = random.pick<int64_t>({1, 3, 40, 200});
    const int64_t popular = random.between(0, rows - 1);
    numbers ids;
    numbers mask;
    for (int64_t i = 0; i < tokens; ++i) {
      const bool is_popular = round % 2 == 0 && !random.one_in(3);
      ids.push_back(static_cast<double>(is_popular ? popular : random.between(0, rows - 1)));
      mask.push_back(round % 5 == 0 && random.one_in(3) ? 0 : 1);
    }
    numbers terms = random.values(tokens * width, -9, 9, from);
    terms.back() = random.pick({1.0, double{NAN}, double{INFINITY}});
    const numbers before = random.values(rows * width, -9, 9, to);
    std::vector<float> sums(before.size());
    for (std::size_t at = 0; at < terms.size(); ++at) {
      const auto each = static_cast<std::size_t>(width);
      if (mask[at / each] == 0) continue;
      sums[static_cast<std::size_t>(ids[at / each]) * each + at % each] +=
          static_cast<float>(terms[at]);
    }
    for (std::size_t at = 0; accumulate && at < sums.size(); ++at)
      sums[at] += static_cast<float>(before[at]);

    const stored indices(ls::dtype::i32, {1, tokens}, ids);
    const stored live(ls::dtype::u8, {1, tokens}, mask);
    const stored grad_out(from, {1, tokens, width}, terms,
                          round >= 36 && random.one_in(2) ? &random : nullptr);
    const stored table(to, {rows, width}, before,
                       round >= 36 && random.one_in(2) ? &random : nullptr);
    ls::embed_grad(exec, table.any(),
                   {.indices = indices.any(),
                    .mask = live.any(),
                    .grad_out = grad_out.any(),
                    .accumulate = accumulate});
    CHECK_CLOSE(table.read(), stored(to, {rows, width}, {sums.begin(), sums.end()}).read(), 0);
    CHECK(table.guards_are_intact());
  }
}

TEST_CASE("position 1024 in a table of 1024 rows is named, and the CPU writes nothing") {
  test_executor exec = default_executor();
  table_type table(1024, 2);
  per_token<int64_t> positions(2, 1025);
  positions(1, 1024) = 1024;
  const stored out(dtype::f32, {2, 1025, 2});
  const auto refused = thrown_by<ls::index_error>([&] {
    ls::embed(exec, table, {.indices = positions, .out = out.any(), .name = "critic.wpe"});
  });
  CHECK((refused.table == "critic.wpe" && refused.row == 1 && refused.column == 1024));
  CHECK((refused.value == 1024 && refused.bound == 1024));
  CHECK_SAYS(refused, "holds 1024 at batch row 1, column 1024", "'critic.wpe' has 1024",
             "embed_test.cpp:");
  CHECK(out.is_unwritten() == on_host);
  CHECK_REFUSED(ls::index_error,
                ls::embed_grad(exec, table, {.indices = positions, .grad_out = out.any()}),
                "holds 1024");
}

TEST_CASE("an id past the table is reported first, then a negative one; neither is clamped") {
  test_executor exec = default_executor();
  const table_type table(6, 1);
  hidden_type out(2, 3, 1);
  auto ids = rows_of<int64_t>(2, {1, 5, 6, 2, -1, 0});
  const auto look = [&] { ls::embed(exec, table, {.indices = ids, .out = out}); };
  CHECK_REFUSED(ls::index_error, look(), "holds 6 at batch row 0, column 2", "has 6 entries",
                "enlarge");
  ids(0, 2) = 0;
  CHECK_REFUSED(ls::index_error, look(), "holds -1 at batch row 1, column 1");
  ids(1, 1) = int64_t{1} << 32;
  CHECK_REFUSED(ls::index_error, look(), "holds 4294967296");
}

#if !defined(LOCKSTEP_TEST_ON_CUDA)
TEST_CASE("bounded indices are a checked copy, which a smaller table checks again") {
  test_executor exec = default_executor();
  const auto table = filled(table_type(4, 1), {10, 11, 12, 13});
  auto ids = rows_of<int>(1, {3, 99, 1});
  const auto mask = rows_of<bool>(1, {1, 0, 1});
  CHECK_REFUSED(ls::index_error,
                ls::bound_indices(exec, {.indices = ids, .bound = 4, .name = "wte"}), "99",
                "'wte'");
  const auto bounded = ls::bound_indices(exec, {.indices = ids, .mask = mask, .bound = 4});
  ids(0, 0) = 1'000'000;
  hidden_type out(1, 3, 1);
  ls::embed(exec, table, {.indices = bounded, .out = out});
  CHECK((bounded.bound() == 4 && values_of(out) == numbers{13, 10, 11}));
  CHECK_REFUSED(
      ls::index_error,
      ls::embed(exec, table.slice(ax::position{}, 0, 3), {.indices = bounded, .out = out}),
      "holds 3");

  const auto offsets = flat_of<int>({0, 1, 1, 3});
  const auto packed_ids = filled(owned<int, ax::token>(3), {2, 0, 3});
  const auto packed =
      ls::bound_indices(exec, {.indices = ls::packed(packed_ids, offsets), .bound = 4});
  owned<float, ax::token, ax::feature> packed_out(3, 1);
  ls::embed(exec, table, {.indices = packed, .out = ls::packed(packed_out, offsets)});
  CHECK(values_of(packed_out) == numbers{12, 10, 13});
}
#endif

TEST_CASE("a wrong width, padding index or overlap is refused") {
  test_executor exec = default_executor();
  table_type table(4, 2);
  const per_token<int> ids(1, 2);
  hidden_type narrow(1, 2, 1);
  const hidden_type upstream(1, 2, 2);
  const borrowed<float, ax::batch, ax::seq, ax::feature> inside(table.data(), 1, 2, 2);
  CHECK_REFUSED(ls::shape_error, ls::embed(exec, table, {.indices = ids, .out = narrow}),
                "feature=1", "feature=2");
  CHECK_REFUSED(ls::argument_error, ls::embed(exec, table, {.indices = ids, .out = inside}),
                "overlaps table");
  CHECK_REFUSED(
      ls::argument_error,
      ls::embed_grad(exec, table, {.indices = ids, .grad_out = upstream, .padding_index = 4}),
      "padding_index is 4");
}

TEST_CASE("position ids count live tokens, so left padding moves none") {
  test_executor exec = default_executor();
  const auto mask = rows_of<int64_t>(1, {0, 0, 1, 1, 1});
  per_token<int> positions(1, 5);
  ls::position_ids(exec, {.mask = mask, .positions = positions});
  const auto table = filled(table_type(3, 1), {7, 8, 9});
  hidden_type out(1, 5, 1);
  ls::embed(exec, table, {.indices = positions, .out = out});
  CHECK(values_of(out) == numbers{7, 7, 7, 8, 9});
  CHECK_REFUSED(ls::argument_error,
                ls::position_ids(exec, {.mask = mask, .positions = positions, .pad_value = -1}),
                "pad_value is -1");

  for (int seed = 0; seed < 100; ++seed) {
    dice random(seed);
    batch tokens(random, 4, 600);
    const auto& ids = tokens.output(random.index_type());
    ls::position_ids(exec, {.mask = tokens.mask_operand(), .positions = ids, .pad_value = 0});
    REQUIRE(ids.read() == reference::each(tokens.mask.size(), [&](std::size_t i) {
              const double* const here = &tokens.mask[i];
              return *here * std::accumulate(here - i % to_size(tokens.width), here, 0.0);
            }));
  }
}
