// A series is calls that all ranks make in one order, and that can therefore share a ShmCollSegment: the
// blocking calls of a communicator, some of its nonblocking calls, or the starts of one persistent request.
// Setting a segment up takes as long as many calls, so a series gets one only after it has made some.
#pragma once

#include <memory>

#include "coll/shm/segment.hpp"

namespace vb::coll {

class Series {
 public:
  static constexpr std::int64_t usually_due = 32;
  Series();

  // Counts a call. If it returns true, `set_up` must come before the call's algorithm.
  bool is_due(const Call& call) {
    // Another job may have another setting.
    if (calls_ == 0 && call.spans_jobs) due_ = usually_due;
    return calls_++ == due_;
  }
  Task set_up(Call& call);

  // Lets the calls of a series run one at a time, in the order in which their turns were made. It needs the
  // guard, and is awaited once.
  class Turn : public runtime::Event {
   public:
    Turn(Series& series, runtime::Channel& channel) : Event(channel), turns_(series.turns_) {
      pending = turns_.empty() ? 0 : 1;
      turns_.push_back(*this);
    }
    ~Turn() {
      turns_.remove(*this);
      if (pending == 0 && !turns_.empty()) turns_.front()->finish();
    }
    Hook<Turn> hook;

   private:
    List<Turn>& turns_;
  };

  bool only_short_data = false;
  std::unique_ptr<ShmCollSegment> segment;

 private:
  std::int64_t calls_ = 0;
  std::int64_t due_;  // The call that tries to set up `segment`; negative for none.
  List<Turn> turns_;
};

}  // namespace vb::coll
