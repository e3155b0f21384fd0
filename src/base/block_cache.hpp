// Short-lived blocks of memory, from per-thread free lists. Any thread may free a block.
#pragma once

#include <cstddef>

namespace vb {

void* allocate_block(std::size_t size);
void free_block(void* block, std::size_t size);

}  // namespace vb
