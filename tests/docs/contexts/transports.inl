#include "docs/transports.md.1"
