#include <lockstep/conformance.hpp>

#include "docs/guide/transports.md.1"

extern int ranks;

void check_all() {
#include "docs/guide/transports.md.2"
}
