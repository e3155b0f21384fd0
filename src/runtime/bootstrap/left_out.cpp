// What stands in for a launcher's client in a build without it.
#include "base/error.hpp"
#include "runtime/bootstrap/launcher.hpp"

namespace vb::runtime {

#ifdef VERBENA_WITHOUT_PMI2
// Slurm's plug-in for PMI-2 also answers in PMI-1.
std::unique_ptr<Launcher> connect_pmi2(int descriptor) { return connect_pmi1(descriptor); }
#endif

#ifdef VERBENA_WITHOUT_PMIX
std::unique_ptr<Launcher> connect_pmix() {
  throw_setup_error("this Verbena was built with -DPMIX=OFF; start the job with mpiexec or srun --mpi=pmi2");
}
std::string pmix_version() { return "left out of this build"; }
#endif

}  // namespace vb::runtime
