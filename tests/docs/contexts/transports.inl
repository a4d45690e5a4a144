#include "docs/guide/transports.md.1"
