// Every netmod. The runtime opens and chooses them by their rows here. Only `fabric` may have several rows.
#pragma once

#include <algorithm>

#include "netmod/netmod.hpp"

namespace vb::netmod {

enum class Role : std::uint8_t {
  node,         // Reaches the ranks of this node, and this process itself. Always open.
  fabric,       // Reaches ranks on the same kind of fabric. The first row that finds a device is taken.
  fallback,     // Reaches any rank. It is opened on all ranks if two of them have no fabric in common.
  remote_jobs,  // Reaches the processes of other jobs that no other netmod does. It has its own way to open.
};

// Throws if a setting is wrong or a system call fails. For the role `fabric` it returns null and sets
// `why_not` if the host has no usable device, or if `need` is false. A device that the user named is checked
// even then.
using Open = std::unique_ptr<Netmod>(Job job, bool need, std::string& why_not);
Open open_shm, open_verbs, open_ucx;

struct Row {
  std::string_view name;   // In VERBENA_NETMOD, and in the names of counters.
  std::string_view title;  // In messages.
  Role role;
  Open* open;
};
inline constexpr std::array table{
    Row{"shm", "shm", Role::node, open_shm},
    Row{"verbs", "verbs", Role::fabric, open_verbs},
    Row{"ucx", "UCX", Role::fallback, open_ucx},
    Row{"tcp", "TCP", Role::remote_jobs, nullptr},
};

// The values that `Netmod::fabric` may return.
inline constexpr std::string_view infiniband = "InfiniBand", roce = "RoCE";
inline constexpr std::array fabrics{infiniband, roce};

// Returns the table's size for a netmod that has no row, such as one made by a test.
constexpr std::size_t row_number(std::string_view name) {
  return static_cast<std::size_t>(std::ranges::find(table, name, &Row::name) - table.begin());
}
constexpr const Row& first_row(Role role) { return *std::ranges::find(table, role, &Row::role); }

}  // namespace vb::netmod
