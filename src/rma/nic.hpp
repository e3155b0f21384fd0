// The NIC path. Transfers are in nic.cpp, accumulates in nic_accumulate.cpp.
#pragma once

#include "rma/target.hpp"

namespace vb::rma {

class Nic final : public Path {
 public:
  void put(Target& target, const Buffer& from, const TargetBuffer& to, Completion& completion) const override;
  void get(Target& target, const Buffer& to, const TargetBuffer& from, Completion& completion) const override;
  void accumulate(Target& target, const Update& update, const TargetBuffer& place,
                  Completion& completion) const override;
  void fetch_add(Target& target, Word word, std::uint64_t add, std::uint64_t* old,
                 Completion& completion) const override;
  void compare_swap(Target& target, Word word, std::uint64_t expected, std::uint64_t desired,
                    std::uint64_t* old, Completion& completion) const override;
  void flush(Target& target) const override;

  // Between packed bytes and runs at the target, through the netmod's buffers.
  static void write(Target& target, const std::byte* from, Runs runs, netmod::Key key);
  static void read(Target& target, std::byte* to, Runs runs, netmod::Key key, Completion& completion);

  // These two pass on the answer to a post, which they keep the target's books for.
  static netmod::Post wrote(Target& target, netmod::Post result) {
    if (result != netmod::Post::retry) target.written = true;
    return result;
  }
  // For a get or an atomic. It cannot overtake a write, so its answer serves as a flush.
  static netmod::Post asked(Target& target, netmod::Post result) {
    if (result != netmod::Post::retry) target.written = false;
    if (result == netmod::Post::posted) target.reading = true;
    return result;
  }

  template <class Attempt>
  static void post_write(Target& target, Attempt attempt) {
    target.post([&] { return wrote(target, attempt()); });
  }
  template <class Attempt>
  static void post_read(Target& target, Attempt attempt) {
    target.post([&] { return asked(target, attempt()); });
  }
};

}  // namespace vb::rma
