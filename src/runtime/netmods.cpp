#include "runtime/netmods.hpp"

#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "base/error.hpp"
#include "base/host.hpp"
#include "base/log.hpp"
#include "base/node_socket.hpp"
#include "base/random.hpp"
#include "base/setting.hpp"
#include "base/text.hpp"
#include "memory/drivers.hpp"
#include "memory/registration_cache.hpp"
#include "netmod/verbs/report.hpp"
#include "runtime/bootstrap/namespaces.hpp"
#include "runtime/remote_jobs.hpp"

namespace vb::runtime {
namespace {

using netmod::Peer;
using netmod::Role;
using netmod::Row;

// The netmods that a user can choose among.
std::string choices(std::string_view separator, std::string_view last_separator) {
  std::vector<std::string> names;
  for (const Row& row : netmod::table) {
    if (row.role != Role::remote_jobs) names.emplace_back(row.name);
  }
  return join({names.begin(), names.end() - 1}, separator) + std::string(last_separator) + names.back();
}

const std::string accepted_netmods = "a list of " + choices(", ", " and ");
TextSetting netmods{Category::runtime, "netmod", choices(",", ","), accepted_netmods,
                    "The netmods that may be used. Without shm, every rank counts as a node of its own."};
TextSetting node_split{
    Category::runtime, "node_split", "", "a list of labels, such as 0,0,1",
    "Cuts each node into parts that count as nodes, joined by verbs if there is a device, or "
    "by UCX if VERBENA_NETMOD is shm,ucx. A node's ranks take the labels in turn."};

constexpr const Row& local_row = netmod::first_row(Role::node);
constexpr const Row& fabric_row = netmod::first_row(Role::fabric);
constexpr const Row& fallback_row = netmod::first_row(Role::fallback);

// The values of BusinessCard::fabric for a rank that has no fabric.
constexpr std::string_view only_fallback = fallback_row.name;
constexpr std::string_view only_local = local_row.name;  // Its other nodes are parts of this host.

constexpr std::string_view shortfall_key = "shortfall";

}  // namespace

Netmods::Netmods(Directory& directory) : parts(split(node_split.get())), directory_(directory) {
  std::string listed = lower(netmods.get());
  std::ranges::replace(listed, ' ', ',');
  allowed_ = split(listed);
  for (const std::string& name : allowed_) {
    const std::size_t row = netmod::row_number(name);
    if (row == netmod::table.size() || netmod::table[row].role == Role::remote_jobs)
      throw_setup_error("VERBENA_NETMOD names \"{}\"; set it to {}", name, netmods.accepted_text());
  }
  use_local = allows(local_row);
  card_.job_nonce = std::to_string(random_number());
  card_.layout = std::to_string(std::hash<std::string>{}(use_local ? join(parts) : "apart"));
}

bool Netmods::allows(const Row& row) const { return std::ranges::count(allowed_, row.name) > 0; }

void Netmods::open(netmod::Job job) {
  job_ = std::move(job);
  const bool must = job_.neighbours.size() < job_.size || (!use_local && job_.size > 1);
  const bool spans = must || !parts.empty();
  job_.address_of = [this](Peer peer) {
    return peer < job_.size ? card_of(peer).local_address : address_from_card(peer, Role::node);
  };
  local = local_row.open(job_, true, why_no_fabric_);
  why_no_fabric_ = fmt::format("VERBENA_NETMOD is \"{}\"", netmods.get());
  job_.address_of = [this](Peer peer) {
    return peer < job_.size ? card_of(peer).fabric_address : address_from_card(peer, Role::fabric);
  };
  for (const Row& row : netmod::table) {
    if (row.role != Role::fabric || !allows(row) || fabric) continue;
    allows_fabric_ = true;
    fabric = row.open(job_, spans, why_no_fabric_);
  }
  if (must && !fabric && !allows(fallback_row)) {
    throw_setup_error(
        "on {5}, this job needs {0} to reach {1}, but {2}; provide an RDMA device and allow {0}, allow {3} "
        "in "
        "VERBENA_NETMOD, or run on one node and allow {4}",
        fabric_row.name, use_local ? "its other nodes" : "its other ranks", why_no_fabric_, fallback_row.name,
        local_row.name, host_name());
  }
  if (fabric) {
    rdma = fabric.get();
    card_.fabric = fabric->fabric();
  } else if (spans) {
    card_.fabric = must || (allows(fallback_row) && !allows_fabric_) ? only_fallback : only_local;
  }
}

void Netmods::publish(NodeMap& nodes) {
  card_.local_address = local->address();
  if (fabric) card_.fabric_address = fabric->address();
  if (fabric) card_.megabits = std::to_string(fabric->megabits());
  if (memory::may_have_gpus()) card_.gpus = "1";
  if (use_local) prepare_node_sockets(directory_, job_.neighbours);
  directory_.publish(card_);
  const bool nodes_whole = connect_node_sockets(directory_, job_.neighbours, nodes);
  if (fabric && job_.self == 0) memory::RegistrationCache::warn_of_shortfall();
  if (fabric) share_warnings(card_of(job_.neighbours.front()).job_nonce);
  const BusinessCard first = card_of(0);
  job_megabits = parse_integer(first.megabits).value_or(0);
  job_has_gpus = !first.gpus.empty();
  why_fallback_ = reason_for_fallback();
  // If no reason has been found so far, either all ranks have a fabric or none has.
  if (why_fallback_.empty() && !nodes_whole && !fabric)
    why_fallback_ = "ranks of one node cannot share memory";
  if (why_fallback_.empty()) return;
  // This look-up checks that the next rank has the same settings. A rank whose settings keep it on one node
  // would never enter the second fence, and the job would hang.
  card_of((job_.self + 1) % job_.size);
  const std::string need =
      fmt::format("on {}, this job needs {}, because {}", host_name(), fallback_row.title, why_fallback_);
  if (!allows(fallback_row))
    throw_setup_error("{}, but VERBENA_NETMOD is \"{}\"; add {} to it", need, netmods.get(),
                      fallback_row.name);
  job_.address_of = [this](Peer peer) { return directory_.look_up(fallback_row.name, peer); };
  try {
    std::string unused;
    fallback = fallback_row.open(job_, true, unused);
    rdma = fallback.get();
  } catch (const std::runtime_error& error) {
    throw_setup_error("{}, but {}", need, error.what());
  }
}

// Every rank finds a reason, or none does: either all have one kind of fabric, or each sees another kind.
std::string Netmods::reason_for_fallback() {
  if (card_.fabric.empty()) return {};
  kinds_ = kinds_in_job();
  if (card_.fabric == only_fallback) return why_no_fabric_;
  for (const auto& [kind, rank] : kinds_) {
    if (kind == card_.fabric) continue;
    if (!fabric) return why_no_fabric_;
    return kind == only_fallback || kind == only_local
               ? fmt::format("rank {} has no RDMA device open", rank)
               : fmt::format("rank {} is on {} and this one on {}", rank, kind, card_.fabric);
  }
  return {};
}

// The kinds of fabric that the job's ranks have, from the best to the worst.
std::vector<Netmods::Kind> Netmods::kinds_in_job() {
  std::vector<std::string_view> names(netmod::fabrics.begin(), netmod::fabrics.end());
  names.insert(names.end(), {only_fallback, only_local});
  std::vector<Kind> kinds;
  for (const std::string_view name : names) {
    const auto rank =
        name == card_.fabric ? job_.self : parse_integer(directory_.someone_with(name).value_or(""));
    if (rank) kinds.push_back({name, static_cast<Peer>(*rank)});
  }
  return kinds;
}

std::string Netmods::own_shortfall() const {
  const std::string who = fmt::format("rank {} on {}", job_.self, host_name());
  if (!fabric) return fmt::format("{} has no RDMA port to use: {}", who, why_no_fabric_);
  const std::string down = netmod::verbs::inactive_ports();
  return fmt::format("{} uses {}, and other ranks {}{}", who, fabric->device_text(), kinds_.front().name,
                     down.empty() ? "" : "; there, " + down);
}

// Only rank 0 warns, however many ranks have fallen back. The ranks with the worst kind of fabric tell it
// why.
void Netmods::publish_fallback() {
  const bool mixed = kinds_.size() > 1 && std::ranges::count(netmod::fabrics, kinds_.front().name) != 0;
  if (mixed && card_.fabric == kinds_.back().name) directory_.put(shortfall_key, own_shortfall());
  directory_.publish(fallback_row.name, fallback->address());
  if (job_.self != 0) return;
  if (mixed) {
    warn(
        "{}. Messages between such ranks and the others, and all one-sided calls between nodes, go through "
        "{} ({}), which "
        "may be far slower; mend that host or leave it out, and find any others with verbena-bench --check",
        directory_.look_up(shortfall_key, kinds_.back().rank), fallback_row.title, fallback->device_text());
  } else if (allows_fabric_ && !card_.fabric.empty() && !netmod::verbs::inactive_ports().empty()) {
    warn(
        "{}. No other rank has one either, so the job goes through {} ({}), which may be far slower; if that "
        "is "
        "meant, set VERBENA_NETMOD={},{}",
        own_shortfall(), fallback_row.title, fallback->device_text(), local_row.name, fallback_row.name);
  }
}

void Netmods::expect_departures() const {
  if (fabric) fabric->expect_departures();
  if (fallback) fallback->expect_departures();
  if (late_fabric_ != nullptr) late_fabric_->expect_departures();
}

// Whoever shares a segment can read and write all its messages, so the user must be the same. The map of ids
// tells apart users that have one id in their containers.
std::uint64_t Netmods::host_key() const {
  if (!use_local) return 0;
  std::string ids;
  std::getline(std::ifstream("/proc/self/uid_map"), ids, '\0');
  const auto place = std::ranges::lower_bound(job_.neighbours, job_.self) - job_.neighbours.begin();
  const std::string part = parts.empty() ? "" : parts[place % parts.size()];
  return std::hash<std::string>{}(
             fmt::format("{} {} {} {} {}", own_host(), NodeSocket::network(), geteuid(), ids, part)) |
         1;
}

netmod::Netmod* Netmods::fabric_for_remote_jobs(const std::function<void(netmod::Netmod&)>& open_contexts) {
  if (!card_.fabric.empty() || fallback) return fabric.get();
  netmod::Job job = job_;
  job.address_of = [](Peer peer) { return address_from_card(peer, Role::fabric); };
  try {
    for (const Row& row : netmod::table) {
      if (row.role == Role::fabric && allows(row) && late_fabric_ == nullptr)
        late_fabric_ = row.open(job, true, why_no_fabric_).release();
    }
    if (late_fabric_ != nullptr) open_contexts(*late_fabric_);
  } catch (const std::runtime_error& error) {
    warn_once_on_host("fabric for other jobs",
                      fmt::format("other jobs' nodes will be reached over TCP, because {}", error.what()));
    return nullptr;
  }
  VB_LOG(device, "for other jobs on other nodes: {}",
         late_fabric_ != nullptr ? late_fabric_->device_text() : "TCP, because " + why_no_fabric_);
  return late_fabric_;
}

BusinessCard Netmods::card_of(Peer peer) {
  BusinessCard theirs = peer == job_.self ? card_ : directory_.look_up(peer);
  if (theirs.layout != card_.layout)
    abort_job("rank {} has another VERBENA_NETMOD or VERBENA_NODE_SPLIT; give all ranks the same", peer);
  return theirs;
}

netmod::Netmod& Netmods::remote(Peer peer) {
  if (fabric && (!fallback || card_of(peer).fabric == card_.fabric)) return *fabric;
  return fallback ? *fallback : *local;
}

std::string Netmods::reason_for(const netmod::Netmod& chosen) const {
  if (&chosen == fabric.get()) return "it is on another node with " + card_.fabric;
  if (&chosen == local.get()) return "it is in another part of this host, and " + why_no_fabric_;
  return fabric ? "it has no " + card_.fabric : "it is on another node, and " + why_fallback_;
}

std::string Netmods::explain(std::size_t on_node) const {
  std::string text = fmt::format("on {}, uses {} within its node of {} rank{}", host_name(), local->name(),
                                 on_node, on_node == 1 ? "" : "s");
  if (fabric) {
    text += fmt::format("; {} ({}) to other nodes{}", fabric->name(), fabric->device_text(),
                        fallback ? " on " + card_.fabric : "");
  }
  if (fallback) {
    text += fmt::format("; {} ({}) {}, because {}", fallback->name(), fallback->device_text(),
                        fabric ? "to the rest and for windows" : "to other nodes", why_fallback_);
  } else if (!fabric && card_.fabric.empty()) {
    text += "; no network, because the job has no other node";
  } else if (!fabric) {
    text += fmt::format("; {} to the other parts of its host too, because {}", local->name(), why_no_fabric_);
  }
  return text;
}

}  // namespace vb::runtime
