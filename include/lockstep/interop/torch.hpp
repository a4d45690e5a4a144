// Lets `as_view`, `as_device_view` and `as_any_view` take libtorch's tensors. The program links
// libtorch itself. Autograd sees nothing that is done through a view.
//
// They throw `argument_error` for a tensor whose values are not in strided CPU or CUDA memory. One
// that requires grad is read-only while grad mode is on.
#pragma once

#include "lockstep/interop/detail/torch_adapter.hpp"
#include "lockstep/tensor/as_view.hpp"
