// old_kernel COMMAND...: runs the command with the answers of Linux 4.18 to what later kernels have added.
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define FAIL(error) BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (error))
// The call fails if its argument passes that comparison with the value.
#define REFUSE(call, argument, comparison, value, error)                           \
  LOAD(nr), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 3), LOAD(args[argument]), \
      BPF_JUMP(BPF_JMP | (comparison) | BPF_K, value, 0, 1), FAIL(error)

int main(int argc, char** argv) {
  struct sock_filter steps[] = {
      LOAD(nr),
      BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, 424, 0, 1),  // Every call that was added after Linux 5.0.
      FAIL(ENOSYS),
      REFUSE(SYS_madvise, 2, BPF_JGE, 20, EINVAL),        // From MADV_COLD on.
      REFUSE(SYS_mremap, 3, BPF_JSET, 4, EINVAL),         // MREMAP_DONTUNMAP
      REFUSE(SYS_userfaultfd, 0, BPF_JSET, 1, EINVAL),    // UFFD_USER_MODE_ONLY
      REFUSE(SYS_ioctl, 1, BPF_JEQ, 0xc0686611, ENOTTY),  // PROCMAP_QUERY
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  const struct sock_fprog filter = {sizeof steps / sizeof *steps, steps};
  if (argc > 1 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
      prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0)
    execvp(argv[1], argv + 1);
  perror("old_kernel");
  return 1;
}
