// The fuzzer's properties, on seeded mutations of its seeds.
#include <lockstep/core/detail/codec/hex.hpp>
#include <lockstep/core/detail/codec/sha256.hpp>
#include <random>

#include "fuzz/targets.hpp"
#include "support/check.hpp"

namespace {

std::string mutated(std::string input, const std::string& donor, std::mt19937& random) {
  for (auto edits = random() % 4; edits > 0 && !input.empty(); --edits) {
    const std::size_t place = random() % input.size();
    const std::string piece = donor.substr(random() % donor.size(), random() % 8);
    switch (random() % 4) {
      case 0: input[place] = static_cast<char>(random()); break;
      case 1: input.erase(place, random() % 4); break;
      case 2: input.insert(place, piece); break;
      default: input.replace(place, piece.size(), piece);
    }
  }
  return input;
}

}  // namespace

TEST_CASE("every parser keeps its properties on damaged input") {
  std::mt19937 random(6);
  for (const properties::target& target : properties::targets) {
    const std::vector<std::string> seeds = target.seeds();
    constexpr int trials = 2000;
    int accepted = 0;
    for (int trial = 0; trial < trials; ++trial) {
      const std::string& donor = seeds[random() % seeds.size()];
      const std::string input = mutated(seeds[random() % seeds.size()], donor, random);
      CAPTURE(input);
      REQUIRE_NOTHROW(accepted += target.check(input) ? 1 : 0);
    }
    CAPTURE(target.name);
    CHECK(accepted > trials / 20);
    CHECK(accepted < trials - trials / 20);
  }
}

TEST_CASE("SHA-256 and HMAC give the vectors of FIPS 180-4 and RFC 4231") {
  using namespace ls::detail;
  CHECK(in_hex(sha256("abc")) ==
        "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
  CHECK(in_hex(sha256("abcdbcdecdefdefgefghfghighijhijkijkljklmklmnlmnomnopnopq")) ==
        "248d6a61d20638b8e5c026930c3e6039a33ce45964ff2167f6ecedd419db06c1");
  CHECK(in_hex(hmac("Jefe", "what do ya want for nothing?")) ==
        "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843");
  CHECK(in_hex(hmac(std::string(131, '\xaa'),
                    "Test Using Larger Than Block-Size Key - Hash Key First")) ==
        "60e431591ee0b67f0d8a26aacbf5b77f8e0bc6213728c5140546040f0ee37f54");
}
