// Sets LOCKSTEP_SEPARATE_COMPILATION for the implementation file, whose flags may lack it.
#pragma once

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#if defined(LOCKSTEP_ABI)
#error "include lockstep's implementation first, or pass -DLOCKSTEP_SEPARATE_COMPILATION"
#endif
#define LOCKSTEP_SEPARATE_COMPILATION
#endif
