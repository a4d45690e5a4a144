// Another name for tensor/operands.hpp.
#pragma once

#include "lockstep/tensor/operands.hpp"
