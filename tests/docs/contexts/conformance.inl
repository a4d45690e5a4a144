#include <lockstep/conformance.hpp>

struct my_transport {
  int rank() const;
  int size() const;
  void start_all_gather(std::span<const std::byte> mine);
  std::optional<std::span<const std::byte>> wait(double seconds);
};

extern int ranks;

void check_all() {
#include "docs/guide/conformance.md.1"
}
