#include "docs/recipes.md.1"
