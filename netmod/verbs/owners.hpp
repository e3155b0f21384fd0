// Owners of verbs objects, and the few system calls that every part of this netmod makes.
#pragma once

#include <fcntl.h>
#include <infiniband/verbs.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <cerrno>
#include <initializer_list>
#include <memory>
#include <string>
#include <system_error>

#include "base/descriptor.hpp"
#include "base/error.hpp"

namespace vb::netmod::verbs {

struct Destroy {
  void operator()(ibv_device** list) const { ibv_free_device_list(list); }
  void operator()(ibv_context* context) const { ibv_close_device(context); }
  void operator()(ibv_pd* pd) const { ibv_dealloc_pd(pd); }
  void operator()(ibv_mr* mr) const { ibv_dereg_mr(mr); }
  void operator()(ibv_comp_channel* channel) const { ibv_destroy_comp_channel(channel); }
  void operator()(ibv_cq* cq) const { ibv_destroy_cq(cq); }
  void operator()(ibv_srq* srq) const { ibv_destroy_srq(srq); }
  void operator()(ibv_qp* qp) const { ibv_destroy_qp(qp); }
  void operator()(ibv_ah* ah) const { ibv_destroy_ah(ah); }
};
template <class T>
using Owned = std::unique_ptr<T, Destroy>;

// Throws std::system_error unless `error` is 0.
inline void check(int error, const char* action) {
  if (error != 0) throw std::system_error(error, std::generic_category(), action);
}
template <class T>
Owned<T> own(T* made, const char* action) {
  if (made == nullptr) check(errno != 0 ? errno : EIO, action);
  return Owned<T>(made);
}
inline Descriptor own(int fd, const char* action) {
  if (fd < 0) check(errno, action);
  return Descriptor(fd);
}

inline std::size_t memlock_limit() {
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  return limit.rlim_cur;
}
// The kernel says EPERM when the limit is 0.
inline bool is_memlock_error(int error) { return error == ENOMEM || error == EPERM; }
inline std::string memlock_remedy() {
  if (memlock_limit() == RLIM_INFINITY) return "the node or the adapter is out of memory";
  return fmt::format("raise the memlock limit of {} KiB (ulimit -l unlimited, also where srun is called)",
                     memlock_limit() / 1024);
}

// Adds a member to the result of `any_of`. Its events carry the member's descriptor.
inline void add_to(const Descriptor& all, int member) {
  epoll_event event{.events = EPOLLIN, .data = {.fd = member}};
  fcntl(member, F_SETFL, fcntl(member, F_GETFL) | O_NONBLOCK);
  if (epoll_ctl(all.get(), EPOLL_CTL_ADD, member, &event) != 0) check(errno, "epoll_ctl");
}
// One descriptor that is readable whenever one of `members` is. Those are made nonblocking.
inline Descriptor any_of(std::initializer_list<int> members) {
  Descriptor all = own(epoll_create1(EPOLL_CLOEXEC), "epoll_create1");
  for (const int member : members) add_to(all, member);
  return all;
}

// Makes a nonblocking completion channel unreadable again. Returns whether it had an event.
inline bool consume_events(ibv_comp_channel& channel) {
  ibv_cq* cq = nullptr;
  void* unused = nullptr;
  while (ibv_get_cq_event(&channel, &cq, &unused) == 0) ibv_ack_cq_events(cq, 1);
  return cq != nullptr;
}

// Registered pages of the netmod's own.
class RegisteredArena {
 public:
  RegisteredArena(ibv_pd* pd, std::size_t size, unsigned access) : pages_(map(size), Unmap{size}) {
    // Otherwise fork would copy every pinned page for a child that cannot use them.
    madvise(data(), size, MADV_DONTFORK);
    mr_ = own(ibv_reg_mr(pd, data(), size, access), "ibv_reg_mr");
  }
  std::byte* data() const { return pages_.get(); }
  const ibv_mr& mr() const { return *mr_; }

 private:
  struct Unmap {
    std::size_t size;
    void operator()(std::byte* pages) const { munmap(pages, size); }
  };
  static std::byte* map(std::size_t size) {
    void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) check(errno, "mmap");
    return static_cast<std::byte*>(pages);
  }
  std::unique_ptr<std::byte, Unmap> pages_;
  Owned<ibv_mr> mr_;
};

}  // namespace vb::netmod::verbs
