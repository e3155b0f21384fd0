// Reports this process's death, for launchers that would leave the job hanging or not name the rank. It is a
// small process beside the rank that waits for a socket to close, so a rank stopped in a debugger is safe.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace vb::runtime {

// Time enough for a line to get from a task to srun. srun shows each node's output as it arrives, and stops
// reading once the step has been killed.
inline constexpr std::chrono::duration<double> slurm_output_delay{0.25};

// Once for each process; the watch starts armed. If the process ends while it is armed, the watch names
// `rank` on standard error, and writes `abort_request` to the descriptor `launcher`, which it keeps open
// until then.
void start_death_watch(std::uint32_t rank, int launcher = -1, const std::string& abort_request = "");
// Does nothing if no watch was started.
void arm_death_watch(bool armed);
// Disarms it for good.
void stop_death_watch();

}  // namespace vb::runtime
