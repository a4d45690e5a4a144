// The safetensors format: the package's own file, other spellings, pretrained models and damage.
#include <sys/stat.h>

#include "support/check.hpp"
#include "train/files.hpp"

namespace {

using ls::detail::text;
using names = std::vector<std::string>;

std::string file_of(const std::string& header, const std::string& data) {
  const std::uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data;
}

struct fixture {
  [[nodiscard]] ls::file_error refusal_of(const std::string& bytes) {
    write_file(file, bytes);
    auto thrown = thrown_by<ls::file_error>([&] { load({{"a", a}}); });
    CHECK(values_of(a) == numbers{1, 2});
    CHECK(thrown.path == file);
    return thrown;
  }

  ls::load_safetensors_result load(const ls::named_tensors& tensors) {
    return ls::load_safetensors(exec, tensors, {.path = file});
  }

  ls::cpu_executor exec;
  scratch_folder scratch;
  std::string file = scratch / "model.safetensors";
  flat<std::uint8_t> a = flat_of<std::uint8_t>({1, 2});
  flat<float> x = flat_of({3, 4, 5});
  flat<float> y = flat_of({6, 7, 8});
  flat<float> out = flat<float>(3);
};

}  // namespace

TEST_CASE_FIXTURE(fixture, "the package's file of every dtype is read, and written byte for byte") {
  // python/tests/test_checkpoint_files.py checks that the package writes this file.
  const std::string theirs = LOCKSTEP_TEST_DATA "/every_dtype.safetensors";
  const ls::safetensors_contents contents = ls::list_safetensors(theirs);
  CHECK(contents.metadata == ls::file_metadata{{"format", "pt"}});
  REQUIRE(contents.tensors.size() == 21);
  std::vector<std::vector<std::uint64_t>> memory;
  ls::named_tensors tensors;
  for (const ls::stored_tensor& each : contents.tensors) {
    CHECK(each.name.starts_with(text(name_of(each.type.value_or(ls::dtype::byte)), ".")));
    void* const data = memory.emplace_back(6).data();
    tensors.push_back({each.name, ls::any_view({data, each.type, each.shape, {}, {}, true})});
  }
  ls::load_safetensors(exec, tensors, {.path = theirs});
  for (const ls::named_tensor& each : tensors) {
    const auto* const bytes = static_cast<const unsigned char*>(each.values.data());
    for (int64_t i = 0; i < each.values.size_bytes(); ++i)
      CHECK(bytes[i] == (each.values.type() == ls::dtype::boolean ? i % 2 : i + 1));
  }
  ls::save_safetensors(exec, tensors, {.path = file});
  CHECK((bytes_in(file) == bytes_in(theirs)));
}

TEST_CASE_FIXTURE(fixture, "any spelling and order of the header is read") {
  write_file(file, file_of(R"( {"\ud83d\uDE00\u00e9\u20ac\/\t" : {"data_offsets" :[2 ,3],
    "new": [{"x": -1.5E+3}, true, null, "]"], "shape":[], "d\u0074ype":"U8"}, "__metadata__": null,
    "a":{"shape":[2],"data_offsets":[0,2],"dtype":"U8"},
    "packed":{"shape":[4],"data_offsets":[3,5],"dtype":"F4"}})"
                           "\r\n\t ",
                           "\7\6\5xx"));
  const std::vector<ls::stored_tensor> listed = ls::list_safetensors(scratch.path).tensors;
  REQUIRE(listed.size() == 3);
  CHECK((!listed[1].type && listed[1].stored_type == "F4"));
  CHECK(listed[2].name == "\xf0\x9f\x98\x80\xc3\xa9\xe2\x82\xac/\t");
  ls::load_safetensors(exec, {{"a", a}}, {.path = file, .allow_unexpected = true});
  CHECK(values_of(a) == numbers{7, 6});
  CHECK_REFUSED(ls::file_error, load({{"packed", a}}), "as F4 (4)", "no such dtype");
}

