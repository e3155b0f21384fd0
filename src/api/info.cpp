// Info objects. These calls work at any time.
#include "api/strings.hpp"
#include "session/launch_info.hpp"

namespace vb::api {
namespace {

using comm::Info;

std::string_view checked_key(std::string_view key) {
  if (key.empty() || key.size() >= MPI_MAX_INFO_KEY) {
    throw_mpi_error(MPI_ERR_INFO_KEY, "the key has {} characters; use 1 to {}", key.size(),
                    MPI_MAX_INFO_KEY - 1);
  }
  return key;
}

void info_create(MPI_Info& info) { info = grant(*make<Info>()); }
void info_create_env(int argc, char** argv, MPI_Info& info) {
  info = grant(*session::launch_info(checked_array(argv, argv != nullptr ? argc : 0, "argv")));
}
void info_dup(const Info& info, MPI_Info& copy) { copy = grant(*make<Info>(info.entries())); }

void info_free(MPI_Info& info) {
  if (info == MPI_INFO_ENV)
    throw_mpi_error(MPI_ERR_INFO, "MPI_INFO_ENV cannot be freed; free only info objects that you made");
  revoke<Info>(info, "info");
}

void info_set(Info& info, std::string_view key, std::string_view value) {
  if (value.size() >= MPI_MAX_INFO_VAL) {
    throw_mpi_error(MPI_ERR_INFO_VALUE, "the value has {} characters; shorten it to {}", value.size(),
                    MPI_MAX_INFO_VAL - 1);
  }
  info.set(checked_key(key), value);
}

void info_delete(Info& info, std::string_view key) {
  if (!info.erase(checked_key(key)))
    throw_mpi_error(MPI_ERR_INFO_NOKEY, "there is no key '{}'; delete only keys that are set", key);
}

std::optional<std::string> look_up(const Info& info, std::string_view key, int& flag) {
  std::optional<std::string> value = info.get(checked_key(key));
  flag = value ? 1 : 0;
  return value;
}

void info_get_string(const Info& info, std::string_view key, int& buflen, char* out, int& flag) {
  if (const auto value = look_up(info, key, flag)) return_string(*value, out, buflen);
}
void info_get(const Info& info, std::string_view key, int valuelen, char* out, int& flag) {
  if (const auto value = look_up(info, key, flag))
    copy_string(*value, out, static_cast<std::size_t>(valuelen) + 1);
}
void info_get_valuelen(const Info& info, std::string_view key, int& valuelen, int& flag) {
  if (const auto value = look_up(info, key, flag)) valuelen = static_cast<int>(value->size());
}

void info_get_nkeys(const Info& info, int& count) { count = static_cast<int>(info.size()); }
void info_get_nthkey(const Info& info, int n, char* out) {
  const std::optional<std::string> key = info.key(static_cast<std::size_t>(n));
  if (!key) throw_mpi_error(MPI_ERR_ARG, "n is {}, but there are {} keys; count them from 0", n, info.size());
  copy_string(*key, out, MPI_MAX_INFO_KEY);
}

}  // namespace
}  // namespace vb::api

#include "entries/info.inc"
