// The MPI_T levels and events. Like a counter, each is declared once, at namespace scope beside its use.
#pragma once

#include <atomic>
#include <cstdint>
#include <string_view>
#include <vector>

#include "base/counter.hpp"

namespace vb {

// Lists the objects of class T, in an order that is the same in every process.
template <class T>
class Declared {
 public:
  Declared(const Declared&) = delete;
  Declared& operator=(const Declared&) = delete;
  static std::vector<T*>& all() {
    static std::vector<T*> declared;
    return declared;
  }
  const std::string_view name, help;
  const Category category;

 protected:
  Declared(Category category, std::string_view name, std::string_view help)
      : name(name), help(help), category(category) {
    all().push_back(static_cast<T*>(this));
  }
};

// An amount that rises and falls, such as the length of a queue: an MPI_T variable of the class LEVEL.
class Level : public Declared<Level> {
 public:
  using Function = std::uint64_t (*)();  // Called from any thread.
  Level(Category category, std::string_view name, std::string_view help, Function get,
        Function take_peak = nullptr)
      : Declared(category, name, help), get(get), take_peak(take_peak) {}
  const Function get;
  // Returns the highest value since the last call. If it is set, there is also a HIGHWATERMARK variable of
  // this name.
  const Function take_peak;
};

// A value and its peak, for a Level to read. One thread at a time changes it.
class Gauge {
 public:
  void add(std::uint64_t amount) {
    if (const std::uint64_t now = now_.add(amount); now > peak_.load(std::memory_order_relaxed))
      peak_.store(now, std::memory_order_relaxed);
  }
  void subtract(std::uint64_t amount) { now_.subtract(amount); }
  std::uint64_t get() const { return now_.get(); }
  std::uint64_t take_peak() { return peak_.exchange(get(), std::memory_order_relaxed); }

 private:
  RelaxedCounter now_;
  std::atomic<std::uint64_t> peak_{0};
};

// Something that happens to a message: an MPI_T event, bound to the message's communicator.
class MessageEvent : public Declared<MessageEvent> {
 public:
  struct Data {
    int source, tag;
    std::int64_t bytes;
  };
  using Listener = void (*)(const MessageEvent& probe, std::uint64_t context, Data data);

  MessageEvent(Category category, std::string_view name, std::string_view help)
      : Declared(category, name, help) {}
  void raise(const auto& envelope, std::size_t bytes) const {
    if (const Listener listen = listener.load(std::memory_order_acquire)) [[unlikely]]
      listen(*this, envelope.context, {envelope.source, envelope.tag, static_cast<std::int64_t>(bytes)});
  }
  std::atomic<Listener> listener{nullptr};
};

}  // namespace vb