TEST_CASE_FIXTURE(fixture, "a damaged or foreign file is refused by its cause") {
  const auto entry = [](const char* shape, const char* offsets, const char* name = "a") {
    return text("\"", name, R"(":{"dtype":"U8","shape":)", shape, R"(,"data_offsets":)", offsets,
                "}");
  };
  const std::string good = entry("[2]", "[0,2]");
  const std::pair<std::string, const char*> headers[] = {
      {entry("[3]", "[0,2]"), "tensor \"a\": it has 2 bytes for U8 (3)"},
      {entry("[4294967296,4294967296]", "[0,0]"), "it has 0 bytes for"},
      {entry("[1]", "[1,2]"), "start at 1, but those before it end at 0"},
      {good + "," + entry("[1]", "[1,2]", "b"), "tensor \"b\": its bytes start at 1"},
      {good + "," + good, "no second \"a\""},
      {entry("[2]", "[2,0]"), "ascending"},
      {entry("[2.0]", "[0,2]"), "a whole number"},
      {entry("[-0]", "[0,2]"), "a whole number"},
      {entry("[02]", "[0,2]"), R"(expected "," or "]")"},
      {entry("[2]", "[0,9223372036854775808]"), "a whole number"},
      {entry("[1,1,1,1,1,1,1,1,2]", "[0,2]"), "at most 8 numbers"},
      {entry("[2]", "[0,2]", "\\ud800"), "in UTF-8"},
      {entry("[2]", "[0,2]", "\xf4\x90\x80\x80"), "in UTF-8"},
      {entry("[2]", "[0,2]", std::string(1025, 'n').c_str()), "names of 1024 bytes"},
      {R"("a":{"dtype":"U8","data_offsets":[0,2]})", "it needs a dtype, a shape"},
      {R"("a":{"x":)" + std::string(100, '['), "64 levels"},
      {good + R"(,"__metadata__":{"n":1})", "expected a string"},
      {good + ",", "expected a string"},
      {good + "}{", "expected the end"}};
  for (const auto& [header, cause] : headers)
    CHECK_SAYS(refusal_of(file_of("{" + header + "}", "xx")), cause);

  const std::string whole = file_of("{" + good + "}", "xx");
  for (std::size_t size = 0; size < whole.size(); ++size) {
    const bool is_in_data = size + 2 >= whole.size();
    CHECK_SAYS(refusal_of(whole.substr(0, size)), is_in_data ? "off in tensor \"a\"" : "header");
  }
  CHECK_SAYS(refusal_of(whole + "x"), "1 bytes after its last tensor");
  CHECK_SAYS(refusal_of("version https://git-lfs.github.com/spec/v1"), "git lfs pull");
  CHECK_SAYS(refusal_of("PK\3\4 and more"), "torch.save");
  CHECK_SAYS(refusal_of("<!DOCTYPE html>"), "not a safetensors file", "<!DOCTYPE", "100000000");
  fs::remove(file);
  CHECK(thrown_by<ls::file_error>([&] { load({}); }).code == ENOENT);
  REQUIRE(::mkfifo(file.c_str(), 0600) == 0);
  CHECK_REFUSED(ls::file_error, load({}), "not a regular file");
  CHECK_REFUSED(ls::file_error, ls::save_safetensors(exec, {}, {.path = file}), "not a regular");
}

TEST_CASE_FIXTURE(fixture, "names, shapes and dtypes must fit, unless an option says otherwise") {
  ls::save_safetensors(exec, {{"net.x", x}, {"net.0.mask", a}},
                       {.path = file, .metadata = {{"note", "\"\n"}}});
  CHECK_REFUSED(ls::file_error, load({{"x", out}}), "lacks tensor \"x\"", "\"net.x\"", "prefix");
  CHECK_REFUSED(ls::file_error, load({{"net.x", out}}), "unlisted tensor \"net.0.mask\"");
  CHECK_REFUSED(ls::file_error, load({{"net.x", out}, {"net.0.mask", y}}),
                "\"net.0.mask\" as uint8 (2), but it is listed as f32 (3)");
  flat<ls::bf16> half(3);
  flat<int> whole(3);
  CHECK_REFUSED(ls::file_error, load({{"net.x", half}}), "set convert");
  CHECK_REFUSED(ls::file_error,
                ls::load_safetensors(exec, {{"net.x", whole}}, {.path = file, .convert = true}),
                "listed as int32");
  CHECK(values_of(out) == numbers(3));

  auto result = ls::load_safetensors(exec, {{"x", out}},
                                     {.path = file, .prefix = "net.", .ignore = {".mask"}});
  CHECK(values_of(out) == values_of(x));
  CHECK(result.metadata == ls::file_metadata{{"format", "pt"}, {"note", "\"\n"}});
  result = ls::load_safetensors(
      exec, {{"x", y}, {"net.x", out}},
      {.path = file, .prefix = "net.", .allow_missing = true, .allow_unexpected = true});
  CHECK((result.missing == names{"x"} && result.unexpected == names{"net.0.mask"}));
  CHECK(values_of(y) == numbers{6, 7, 8});
  ls::save_safetensors(exec, {{"y", y}}, {.path = file});
  ls::load_safetensors(exec, {{"net.y", out}}, {.path = file, .prefix = "net."});
  CHECK(values_of(out) == values_of(y));
}

