#include "runtime/fault/overlay.hpp"

#include <algorithm>
#include <utility>

namespace vb::runtime {
namespace {

// In sixteenths of the timeout. A host that is cut off stops before the others go on without it.
constexpr int beats_in_timeout = 16, beats_to_leave = 13, beats_to_declare = 15;
// The last messages of a process that has said goodbye may still be on their way, over another network.
constexpr std::chrono::seconds time_to_leave{1};
// So many ranks watch another job for each of its processes that they know.
constexpr std::uint64_t watchers_for_each = 64;

}  // namespace

Overlay::Clock::time_point Overlay::advance(Clock::time_point now) {
  const Clock::duration beat = timeout_ / beats_in_timeout;
  if (!last_beat_ || now - *last_beat_ >= beat) {
    // If this process has not run, as when the whole job was suspended, the silence says nothing of the
    // others.
    const bool has_paused = last_beat_ && now - *last_beat_ > 4 * beat;
    last_beat_ = now;
    for (auto& [name, link] : links_) {
      if (has_paused) link.heard = now;
      network_.send(name, {Notice::heartbeat, self_});
    }
  }
  check_silence(now);
  if (has_lost_majority(now)) network_.leave("it has lost contact with most of its job");
  if (std::exchange(needs_repair_, false)) repair(now);
  Clock::time_point due = *last_beat_ + beat;
  for (const auto& [name, link] : links_)
    due = std::min(due, link.heard + (link.is_leaving ? time_to_leave : beats_to_declare * beat));
  return due;
}

void Overlay::check_silence(Clock::time_point now) {
  if (is_cut_off(now)) return network_.leave("its host has lost contact with the others");
  std::vector<Notice> deaths;
  for (const auto& [name, link] : links_) {
    if (link.is_leaving) {
      if (now - link.heard >= time_to_leave) deaths.push_back({Notice::ended, name});
    } else if (now - link.heard >= timeout_ / beats_in_timeout * beats_to_declare) {
      deaths.push_back({network_.is_reachable(name) ? Notice::expelled : Notice::unreachable, name});
    }
  }
  for (const Notice& death : deaths) spread(death);
}

bool Overlay::is_cut_off(Clock::time_point now) {
  bool has_other_hosts = false;
  for (const auto& [name, link] : links_) {
    if (name.job != self_.job || link.is_leaving ||
        network_.host_of(name.rank) == network_.host_of(self_.rank))
      continue;
    if (now - link.heard < timeout_ / beats_in_timeout * beats_to_leave || network_.is_reachable(name))
      return false;
    has_other_hosts = true;
  }
  return has_other_hosts && !outvotes_other_hosts();
}

// Both sides of a cut take the other for dead, and only one may go on. A tie goes to the lowest live rank.
bool Overlay::outvotes_other_hosts() {
  const auto here =
      static_cast<std::size_t>(std::ranges::count_if(neighbours_, [&](auto rank) { return is_live(rank); }));
  std::uint64_t lowest = 0;
  while (!is_live(lowest)) ++lowest;
  const std::size_t live = size_ - dead_in_job_;
  return 2 * here > live || (2 * here == live && std::ranges::binary_search(neighbours_, lowest));
}

bool Overlay::has_lost_majority(Clock::time_point now) {
  if (!std::exchange(has_new_cut_, false)) {
    if (last_cut_ && now - *last_cut_ > 4 * timeout_) cut_off_.clear();
    return false;
  }
  last_cut_ = now;
  std::size_t live = size_ - dead_in_job_;
  ProcessName lowest{self_.job, 0};
  while (is_dead(lowest)) ++lowest.rank;
  for (const auto& [job, ranks] : other_jobs_) {
    live += ranks.size();
    lowest = std::min(lowest, ProcessName{job, *ranks.begin()});
  }
  return cut_off_.size() > live || (cut_off_.size() == live && *cut_off_.begin() < lowest);
}

void Overlay::greet(ProcessName name) {
  network_.send(name, {Notice::heartbeat, self_});
  for (const Notice& notice : news_) network_.send(name, notice);
}

void Overlay::link_to(ProcessName name, Clock::time_point now) {
  if (name == self_ || !links_.try_emplace(name, Link{now}).second) return;
  network_.dial(name);
  greet(name);
}

void Overlay::repair(Clock::time_point now) {
  for (std::uint64_t distance = 1; distance < size_; distance *= 2) {
    std::uint64_t rank = (self_.rank + distance) % size_;
    while (!is_live(rank)) rank = (rank + 1) % size_;
    link_to({self_.job, rank}, now);
  }
  // With this link, a host learns of its own deaths without the network.
  auto place =
      static_cast<std::size_t>(std::ranges::lower_bound(neighbours_, self_.rank) - neighbours_.begin());
  do {
    place = (place + 1) % neighbours_.size();
  } while (!is_live(neighbours_[place]));
  link_to({self_.job, neighbours_[place]}, now);
  link_to_other_hosts(now);
  link_to_other_jobs(now);
}

// With links to two other hosts, every rank of a silent host is missed at once, and a rank can tell another
// host's death from its own host's isolation.
void Overlay::link_to_other_hosts(Clock::time_point now) {
  std::set<std::uint32_t> hosts{network_.host_of(self_.rank)};
  for (const auto& [name, link] : links_) {
    if (name.job == self_.job) hosts.insert(network_.host_of(name.rank));
  }
  for (std::uint64_t step = 0; step < size_ && hosts.size() < 3; ++step) {
    const std::uint64_t rank = (self_.rank + neighbours_.size() + step) % size_;
    if (is_live(rank) && hosts.insert(network_.host_of(rank)).second) link_to({self_.job, rank}, now);
  }
}

// Each job watches its own ranks, so one link joins two jobs' news.
void Overlay::link_to_other_jobs(Clock::time_point now) {
  const auto dead_below = std::distance(dead_.lower_bound({self_.job, 0}), dead_.lower_bound(self_));
  for (const auto& [job, ranks] : other_jobs_) {
    const auto link = links_.lower_bound({job, 0});
    if ((link != links_.end() && link->first.job == job) ||
        self_.rank - dead_below >= watchers_for_each * ranks.size())
      continue;
    const auto counterpart = ranks.lower_bound(self_.rank % (*ranks.rbegin() + 1));
    link_to({job, *counterpart}, now);
  }
}

void Overlay::accept(ProcessName from, Clock::time_point now) {
  if (is_dead(from)) {
    network_.send(from, {Notice::expelled, from});
    return network_.hang_up(from);
  }
  links_[from].heard = now;
  greet(from);
}

void Overlay::receive(ProcessName from, const Notice& notice, Clock::time_point now) {
  const auto link = links_.find(from);
  if (link == links_.end()) return;
  link->second = {now, true, link->second.is_leaving || notice.kind == Notice::goodbye};
  if (notice.kind > Notice::goodbye) spread(notice);
}

void Overlay::closed(ProcessName name) {
  if (const auto link = links_.find(name); link != links_.end() && !link->second.is_leaving)
    spread({Notice::ended, name});
}

void Overlay::spread(const Notice& notice) {
  if (notice.is_death() && notice.about == self_) return network_.leave("another rank has declared it dead");
  if (!(notice.is_death() ? dead_ : revoked_).insert(notice.about).second) return;
  news_.push_back(notice);
  for (const auto& [name, link] : links_) network_.send(name, notice);
  if (notice.is_death()) {
    const auto job = other_jobs_.find(notice.about.job);
    const bool was_known = notice.about.job == self_.job ||
                           (job != other_jobs_.end() && job->second.erase(notice.about.rank) != 0);
    if (job != other_jobs_.end() && job->second.empty()) other_jobs_.erase(job);
    if (notice.about.job == self_.job) ++dead_in_job_;
    if (was_known && notice.kind == Notice::unreachable) has_new_cut_ = cut_off_.insert(notice.about).second;
    if (links_.erase(notice.about) != 0) network_.hang_up(notice.about);
    needs_repair_ = true;
  }
  network_.announce(notice);
}

void Overlay::meet(ProcessName name) {
  if (!is_dead(name)) needs_repair_ |= other_jobs_[name.job].insert(name.rank).second;
}

void Overlay::say_goodbye() {
  for (const auto& [name, link] : links_) network_.send(name, {Notice::goodbye, self_});
}

bool Overlay::all_have_answered() const {
  return std::ranges::all_of(links_, [](const auto& each) { return each.second.has_answered; });
}

}  // namespace vb::runtime
