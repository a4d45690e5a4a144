#include <algorithm>
#include <array>
#include <cstring>
#include <lockstep/pack/buckets.hpp>
#include <lockstep/pack/pack.hpp>
#include <span>

#include "support/arrays.hpp"

using ls::dtype;

namespace {

constexpr auto mixed =
    ls::make_layout(std::array{ls::slot{dtype::boolean, 3}, ls::slot{dtype::bf16, 5},
                               ls::slot{dtype::f32, 2}, ls::slot{dtype::i64, 1}});
static_assert(mixed.slots()[0].offset == 0 && mixed.slots()[1].offset == 16 &&
              mixed.slots()[2].offset == 32 && mixed.slots()[3].offset == 48 &&
              mixed.bytes() == 64);
static_assert(ls::make_layout(std::array{ls::slot{dtype::bf16, 129}}, {.world_size = 32}).bytes() ==
              512);
static_assert(ls::make_layout(std::array{ls::slot{dtype::bf16, 2684354561},
                                         ls::slot{dtype::f32, 1}})
                  .slots()[1]
                  .offset == 5368709136);

static_assert(ls::default_bucket_bytes == 25 << 20);

/// The buffer that `layout` should hold, built element by element.
std::vector<unsigned char> expected_buffer(const ls::pack_layout& layout,
                                           const std::vector<stored>& tensors) {
  std::vector<unsigned char> bytes(static_cast<std::size_t>(layout.bytes()));
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const ls::slot& place = layout.slots()[i];
    EXPECT(place.offset % 16 == 0 && place.end() <= layout.bytes());
    const stored dense(place.type, {place.count}, tensors[i].read());
    std::copy_n(static_cast<const unsigned char*>(dense.any().data()), dense.any().size_bytes(),
                bytes.begin() + place.offset);
  }
  return bytes;
}

}  // namespace

TEST_CASE("any list packs to aligned slots with zeroed gaps, and unpacks again") {
  test_executor exec = default_executor();
  for (int seed = 0; seed < 300; ++seed) {
    CAPTURE(seed);
    dice random(seed);
    std::vector<stored> tensors;
    std::vector<stored> copies;
    std::vector<ls::any_view> from;
    std::vector<ls::any_view> to;
    for (int64_t count = random.between(0, 12); count > 0; --count) {
      const auto type = random.one_in(2) ? dtype::f32 : static_cast<dtype>(random.between(0, 12));
      const shape extents = {random.between(0, 3), random.between(0, random.one_in(4) ? 300 : 20)};
      dice* const scramble = random.one_in(2) ? &random : nullptr;
      tensors.emplace_back(type, extents, random.values(extents[0] * extents[1], 0, 100, type),
                           scramble);
      from.push_back(tensors.back().any());
      to.push_back(copies.emplace_back(type, extents, numbers{}, scramble).any());
    }
    const int64_t world_size = random.between(1, 5);
    const auto layout = ls::make_layout(
        from, {world_size, random.one_in(2) ? std::optional(random.real_type()) : std::nullopt});
    REQUIRE(layout.bytes() % (16 * world_size) == 0);
    const stored buffer(dtype::u8, {layout.bytes()});

    ls::pack(exec, from, {.layout = layout, .buffer = buffer.any()});
    const auto expected = expected_buffer(layout, tensors);
    REQUIRE(buffer.read() == numbers(expected.begin(), expected.end()));
    REQUIRE(buffer.guards_are_intact());
    ls::unpack(exec, to, {.layout = layout, .buffer = buffer.any()});
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      const shape count = {from[i].size()};
      const numbers rounded = stored(layout.slots()[i].type, count, tensors[i].read()).read();
      REQUIRE(copies[i].read() == stored(from[i].type(), count, rounded).read());
      REQUIRE(copies[i].guards_are_intact());
    }
  }
}

