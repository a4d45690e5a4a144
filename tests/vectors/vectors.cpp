#include "vectors/vectors.hpp"

#include <algorithm>
#include <cctype>
#include <fstream>
#include <iterator>
#include <lockstep/core/detail/environment.hpp>
#include <lockstep/core/detail/text.hpp>

#include "support/reference.hpp"

namespace {

/// Enough of JSON for these files. A library would be a second download on a fresh machine.
class json_reader {
 public:
  explicit json_reader(std::string_view text) : rest_(text) {}

  void members(const std::function<void(const std::string&)>& read_member) {
    sequence('{', '}', [&] {
      const std::string key = scalar();
      EXPECT(take(':'));
      read_member(key);
    });
  }

  void items(const std::function<void()>& read_item) { sequence('[', ']', read_item); }

  /// A string without its quotes, or a number or literal as it is written.
  std::string scalar() {
    const bool quoted = take('"');
    std::size_t end = 0;
    const std::string_view stops = quoted ? "\"" : ",]} \t\r\n";
    while (stops.find(rest_.at(end)) == std::string_view::npos) end += rest_[end] == '\\' ? 2U : 1U;
    const std::string value(rest_.substr(0, end));
    rest_.remove_prefix(end + (quoted ? 1 : 0));
    return value;
  }

 private:
  bool take(char wanted) {
    while (std::isspace(static_cast<unsigned char>(rest_.at(0))) != 0) rest_.remove_prefix(1);
    if (rest_[0] != wanted) return false;
    rest_.remove_prefix(1);
    return true;
  }

  void sequence(char open, char close, const std::function<void()>& read_one) {
    EXPECT(take(open));
    if (take(close)) return;
    do read_one();
    while (take(','));
    EXPECT(take(close));
  }

  std::string_view rest_;
};

void read_tensors(json_reader& json, std::map<std::string, vector_tensor>& tensors) {
  json.members([&](const std::string& name) {
    vector_tensor& tensor = tensors[name];
    json.members([&](const std::string& key) {
      if (key == "dtype") {
        tensor.type = json.scalar();
        return;
      }
      json.items([&] {
        const std::string value = json.scalar();
        if (key == "shape") return tensor.extents.push_back(std::stoll(value));
        tensor.data.push_back(value == "true" ? 1 : std::strtod(value.c_str(), nullptr));
        tensor.integers.push_back(std::strtoll(value.c_str(), nullptr, 10));
      });
    });
  });
}

void read_case(json_reader& json, vector_case& next) {
  json.members([&](const std::string& key) {
    if (key == "name") {
      next.name = json.scalar();
    } else if (key == "params") {
      json.members([&](const std::string& param) { next.params[param] = json.scalar(); });
    } else {
      read_tensors(json, key == "inputs" ? next.inputs : next.outputs);
    }
  });
}

}  // namespace

ls::dtype dtype_named(std::string_view name) {
  using ls::dtype;
  const std::map<std::string_view, dtype> types = {
      {"bool", dtype::boolean}, {"uint8", dtype::u8},      {"int32", dtype::i32},
      {"int64", dtype::i64},    {"bfloat16", dtype::bf16}, {"float16", dtype::f16},
      {"float32", dtype::f32},  {"float64", dtype::f64}};
  return types.at(name);
}

std::optional<ls::real> vector_case::option(const std::string& key) const {
  if (!params.contains(key)) return std::nullopt;
  return std::stod(params.at(key));
}

bool vector_case::is(const std::string& key, std::string_view value) const {
  return params.contains(key) && params.at(key) == value;
}

const stored& vector_case::in(const std::string& input, std::optional<ls::dtype> type) {
  const vector_tensor& tensor = inputs.at(input);
  const stored& copy = make(tensor.extents, tensor.data, type.value_or(dtype_named(tensor.type)));
  if (copy.any().type() == ls::dtype::i64)
    std::ranges::copy(tensor.integers, static_cast<int64_t*>(copy.any().data()));
  return copy;
}

const stored& vector_case::make(const shape& extents, const numbers& values, ls::dtype type) {
  return arrays_.emplace_back(type, extents, values);
}

const stored& vector_case::like(const std::string& input, ls::dtype type) {
  return make(inputs.at(input).extents, {}, type);
}

const stored& vector_case::mask_or_ones(const std::string& input) {
  return has("mask") ? in("mask")
                     : make(inputs.at(input).extents, numbers(inputs.at(input).data.size(), 1));
}

void vector_case::expect(const std::string& output, const numbers& actual, double tolerance) {
  CAPTURE(output);
  CHECK_CLOSE(actual, outputs.at(output).data, tolerance);
  compared_.push_back(output);
}

void vector_case::expect_live(const std::string& output, const numbers& actual) {
  numbers& expected = outputs.at(output).data;
  if (has("mask")) expected = reference::zeroed_where_masked(expected, inputs.at("mask").data);
  expect(output, actual);
}

std::string vector_case::uncompared_outputs() const {
  std::string names;
  for (const auto& output : outputs) {
    if (std::ranges::count(compared_, output.first) == 0) names += output.first + " ";
  }
  return names;
}

void for_each_case(std::initializer_list<const char*> files,
                   const std::function<void(vector_case&)>& check) {
  const std::string folder(
      ls::detail::read_variable("LOCKSTEP_VECTORS").value_or(LOCKSTEP_TEST_DATA));
  for (const char* const file : files) {
    const std::string path = ls::detail::text(folder, "/", file, ".json");
    CAPTURE(path);
    std::ifstream stream(path);
    REQUIRE(stream.is_open());
    const std::string text(std::istreambuf_iterator<char>(stream), {});
    json_reader json(text);
    int cases = 0;
    json.members([&](const std::string& key) {
      if (key != "cases") return static_cast<void>(json.scalar());
      json.items([&] {
        vector_case next;
        read_case(json, next);
        CAPTURE(next.name);
        CHECK_NOTHROW(check(next));
        CHECK(next.uncompared_outputs() == std::string_view());
        ++cases;
      });
    });
    CHECK(cases > 0);
  }
}
