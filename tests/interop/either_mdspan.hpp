// `md` is the namespace of the mdspan under test.
#pragma once

#if defined(LOCKSTEP_TEST_STD_MDSPAN)
#include <mdspan>
namespace md = std;
#else
#include <cuda/std/array>
#include <cuda/std/mdspan>
namespace md = cuda::std;
#endif
