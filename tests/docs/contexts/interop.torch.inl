extern at::TensorBase logits;

void borrow() {
#include "docs/interop.md.3"
}
