// Reference vectors from the trainers' own functions. data/README.md has their format.
#pragma once

#include <deque>
#include <functional>
#include <map>

#include "support/arrays.hpp"

struct vector_tensor {
  std::string type;
  shape extents;
  numbers data;
  std::vector<int64_t> integers;  ///< The same, exact past 2^53.
};

ls::dtype dtype_named(std::string_view name);

class vector_case {
 public:
  std::string name;
  std::map<std::string, std::string> params;
  std::map<std::string, vector_tensor> inputs;
  std::map<std::string, vector_tensor> outputs;
  test_executor exec = default_executor();

  /// A parameter that is missing is off.
  [[nodiscard]] std::optional<ls::real> option(const std::string& key) const;
  [[nodiscard]] double number(const std::string& key) const { return option(key).value(); }
  [[nodiscard]] bool is(const std::string& key, std::string_view value) const;
  [[nodiscard]] bool has(const std::string& input) const { return inputs.contains(input); }

  /// A writable copy of an input, in its own dtype or another.
  const stored& in(const std::string& input, std::optional<ls::dtype> type = {});
  const stored& make(const shape& extents, const numbers& values = {},
                     ls::dtype type = ls::dtype::f32);
  /// Room for floats, or for `type`, in an input's shape.
  const stored& like(const std::string& input, ls::dtype type = ls::dtype::f32);
  /// The case's mask, or ones in the shape of `input`.
  const stored& mask_or_ones(const std::string& input);

  void expect(const std::string& output, const numbers& actual, double tolerance = 2e-5);
  /// Only where the mask is 1, since the trainers leave junk elsewhere.
  void expect_live(const std::string& output, const numbers& actual);
  /// For an output that has no single right value.
  void pass_over(const std::string& output) { compared_.push_back(output); }

  [[nodiscard]] std::string uncompared_outputs() const;

 private:
  std::deque<stored> arrays_;
  std::vector<std::string> compared_;
};

/// Runs `check` on every case of each file, and fails if it leaves an output uncompared.
void for_each_case(std::initializer_list<const char*> files,
                   const std::function<void(vector_case&)>& check);

/// "values.2"
inline std::string of_rank(const std::string& name, int rank) {
  return name + "." + std::to_string(rank);
}
