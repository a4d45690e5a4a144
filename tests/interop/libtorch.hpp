// libtorch, without the macro that doctest defines too. Include it before doctest.
#pragma once

#include <ATen/DLConvertor.h>

#undef CHECK
