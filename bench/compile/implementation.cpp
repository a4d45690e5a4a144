// The one file of a program that is compiled once.
#include <lockstep/implementation.hpp>
