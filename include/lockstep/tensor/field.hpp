// The name that tensor/operands.hpp had in 0.1.0. Include that one.
#pragma once

#include "lockstep/tensor/operands.hpp"
