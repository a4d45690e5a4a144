#include "docs/guide/recipes.md.1"
