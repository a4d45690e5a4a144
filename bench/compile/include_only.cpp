// What including the library costs.
#include <lockstep/lockstep.hpp>
