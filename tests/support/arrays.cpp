#include "support/arrays.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

using ls::detail::text;
using ls::detail::to_size;

namespace {

constexpr unsigned char guard = 0x5a;

numbers random_mask(dice& random, int64_t rows, int64_t width) {
  numbers mask;
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t end = random.one_in(3) ? width : random.between(0, width);
    const int64_t begin = random.one_in(3) ? random.between(0, end) : 0;
    const bool has_holes = random.one_in(3);
    for (int64_t at = 0; at < width; ++at) {
      mask.push_back(at >= begin && at < end && !(has_holes && random.one_in(4)) ? 1 : 0);
    }
  }
  return mask;
}

}  // namespace

std::string first_difference(const numbers& actual, const numbers& expected, double tolerance) {
  if (actual.size() != expected.size())
    return text(actual.size(), " values, not ", expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const double got = actual[i];
    const double want = expected[i];
    const bool close = std::isfinite(want)
                           ? std::abs(got - want) <= tolerance * (1 + std::abs(want))
                           : got == want || (std::isnan(got) && std::isnan(want));
    if (!close) return text("element ", i, " is ", got, ", not ", want);
  }
  return std::string(no_difference);
}

numbers dice::values(int64_t count, double low, double high, ls::dtype type) {
  numbers drawn(to_size(count));
  ls::detail::visit_dtype(type, [&]<class T>(T) {
    for (double& value : drawn) value = static_cast<double>(static_cast<T>(uniform(low, high)));
  });
  return drawn;
}

stored::stored(ls::dtype type, const shape& extents, const numbers& values, dice* scramble) {
  shape strides(extents.size());
  int64_t reach = scramble != nullptr && scramble->one_in(6) ? 2 : 1;
  for (std::size_t axis = extents.size(); axis-- > 0;) {
    strides[axis] = reach;
    reach = reach * extents[axis] +
            (scramble != nullptr && scramble->one_in(2) ? scramble->between(1, 9) : 0);
  }
  const int64_t offset = 64 + (scramble == nullptr ? 0 : scramble->between(0, 31));
  memory_.assign(to_size((offset + reach + 64) * size_of(type)), guard);
  view_ = ls::any_view({.data = memory_.data() + offset * size_of(type),
                        .type = type,
                        .extents = extents,
                        .strides = strides,
                        .space = test_space::value,
                        .writable = true});
  if (values.empty()) return;
  EXPECT(std::ssize(values) == view_.size());
  ls::detail::visit_dtype(type, [&]<class T>(T) {
    auto next = values.begin();
    for (const std::size_t at : byte_offsets()) {
      const auto element = static_cast<T>(*next++);
      std::memcpy(&memory_[at], &element, sizeof element);
    }
  });
}

std::vector<std::size_t> stored::byte_offsets() const {
  std::vector<std::size_t> offsets = {
      to_size(static_cast<const unsigned char*>(view_.data()) - memory_.data())};
  for (std::size_t axis = 0; axis < view_.extents().size(); ++axis) {
    std::vector<std::size_t> finer;
    for (const std::size_t start : offsets) {
      for (int64_t i = 0; i < view_.extents()[axis]; ++i) {
        finer.push_back(start + to_size(i * view_.strides()[axis] * size_of(view_.type())));
      }
    }
    offsets = std::move(finer);
  }
  return offsets;
}

numbers stored::read() const {
  numbers values;
  ls::detail::visit_dtype(view_.type(), [&]<class T>(T element) {
    for (const std::size_t at : byte_offsets()) {
      std::memcpy(static_cast<void*>(&element), &memory_[at], sizeof element);
      values.push_back(static_cast<double>(element));
    }
  });
  return values;
}

bool stored::guards_are_intact() const {
  std::vector<unsigned char> rest(memory_.begin(), memory_.end());
  for (const std::size_t at : byte_offsets()) std::fill_n(&rest[at], size_of(view_.type()), guard);
  return std::ranges::count(rest, guard) == std::ssize(rest);
}