TEST_CASE("bool, bf16, f32 and int64 start at 0, 16, 32 and 48, and come back bit for bit") {
  test_executor exec = default_executor();
  flat<bool> flags(3);
  flat<ls::bf16> halves(5);
  flat<> floats(2);
  flat<int64_t> counter(1);
  // Among them: -0, a signalling NaN, a NaN with a payload, subnormals, and 2^53 + 1.
  const std::uint8_t flag_bits[] = {1, 0, 1};
  const std::uint16_t half_bits[] = {0x8000, 0x7f81, 0xffc5, 0x0001, 0x3f81};
  const std::uint32_t float_bits[] = {0x7f800001, 0x80000001};
  const std::uint64_t counter_bits[] = {9007199254740993};
  const std::span<const std::byte> bits[] = {
      std::as_bytes(std::span(flag_bits)), std::as_bytes(std::span(half_bits)),
      std::as_bytes(std::span(float_bits)), std::as_bytes(std::span(counter_bits))};
  const std::vector<ls::any_view> tensors = {flags, halves, floats, counter};
  const auto layout = ls::make_layout(tensors);
  std::array<std::byte, 64> wanted = {};
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    CHECK(layout.slots()[i].offset == static_cast<int64_t>(16 * i));
    std::memcpy(tensors[i].data(), bits[i].data(), bits[i].size());
    std::memcpy(&wanted[16 * i], bits[i].data(), bits[i].size());
  }
  REQUIRE(layout.bytes() == 64);
  flat<std::uint8_t> buffer(64);
  std::memset(buffer.data(), 0xee, 64);
  ls::pack(exec, tensors, {.layout = layout, .buffer = buffer});
  CHECK(std::memcmp(buffer.data(), wanted.data(), 64) == 0);
  for (std::size_t i = 0; i < tensors.size(); ++i)
    std::memset(tensors[i].data(), 0, bits[i].size());
  ls::unpack(exec, tensors, {.layout = layout, .buffer = buffer});
  for (std::size_t i = 0; i < tensors.size(); ++i)
    CHECK(std::memcmp(tensors[i].data(), bits[i].data(), bits[i].size()) == 0);
}

TEST_CASE("where unpacked tensors overlap, the later one's values stay") {
  test_executor exec = default_executor();
  const auto sent = flat_of({1, 2, 3, 4, 5});
  flat<> shared(4);
  const std::vector<ls::any_view> from = {sent.slice(ax::flat{}, 0, 3),
                                          sent.slice(ax::flat{}, 3, 5)};
  const auto layout = ls::make_layout(from);
  flat<std::uint8_t> buffer(layout.bytes());
  ls::pack(exec, from, {.layout = layout, .buffer = buffer});
  ls::unpack(exec, {shared.slice(ax::flat{}, 1, 4), shared.slice(ax::flat{}, 0, 2)},
             {.layout = layout, .buffer = buffer});
  CHECK(values_of(shared) == numbers{4, 5, 2, 3});
}

TEST_CASE("tensors larger than the cache keep every bit, at an odd address and on two threads") {
  test_executor exec = executor_with_threads(2);
  const int64_t count = 9'000'003;
  flat<> source(count + 1);
  flat<> copy(count + 2);
  for (int64_t i = 0; i <= count; ++i) {
    source.data()[i] =
        std::bit_cast<float>(static_cast<std::uint32_t>(i * 2654435761));  // NaNs too.
  }
  const auto from = source.slice(ax::flat{}, 1, count + 1);
  const auto to = copy.slice(ax::flat{}, 1, count + 1);
  for (const dtype type : {dtype::f32, dtype::bf16}) {
    const auto layout = ls::make_layout({from}, {.store_reals_as = type});
    flat<std::uint8_t> buffer(layout.bytes());
    ls::pack(exec, {from}, {.layout = layout, .buffer = buffer});
    ls::unpack(exec, {to}, {.layout = layout, .buffer = buffer});
    CHECK(std::equal(from.data(), from.data() + count, to.data(), [&](float sent, float got) {
      const float expected = type == dtype::f32 ? sent : static_cast<float>(ls::bf16(sent));
      return std::bit_cast<unsigned>(expected) == std::bit_cast<unsigned>(got);
    }));
    CHECK((copy(0) == 0 && copy(count + 1) == 0));
  }
}

