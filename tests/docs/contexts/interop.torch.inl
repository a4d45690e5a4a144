extern at::TensorBase logits;

void borrow() {
#include "docs/guide/interop.md.3"
}
