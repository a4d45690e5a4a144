extern DLManagedTensor* received;

void exchange() {
#include "docs/interop.md.2"
}
