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

  // These two copy between packed bytes and runs at the target, through the netmod's buffers.
  static void write(Target& target, const std::byte* from, Runs runs, netmod::Key key);
  static void read(Target& target, std::byte* to, Runs runs, netmod::Key key, Completion& completion);

  // `Target::post` for a put, and for a get, a flush or an atomic on a control word.
  template <class Attempt>
  static void post_write(Target& target, Attempt attempt) {
    target.post([&] { return target.ordering().record_write(attempt()); });
  }
  template <class Attempt>
  static void post_read(Target& target, Attempt attempt) {
    target.post([&] { return target.ordering().record_read(attempt()); });
  }
};

}  // namespace vb::rma
