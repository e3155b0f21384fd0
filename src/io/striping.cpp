#include "io/striping.hpp"

#include <fcntl.h>
#include <linux/limits.h>
#include <sys/ioctl.h>
#include <sys/xattr.h>

#include <array>
#include <vector>

#include "base/bytes.hpp"
#include "base/descriptor.hpp"

namespace vb::io {
namespace {

constexpr std::uint32_t plain_magic = 0x0bd10bd0, pool_magic = 0x0bd30bd0, composite_magic = 0x0bd60bd0;

// struct lov_user_md_v1, with which the layout of a file in a pool starts too.
struct PlainLayout {
  std::uint32_t magic = plain_magic, pattern = 0;
  std::array<std::uint64_t, 2> object{};
  std::uint32_t stripe_size;
  std::uint16_t stripe_count, first_server = 0xffff;  // Any.
};

// Where struct lov_comp_md_v1 has the count of its entries and the entries, and where each of these has the
// offset of its plain layout.
constexpr std::size_t entry_count_at = 14, entries_at = 32, entry_size = 48, entry_offset_at = 24;

}  // namespace

Striping lustre_striping(int file) {
  std::vector<std::byte> bytes(XATTR_SIZE_MAX);
  if (fgetxattr(file, "lustre.lov", bytes.data(), bytes.size()) <= 0) return {};
  std::size_t at = 0;
  if (load<std::uint32_t>(bytes.data()) == composite_magic) {
    const std::size_t entries = load<std::uint16_t>(&bytes[entry_count_at]);
    if (entries == 0 || entries_at + entries * entry_size > bytes.size()) return {};
    at = load<std::uint32_t>(&bytes[entries_at + (entries - 1) * entry_size + entry_offset_at]);
    if (at + sizeof(PlainLayout) > bytes.size()) return {};
  }
  const auto layout = load<PlainLayout>(&bytes[at]);
  if (layout.magic != plain_magic && layout.magic != pool_magic) return {};
  // A part that has not been written yet may still ask for all servers.
  return {layout.stripe_size, layout.stripe_count <= lustre_most_factor ? layout.stripe_count : 0};
}

bool create_on_lustre(const std::string& path, unsigned permissions, Striping striping) {
  constexpr int without_layout = O_NOCTTY | O_ASYNC;  // O_LOV_DELAY_CREATE.
  const Descriptor file(
      open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC | without_layout, permissions));
  if (!file) return false;
  PlainLayout layout{.stripe_size = static_cast<std::uint32_t>(striping.unit),
                     .stripe_count = static_cast<std::uint16_t>(striping.factor)};
  ioctl(file.get(), _IOW('f', 154, long), &layout);  // LL_IOC_LOV_SETSTRIPE.
  return true;
}

}  // namespace vb::io
