// Delivering events to a tool. An event is raised with a channel's lock held, so only a callback that keeps
// out of MPI runs at once. For any other, the event waits until a thread holds no lock.
#pragma once

#include <array>
#include <deque>

#include "mpit/catalog.hpp"

namespace vb::mpit {

// Nanoseconds of the clock that MPI_Wtime reads.
MPI_Count timestamp();

struct Instance {
  // Throws unless a callback of this thread is running for it.
  static const Instance& of(MPI_T_event_instance handle);
  MessageEvent::Data data;
  MPI_Count time;
};

class Registration {
 public:
  static MPI_T_event_registration add(MessageEvent& probe, std::uint64_t context);
  static std::shared_ptr<Registration> of(MPI_T_event_registration handle);
  // Delivers the queued events and removes the registration. `last_call`, which may be null, runs once no
  // callback is running any more.
  static void remove(MPI_T_event_registration handle, MPI_T_event_free_cb_function* last_call,
                     void* user_data);

  Registration(MessageEvent& probe, std::uint64_t context) : probe(probe), context(context) {}
  Registration(const Registration&) = delete;
  Registration& operator=(const Registration&) = delete;
  ~Registration();

  // The position of a safety level in rising order; throws if it is none.
  static std::size_t rank_of(MPI_T_cb_safety safety);
  // Null removes the function.
  void set_callback(MPI_T_cb_safety safety, MPI_T_event_cb_function* function, void* user_data);
  void set_dropped_handler(MPI_T_event_dropped_cb_function* function);

  void raise(const Instance& instance);
  void deliver_waiting();

  MessageEvent& probe;
  const std::uint64_t context;

 private:
  struct Callback {
    MPI_T_event_cb_function* function = nullptr;
    void* user_data = nullptr;
  };
  // Returns the callback with the lowest safety level that is at least `needed`. Needs the mutex.
  Callback choose(MPI_T_cb_safety needed) const;
  void call(Callback callback, const Instance& instance, MPI_T_cb_safety needed);

  MPI_T_event_registration handle_ = nullptr;
  std::mutex mutex_;  // Never held during a callback.
  std::array<Callback, 4> callbacks_;
  MPI_T_event_dropped_cb_function* on_dropped_ = nullptr;
  std::deque<Instance> waiting_;
  MPI_Count dropped_ = 0;
  bool delivering_ = false;
  MPI_T_event_free_cb_function* last_call_ = nullptr;
  void* last_data_ = nullptr;
};

void end_registrations();

}  // namespace vb::mpit
