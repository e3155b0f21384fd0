// The failure detector's protocol, apart from its sockets and its clock.
//
// A rank keeps a link to the first live rank at each distance 2^k round the ring, as in a binomial graph, and
// so has about 2 log p links. Each carries heartbeats. A death or a revocation is flooded over all of them
// once, and a new link first carries all earlier notices, so whatever one survivor knows reaches all.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <vector>

namespace vb::runtime {

struct ProcessName {
  std::uint64_t job, rank;
  auto operator<=>(const ProcessName&) const = default;
};

struct Notice {
  enum Kind : std::uint64_t {
    heartbeat,
    goodbye,  // The sender is about to exit in good order.
    // These three are deaths. After the first the process is known to be gone, and after the others it may
    // still run.
    ended,
    expelled,
    unreachable,  // Its host does not answer either.
    revoked,      // `about` has a context id in place of the rank.
  };
  bool is_death() const { return kind >= ended && kind <= unreachable; }
  Kind kind;
  ProcessName about;
};

class Overlay {
 public:
  using Clock = std::chrono::steady_clock;
  class Network {
   public:
    virtual void dial(ProcessName name) = 0;
    virtual void send(ProcessName to, const Notice& notice) = 0;
    virtual void hang_up(ProcessName name) = 0;
    // Whether that process's kernel still acknowledges the link.
    virtual bool is_reachable(ProcessName name) = 0;
    virtual std::uint32_t host_of(std::uint64_t rank) = 0;
    // It comes once for each death and each revocation.
    virtual void announce(const Notice& notice) = 0;
    // This process must stop for good.
    virtual void leave(const char* reason) = 0;

   protected:
    ~Network() = default;
  };

  // `neighbours` are the ranks of this host, in rising order.
  Overlay(Network& network, ProcessName self, std::uint32_t size, std::vector<std::uint32_t> neighbours,
          Clock::duration timeout)
      : network_(network), self_(self), size_(size), neighbours_(std::move(neighbours)), timeout_(timeout) {}

  // Call it after each batch of the events below, and again by the time that it returns.
  Clock::time_point advance(Clock::time_point now);
  void accept(ProcessName from, Clock::time_point now);
  void receive(ProcessName from, const Notice& notice, Clock::time_point now);
  // The other end has closed or refused the link.
  void closed(ProcessName name);
  // Makes a death or a revocation known everywhere.
  void spread(const Notice& notice);
  // Adds a process of another job.
  void meet(ProcessName name);
  void say_goodbye();

  bool is_dead(ProcessName name) const { return dead_.contains(name); }
  bool all_have_answered() const;

 private:
  struct Link {
    Clock::time_point heard;
    bool has_answered = false, is_leaving = false;
  };
  bool is_live(std::uint64_t rank) const { return !is_dead({self_.job, rank}); }
  void link_to(ProcessName name, Clock::time_point now);
  void greet(ProcessName name);
  void repair(Clock::time_point now);
  void link_to_other_hosts(Clock::time_point now);
  void link_to_other_jobs(Clock::time_point now);
  bool is_cut_off(Clock::time_point now);
  bool outvotes_other_hosts();
  bool has_lost_majority(Clock::time_point now);
  void check_silence(Clock::time_point now);

  Network& network_;
  const ProcessName self_;
  const std::uint32_t size_;
  const std::vector<std::uint32_t> neighbours_;
  const Clock::duration timeout_;
  std::map<ProcessName, Link> links_;
  std::vector<Notice> news_;
  std::set<ProcessName> dead_, revoked_;
  std::map<std::uint64_t, std::set<std::uint64_t>> other_jobs_;  // The live ranks that are known of each.
  std::size_t dead_in_job_ = 0;
  // The processes that have become unreachable with no long pause in between, as in one partition.
  std::set<ProcessName> cut_off_;
  std::optional<Clock::time_point> last_cut_, last_beat_;
  bool needs_repair_ = true, has_new_cut_ = false;
};

}  // namespace vb::runtime
