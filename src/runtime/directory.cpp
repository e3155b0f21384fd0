#include "runtime/directory.hpp"

#include <charconv>

#include "base/error.hpp"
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

std::string fabric_key(std::string_view fabric) { return fmt::format("verbena-has-{}", fabric); }

// An address of UCX can outgrow a launcher's values. It goes in pieces, of which only the last is short.
constexpr std::size_t piece_size = 400;

}  // namespace

NodeMap Directory::find_hosts(const std::string& host) {
  const std::lock_guard lock(mutex);
  if (auto map = NodeMap::parse(launcher->process_mapping().value_or(""))) return *map;
  launcher->put(key("host", launcher->rank), encode(host));
  launcher->fence();
  std::vector<std::string> hosts;
  for (std::uint32_t peer = 0; peer < launcher->size; ++peer)
    hosts.push_back(launcher->get(key("host", peer)));
  return NodeMap::from_labels(hosts);
}

void Directory::publish(const Card& card) {
  const std::lock_guard lock(mutex);
  launcher->put(key("card", launcher->rank),
                join({encode(card.host), encode(card.layout), encode(card.shm), encode(card.verbs),
                      encode(card.fabric), encode(card.luck)},
                     "-"));
  if (!card.fabric.empty()) launcher->put(fabric_key(card.fabric), std::to_string(launcher->rank));
  launcher->fence();
}

Card Directory::look_up(std::uint32_t peer) {
  const std::lock_guard lock(mutex);
  const std::vector<std::string> fields = split(launcher->get(key("card", peer)), '-');
  if (fields.size() != 6)
    refuse("rank {} runs another MPI library; link every program of the job to this one", peer);
  return {decode(fields[0]), decode(fields[1]), decode(fields[2]),
          decode(fields[3]), decode(fields[4]), decode(fields[5])};
}

std::optional<std::string> Directory::someone_with(std::string_view fabric) {
  const std::lock_guard lock(mutex);
  return launcher->find(fabric_key(fabric));
}

void Directory::publish_ucx(const std::string& address) {
  const std::lock_guard lock(mutex);
  for (std::size_t at = 0; at <= address.size(); at += piece_size)
    launcher->put(key(fmt::format("ucx{}", at), launcher->rank), encode(address.substr(at, piece_size)));
  launcher->fence();
}

std::string Directory::look_up_ucx(std::uint32_t peer) {
  const std::lock_guard lock(mutex);
  std::string address;
  for (std::size_t at = 0; at == address.size(); at += piece_size)
    address += decode(launcher->get(key(fmt::format("ucx{}", at), peer)));
  return address;
}

}  // namespace vb::runtime