bool stored::is_unwritten() const {
  return std::ranges::count(memory_, guard) == std::ssize(memory_);
}

numbers token_operand::read() const {
  EXPECT(elements.guards_are_intact());
  numbers padded(padded_size);
  auto place = places.begin();
  for (const double value : elements.read()) padded[*place++] = value;
  return padded;
}

batch::batch(dice& random, int64_t most_rows, int64_t longest)
    : rows(random.between(0, most_rows)),
      width(random.between(0, random.one_in(2) ? longest : std::min<int64_t>(longest, 40))),
      mask(random_mask(random, rows, width)),
      random_(random) {
  choose_form();
}

batch::batch(dice& random, int64_t row_count, int64_t row_length, numbers live)
    : rows(row_count), width(row_length), mask(std::move(live)), random_(random) {
  choose_form();
}

void batch::choose_form() {
  lengths_.assign(to_size(rows), width);
  if (!random_.one_in(3)) return;
  numbers offsets = {0};
  for (int64_t row = 0; row < rows; ++row) {
    int64_t& length = lengths_[to_size(row)];
    while (length > 0 && mask[to_size(row * width + length - 1)] == 0) --length;
    offsets.push_back(offsets.back() + static_cast<double>(length));
  }
  cu_seqlens_.emplace(random_.index_type(), shape{rows + 1}, offsets, &random_);
}

const token_operand& batch::make(const numbers* values, ls::dtype type, int64_t inner) {
  const int64_t each = std::abs(inner);
  std::vector<std::size_t> places;
  numbers kept;
  int64_t tokens = 0;
  for (int64_t row = 0; row < rows; tokens += lengths_[to_size(row++)]) {
    for (int64_t at = 0; at < lengths_[to_size(row)] * each; ++at) {
      places.push_back(to_size(row * width * each + at));
      if (values != nullptr) kept.push_back(values->at(places.back()));
    }
  }
  shape extents = cu_seqlens_ ? shape{tokens} : shape{rows, width};
  if (inner >= 0) extents.push_back(inner);
  stored elements(type, extents, kept, &random_);
  const ls::any_rows form{elements.any(),
                          cu_seqlens_ ? std::optional(cu_seqlens_->any()) : std::nullopt, true};
  operands_.push_back({form, std::move(elements), std::move(places), to_size(size() * each)});
  return operands_.back();
}

const token_operand& batch::input(const numbers& values, ls::dtype type, int64_t inner) {
  numbers poisoned = values;
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (mask[i / to_size(std::abs(inner))] != 0) continue;
    poisoned[i] =
        ls::detail::is_real(type) ? random_.pick<double>({std::nan(""), HUGE_VAL, -HUGE_VAL})
        : type == ls::dtype::u16 || type == ls::dtype::u32 ? 65535
                                                           : random_.pick<double>({-7, 2e9});
  }
  return make(&poisoned, type, inner);
}

const token_operand& batch::output(ls::dtype type, int64_t inner) {
  return make(nullptr, type, inner);
}

const token_operand& batch::mask_operand() {
  const ls::dtype type = random_.pick(
      {ls::dtype::boolean, ls::dtype::u8, ls::dtype::i32, ls::dtype::i64, ls::dtype::f32});
  // A mask means "nonzero", never a weight; -0 is zero, and so are the low bits of 2^32.
  const double live = type == ls::dtype::f32   ? 0.25
                      : type == ls::dtype::i64 ? 0x1p32
                      : type == ls::dtype::i32 ? -256
                                               : 2;
  numbers values = mask;
  for (double& value : values) value = value != 0 ? live : random_.pick({0.0, -0.0});
  return make(&values, type, -1);
}

const ls::any_view& batch::row_input(const numbers& values, ls::dtype type) {
  return row_operands_.emplace_back(type, shape{rows}, values, &random_).any();
}