TEST_CASE_FIXTURE(fixture, "a tie is stored under its first name, and loads from any that agree") {
  ls::save_safetensors(exec, {{"wte", x}, {"head", x}}, {.path = file});
  const std::vector<ls::stored_tensor> listed = ls::list_safetensors(file).tensors;
  CHECK((listed.size() == 1 && listed[0].name == "wte"));
  load({{"head", out}, {"wte", out}});
  CHECK(values_of(out) == values_of(x));
  CHECK_REFUSED(ls::file_error, load({{"head", y}, {"wte", out}}), "lacks tensor \"head\"");
  ls::save_safetensors(exec, {{"wte", x}, {"head", out}}, {.path = file});
  CHECK_NOTHROW(load({{"head", out}, {"wte", out}}));
  ls::save_safetensors(exec, {{"wte", x}, {"head", y}}, {.path = file});
  CHECK_REFUSED(ls::file_error, load({{"head", out}, {"wte", out}}), "different values", "ties");
}

TEST_CASE_FIXTURE(fixture, "a model in several files is found through its index") {
  ls::save_safetensors(exec, {{"x", x}}, {.path = scratch / "1.safetensors"});
  ls::save_safetensors(exec, {{"y", y}}, {.path = scratch / "2.safetensors"});
  const auto swap_with = [&](const char* map) {
    write_file(file + ".index.json",
               text(R"({"metadata": {"size": 24}, "weight_map": {)", map, "}}"));
    ls::load_safetensors(exec, {{"x", y}, {"y", x}}, {.path = scratch.path});
  };
  CHECK_REFUSED(ls::file_error, swap_with(R"("x": "1.safetensors", "y": "3")"), "/3\" cannot be");
  CHECK_REFUSED(ls::file_error, swap_with(R"("x": "1.safetensors", "y": "1.safetensors")"),
                "tensor \"y\": it is not in");
  CHECK_REFUSED(ls::file_error, swap_with(R"("x": "../1.safetensors")"), "its own folder");
  fs::copy_file(scratch / "1.safetensors", scratch / "3");
  CHECK_REFUSED(ls::file_error, swap_with(R"("x": "1.safetensors", "y": "3")"), "it is in both");
  swap_with(R"("x": "1.safetensors", "y": "2.safetensors")");
  CHECK((values_of(x) == numbers{6, 7, 8} && values_of(y) == numbers{3, 4, 5}));
}

TEST_CASE_FIXTURE(fixture, "what the format cannot hold is refused, and the old file stays") {
  write_file(file, "old");
  const auto save = [&](const ls::named_tensors& tensors, const ls::file_metadata& metadata = {}) {
    ls::save_safetensors(exec, tensors, {.path = file, .metadata = metadata});
  };
  const flat<std::byte> raw(2);
  CHECK_REFUSED(ls::argument_error, save({{"raw", raw}}), "tensors[\"raw\"]", "no such dtype");
  CHECK_REFUSED(ls::argument_error, save({{"__metadata__", x}}), "reserved");
  CHECK_REFUSED(ls::argument_error, save({{"x", x, {4}, {0}}}), "leave out element 3");
  CHECK_REFUSED(ls::argument_error, save({}, {{"k", "\xff"}}), "metadata[\"k\"]", "UTF-8");
  CHECK_REFUSED(ls::argument_error, save({}, {{"k", std::string(4 << 20, 'x')}}), "4194304");
  CHECK((files_in(scratch.path) == ls::file_metadata{{"model.safetensors", "old"}}));
}
