// Hooks on C library calls. They hide the memory watch's side effects from the application, and tell the
// watch of the two calls that replace pages without a userfaultfd event. An area is a VMA.
//
//   mremap    The kernel does not merge a watched area with one that is mapped beside or into it later, and
//             mremap takes one area only. Such a range is moved area by area.
//   ioctl     An area can have one userfaultfd only. The watch gives up what the application's asks for.
//   shmat     SHM_REMAP sends no event.
//   madvise   Nor does MADV_GUARD_INSTALL. And the pages of a window must not be dropped.
//   syscall   It can make any of these calls.
//
// Without userfaultfd, and once a shared block of MPI_Alloc_mem has been cached, the hooks of mremap,
// madvise, mmap and munmap report all the pages that leave.
#pragma once

namespace vb::memory {

inline constexpr int dont_unmap = 4;  // MREMAP_DONTUNMAP, of Linux 5.7.

// Installs the hooks in the program and in the libraries that are loaded now.
void install_memory_hooks();
// The same for mmap and munmap, which need no hook for memory that userfaultfd watches.
void install_mapping_hooks();

}  // namespace vb::memory
