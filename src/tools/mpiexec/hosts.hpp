// Lists of hosts, as users and Slurm write them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace vb::mpiexec {

inline constexpr int max_ranks = 1 << 20;

struct Host {
  std::string name;
  int slots = 0, max_slots = 0;  // 0 if not given.
};

// Entries such as "a", "a:2", "a slots=2 max_slots=4" and "a[01-16,20]", between commas or line breaks.
// Throws on anything else, and names `source` as the place of the mistake.
std::vector<Host> parse_hosts(std::string_view list, std::string_view source);
// With both -hostfile and -host, the second selects among the file's hosts, which keep their slots unless it
// gives others.
std::vector<Host> select_hosts(const std::vector<Host>& listed, const std::vector<Host>& named);

}  // namespace vb::mpiexec
