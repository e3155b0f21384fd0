// The interface of userfaultfd as of Linux 5.13. The build's headers may be older than the kernel that runs
// it.
#pragma once

#include <linux/userfaultfd.h>

#ifndef UFFD_USER_MODE_ONLY
#define UFFD_USER_MODE_ONLY 1
#endif

#ifndef UFFDIO_CONTINUE
struct uffdio_continue {
  uffdio_range range;
  __u64 mode;
  __s64 mapped;
};
#define UFFDIO_CONTINUE _IOWR(UFFDIO, 0x07, uffdio_continue)
#endif
