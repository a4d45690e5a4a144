extern DLManagedTensor* received;

void exchange() {
#include "docs/guide/interop.md.2"
}
