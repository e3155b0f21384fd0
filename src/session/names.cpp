#include "session/names.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <optional>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/random.hpp"
#include "base/setting.hpp"
#include "mpi_types.h"

namespace vb::session {
namespace {

namespace fs = std::filesystem;

TextSetting name_directory{
    Category::runtime, "name_directory", "", "a folder's path",
    "Where MPI_Publish_name keeps names; all jobs that use them must see it. If blank, "
    "~/.verbena-names."};

fs::path folder() {
  if (!name_directory.get().empty()) return name_directory.get();
  const char* home = std::getenv("HOME");
  if (home == nullptr)
    throw_mpi_error(MPI_ERR_OTHER, "HOME is not set; set it or {}", name_directory.variable());
  return fs::path(home) / ".verbena-names";
}

// A service's name is any text, so its file is named by the FNV-1a hash. The file holds the service's name, a
// null character and the port's name.
fs::path file_of(std::string_view service) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char letter : service) hash = (hash ^ letter) * 0x100000001b3;
  return folder() / fmt::format("{:016x}", hash);
}

std::optional<std::string> port_of(std::string_view service) {
  std::ifstream file(file_of(service));
  std::string stored, port;
  if (!std::getline(file, stored, '\0') || stored != service) return std::nullopt;
  std::getline(file, port, '\0');
  return port;
}

}  // namespace

// It replaces any earlier entry, which may be left from a job that failed.
void publish_name(std::string_view service, std::string_view port) {
  if (port.size() >= MPI_MAX_PORT_NAME)
    throw_mpi_error(MPI_ERR_PORT, "port_name has {} characters; pass a name from MPI_Open_port", port.size());
  mkdir(folder().c_str(), 0700);
  const fs::path draft = folder() / fmt::format("draft-{:x}", random_number());
  // It is private from the start: whoever opened it before a chmod could read it afterwards.
  const Descriptor created(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  std::ofstream file;
  if (created) file.open(draft);
  file << service << '\0' << port;
  file.close();
  if (file && std::rename(draft.c_str(), file_of(service).c_str()) == 0) return;
  const int error = errno;
  unlink(draft.c_str());
  throw_mpi_error(MPI_ERR_SERVICE, "cannot write to {}: {}; set {} to a folder that can be",
                  folder().string(), errno_text(error), name_directory.variable());
}

void unpublish_name(std::string_view service, std::string_view port) {
  if (port_of(service) != port || std::remove(file_of(service).c_str()) != 0)
    throw_mpi_error(MPI_ERR_SERVICE,
                    "\"{:.80}\" is not published for that port; pass what MPI_Publish_name was given",
                    service);
}

std::string look_up_name(std::string_view service) {
  const auto port = port_of(service);
  if (!port) {
    throw_mpi_error(MPI_ERR_NAME, "\"{:.80}\" is not published in {}; publish it first, with the same {}",
                    service, folder().string(), name_directory.variable());
  }
  return *port;
}

}  // namespace vb::session
