#include "runtime/bootstrap/directory.hpp"

#include <charconv>
#include <cmath>
#include <fstream>

#include "base/error.hpp"
#include "base/host.hpp"
#include "base/text.hpp"

namespace vb::runtime {
namespace {

// Launchers break on spaces and semicolons, and on empty values.
std::string encode(std::string_view bytes) {
  std::string text = "x";
  for (const char byte : bytes) text += fmt::format("{:02x}", static_cast<unsigned char>(byte));
  return text;
}

std::string decode(std::string_view text) {
  std::string bytes;
  for (std::size_t at = 1; at + 2 <= text.size(); at += 2) {
    unsigned char byte = 0;
    std::from_chars(&text[at], &text[at] + 2, byte, 16);
    bytes += static_cast<char>(byte);
  }
  return bytes;
}

std::string key(std::string_view what, std::uint32_t peer) {
  return fmt::format("verbena-{}-{}", what, peer);
}

std::string mark_key(std::string_view word) { return fmt::format("verbena-has-{}", word); }

// A UCX address, or the card of a rank with many rails, can be longer than a launcher's values may be. It is
// split into chunks, of which only the last is short.
constexpr std::size_t chunk_size = 800;

std::string chunk_key(std::string_view what, std::size_t at, std::uint32_t peer) {
  return key(at == 0 ? std::string(what) : fmt::format("{}{}", what, at), peer);
}

// Each chunk ends in a dot, so that none is empty.
void put_text(Launcher& launcher, std::string_view what, const std::string& text) {
  for (std::size_t at = 0; at <= text.size(); at += chunk_size)
    launcher.put(chunk_key(what, at, launcher.rank), text.substr(at, chunk_size) + '.');
}

std::string get_text(Launcher& launcher, std::string_view what, std::uint32_t peer) {
  std::string text;
  for (std::size_t at = 0; at == text.size(); at += chunk_size) {
    const std::string chunk = launcher.get(chunk_key(what, at, peer));
    text += chunk.substr(0, chunk.rfind('.'));
  }
  return text;
}

}  // namespace

// A host name says little, since containers set their own. One kernel may run several of Slurm's nodes.
std::string own_host() {
  std::string kernel;
  if (!(std::ifstream("/proc/sys/kernel/random/boot_id") >> kernel)) kernel = host_name();
  const char* slurm_node = std::getenv("SLURMD_NODENAME");
  return kernel + (slurm_node != nullptr ? slurm_node : "");
}

const NodeMap& Directory::find_hosts() {
  const std::lock_guard lock(mutex);
  if (auto map = NodeMap::parse(launcher->process_mapping().value_or(""))) return hosts = *map;
  launcher->put(key("host", launcher->rank), encode(own_host()));
  launcher->fence();
  std::vector<std::string> labels;
  for (std::uint32_t peer = 0; peer < launcher->size; ++peer)
    labels.push_back(launcher->get(key("host", peer)));
  return hosts = NodeMap::from_labels(labels);
}

void Directory::publish(const BusinessCard& card) {
  const std::lock_guard lock(mutex);
  put_text(*launcher, "card",
           join({encode(card.layout), encode(card.local_address), encode(card.fabric_address),
                 encode(card.fabric), encode(card.job_nonce), encode(card.megabits), encode(card.gpus)},
                "-"));
  if (launcher->has_common_keys() && !card.fabric.empty())
    launcher->put(mark_key(card.fabric), std::to_string(launcher->rank));
  launcher->fence();
  if (!launcher->has_common_keys()) collect_fabrics();
}

// One more fence. The first of each batch of ranks sums up the batch, and all ranks read the sums. Batches
// are long because a node's ranks share one server, and few nodes have a rank that sums up.
void Directory::collect_fabrics() {
  const std::uint32_t size = launcher->size, rank = launcher->rank;
  const std::uint32_t batch = std::max<std::uint32_t>(2048, static_cast<std::uint32_t>(std::sqrt(size)));
  std::map<std::string, std::uint32_t> seen;
  for (std::uint32_t peer = rank; rank % batch == 0 && peer < std::min(size, rank + batch); ++peer)
    seen.try_emplace(read_card(peer).fabric, peer);
  std::string sum;
  for (const auto& [fabric, peer] : seen) sum += fmt::format("{} {},", peer, fabric);
  // Every rank puts, because a fence carries data only for ranks that have.
  launcher->put(key("fabrics", rank), encode(sum));
  launcher->fence();
  for (std::uint32_t first = 0; first < size; first += batch) {
    for (const std::string& entry : split(decode(launcher->get(key("fabrics", first))))) {
      if (const std::size_t space = entry.find(' '); space != std::string::npos)
        fabrics_.try_emplace(entry.substr(space + 1), entry.substr(0, space));
    }
  }
}

BusinessCard Directory::look_up(std::uint32_t peer) {
  const std::lock_guard lock(mutex);
  return read_card(peer);
}

BusinessCard Directory::read_card(std::uint32_t peer) {
  const std::vector<std::string> fields = split(get_text(*launcher, "card", peer), '-');
  if (fields.size() != 7)
    throw_setup_error("rank {} runs another MPI library; link every program of the job to this one", peer);
  return {decode(fields[0]), decode(fields[1]), decode(fields[2]), decode(fields[3]),
          decode(fields[4]), decode(fields[5]), decode(fields[6])};
}

void Directory::mark(std::string_view word) {
  const std::lock_guard lock(mutex);
  launcher->put(mark_key(word), std::to_string(launcher->rank));
}

std::optional<std::string> Directory::someone_with(std::string_view word) {
  const std::lock_guard lock(mutex);
  if (const auto known = fabrics_.find(word); known != fabrics_.end()) return known->second;
  return launcher->find(mark_key(word));
}

void Directory::publish(std::string_view what, const std::string& bytes) {
  put(what, bytes);
  fence();
}

void Directory::put(std::string_view what, const std::string& bytes) {
  const std::lock_guard lock(mutex);
  put_text(*launcher, what, encode(bytes));
}

void Directory::fence() {
  const std::lock_guard lock(mutex);
  launcher->fence();
}

std::string Directory::look_up(std::string_view what, std::uint32_t peer) {
  const std::lock_guard lock(mutex);
  return decode(get_text(*launcher, what, peer));
}

Descriptor Directory::socket_from_launcher() {
  const std::lock_guard lock(mutex);
  return launcher->make_socket();
}

}  // namespace vb::runtime