TEST_CASE("every 16-bit pattern widens, and floats beside each narrow, as on the host") {
  test_executor exec = default_executor();
  const auto convert = [&](const auto& from, auto& to) {
    const ls::any_view target(to);
    ls::pack(exec, {from}, {ls::make_layout({from}, {.store_reals_as = target.type()}), target});
  };
  const auto check = [&]<class Half>(Half) {
    const int count = 1 << 16;
    const int skipped = 3;  // The tiles with a NaN start before the tensor does.
    flat<Half> halves(count);
    flat<> floats(count);
    flat<> unpacked(count + skipped);
    for (int i = 0; i < count; ++i) halves(i) = Half::from_bits(static_cast<std::uint16_t>(~i));
    convert(halves, floats);
    ls::unpack(exec, {unpacked.slice(ax::flat{}, skipped, count + skipped)},
               {ls::make_layout({halves}), halves});
    int wrong = unpacked(skipped - 1) == 0 ? 0 : 1;
    for (int i = 0; i < count; ++i) {
      const auto wanted = std::bit_cast<std::uint32_t>(float{halves(i)});
      wrong += std::bit_cast<std::uint32_t>(floats(i)) != wanted;
      wrong += std::bit_cast<std::uint32_t>(unpacked(i + skipped)) != wanted;
      // Just under a tie, on it, and just over.
      const auto tie = 1U << (23 - std::numeric_limits<Half>::digits);
      floats(i) = std::bit_cast<float>(wanted + tie + static_cast<unsigned>(i % 3) - 1);
    }
    convert(floats, halves);
    for (int i = 0; i < count; ++i) wrong += halves(i).bits() != Half(floats(i)).bits();
    CHECK(wrong == 0);
  };
  check(ls::bf16{});
  check(ls::f16{});
}

TEST_CASE("a list or buffer that does not fit is refused, and nothing is written") {
  test_executor exec = default_executor();
  flat<> a = flat_of({1, 2, 3});
  flat<int> b(3);
  const auto layout = ls::make_layout({a, a});
  const stored buffer(dtype::u8, {32});
  flat<std::uint8_t> bytes(48);
  const auto pack = [&](const ls::tensor_list& tensors, const ls::any_view& into) {
    ls::pack(exec, tensors, {.layout = layout, .buffer = into});
  };
  const borrowed<float, ax::flat> inside(reinterpret_cast<float*>(bytes.data()), 3);
  CHECK_REFUSED(ls::shape_error, pack({a}, buffer.any()), "a list of 1", "2 slots");
  CHECK_REFUSED(ls::shape_error, pack({a, a.slice(ax::flat{}, 0, 2)}, buffer.any()), "tensors[1]",
                "3 elements");
  CHECK_REFUSED(ls::argument_error, pack({a, b}, buffer.any()), "tensors[1] is int32");
  CHECK_REFUSED(ls::shape_error, pack({a, a}, bytes.slice(ax::flat{}, 0, 31)), "31 bytes",
                "32 contiguous");
  CHECK_REFUSED(ls::argument_error, pack({a, a}, bytes.slice(ax::flat{}, 2, 34)),
                "misaligned by 2");
  CHECK_REFUSED(ls::argument_error, pack({a, inside}, bytes), "tensors[1]", "overlaps buffer");
  CHECK_REFUSED(ls::argument_error, ls::unpack(exec, {a, std::as_const(a)}, {layout, bytes}),
                "read-only");
  CHECK_REFUSED(ls::shape_error, ls::make_layout(std::array{ls::slot{dtype::i64, INT64_MAX / 4}}),
                "2^63");
  CHECK(buffer.is_unwritten());
  CHECK(values_of(a) == numbers{1, 2, 3});
}

TEST_CASE("buckets hold one dtype, respect the limit, and are aligned for every shard") {
  flat<> four(4);
  flat<> nine(9);
  flat<ls::bf16> odd(3);
  const auto buckets =
      ls::plan_buckets({four, odd, four, nine, odd, four}, {.bucket_bytes = 32, .world_size = 3});
  std::vector<std::vector<std::size_t>> members;
  for (const ls::bucket& each : buckets) {
    members.push_back(each.members);
    CHECK(each.layout.bytes() == 48);
  }
  CHECK(members == decltype(members){{0, 2}, {3}, {5}, {1, 4}});
  CHECK(ls::plan_buckets({four, odd, nine, odd}, {.bucket_bytes = 0}).size() == 2);
  CHECK_REFUSED(ls::argument_error, ls::plan_buckets({four}, {.bucket_bytes = -1}),
                "bucket_bytes is -1");
}
