#include <lockstep/tensor/as_view.hpp>
#include <span>
#include <vector>

extern std::size_t b, t, count;
extern float* device_pointer;
extern ls::any_view erased;

void borrow() {
#include "docs/guide/interop.md.1"
}
