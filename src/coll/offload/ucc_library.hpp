// UCC itself, loaded at its first use and kept until the process ends.
#pragma once

#include <string>

#include "coll/offload/ucc_abi.hpp"

namespace vb::coll::offload::ucc {

struct Library : Functions {
  // With `switch_only` UCC must have its SHARP component, and will decline what it would do in software.
  // Only the first call's argument counts.
  static const Library& get(bool switch_only);

  std::string problem;  // Why it cannot be used; empty if it can.
  Handle handle = nullptr, context_config = nullptr;
  bool threads = false;  // Whether several threads may call it.
};

// As the TUNE setting of one of UCC's transports, this makes it decline every collective that Verbena offers.
inline constexpr const char* no_collectives = "allreduce,barrier,bcast:0";

}  // namespace vb::coll::offload::ucc
