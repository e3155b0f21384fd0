#include "api/error_codes.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <mutex>

#include "base/error.hpp"
#include "mpi-ext.h"

namespace vb::api {
namespace {

struct StandardClass {
  int code;
  const char* name;
  const char* meaning;
};

#define CLASS(name, meaning) \
  StandardClass { MPI_##name, "MPI_" #name, meaning }
constexpr std::array classes{
    CLASS(SUCCESS, "no error"),
    CLASS(ERR_BUFFER, "invalid buffer"),
    CLASS(ERR_COUNT, "invalid count"),
    CLASS(ERR_TYPE, "invalid datatype"),
    CLASS(ERR_TAG, "invalid tag"),
    CLASS(ERR_COMM, "invalid communicator"),
    CLASS(ERR_RANK, "invalid rank"),
    CLASS(ERR_REQUEST, "invalid request"),
    CLASS(ERR_ROOT, "invalid root"),
    CLASS(ERR_GROUP, "invalid group"),
    CLASS(ERR_OP, "invalid operation"),
    CLASS(ERR_TOPOLOGY, "invalid topology"),
    CLASS(ERR_DIMS, "invalid dimensions"),
    CLASS(ERR_ARG, "invalid argument"),
    CLASS(ERR_UNKNOWN, "unknown error"),
    CLASS(ERR_TRUNCATE, "the message is longer than its receive buffer"),
    CLASS(ERR_OTHER, "an error of no other class"),
    CLASS(ERR_INTERN, "internal error"),
    CLASS(ERR_PENDING, "the request is still pending"),
    CLASS(ERR_IN_STATUS, "the error codes are in the statuses"),
    CLASS(ERR_ACCESS, "permission denied"),
    CLASS(ERR_AMODE, "invalid file access mode"),
    CLASS(ERR_ASSERT, "invalid assertion"),
    CLASS(ERR_BAD_FILE, "invalid file name"),
    CLASS(ERR_BASE, "invalid base address"),
    CLASS(ERR_CONVERSION, "a data conversion function failed"),
    CLASS(ERR_DISP, "invalid displacement"),
    CLASS(ERR_DUP_DATAREP, "the data representation is already defined"),
    CLASS(ERR_FILE_EXISTS, "the file exists"),
    CLASS(ERR_FILE_IN_USE, "the file is in use"),
    CLASS(ERR_FILE, "invalid file handle"),
    CLASS(ERR_INFO_KEY, "invalid info key"),
    CLASS(ERR_INFO_NOKEY, "no such info key"),
    CLASS(ERR_INFO_VALUE, "invalid info value"),
    CLASS(ERR_INFO, "invalid info object"),
    CLASS(ERR_IO, "input or output failed"),
    CLASS(ERR_KEYVAL, "invalid attribute key"),
    CLASS(ERR_LOCKTYPE, "invalid lock type"),
    CLASS(ERR_NAME, "no such service name"),
    CLASS(ERR_NO_MEM, "out of memory"),
    CLASS(ERR_NOT_SAME, "the ranks' arguments or calls differ"),
    CLASS(ERR_NO_SPACE, "out of space"),
    CLASS(ERR_NO_SUCH_FILE, "no such file"),
    CLASS(ERR_PORT, "invalid port name"),
    CLASS(ERR_QUOTA, "quota exceeded"),
    CLASS(ERR_READ_ONLY, "the file or file system is read-only"),
    CLASS(ERR_RMA_ATTACH, "the memory cannot be attached"),
    CLASS(ERR_RMA_CONFLICT, "conflicting accesses to a window"),
    CLASS(ERR_RMA_RANGE, "the target memory is outside the window"),
    CLASS(ERR_RMA_SHARED, "the memory cannot be shared"),
    CLASS(ERR_RMA_SYNC, "wrong synchronization of one-sided calls"),
    CLASS(ERR_SERVICE, "invalid service name"),
    CLASS(ERR_SIZE, "invalid size"),
    CLASS(ERR_SPAWN, "processes could not be spawned"),
    CLASS(ERR_UNSUPPORTED_DATAREP, "unsupported data representation"),
    CLASS(ERR_UNSUPPORTED_OPERATION, "unsupported operation"),
    CLASS(ERR_WIN, "invalid window"),
    CLASS(ERR_RMA_FLAVOR, "the window is of the wrong flavor"),
    CLASS(ERR_PROC_ABORTED, "a peer has aborted"),
    CLASS(ERR_VALUE_TOO_LARGE, "the value is too large to store"),
    CLASS(ERR_SESSION, "invalid session"),
    CLASS(ERR_ERRHANDLER, "invalid error handler"),
    CLASS(ERR_ABI, "the ABI's settings cannot be changed"),
    StandardClass{MPIX_ERR_PROC_FAILED, "MPIX_ERR_PROC_FAILED", "a process has failed"},
    StandardClass{MPIX_ERR_PROC_FAILED_PENDING, "MPIX_ERR_PROC_FAILED_PENDING",
                  "a process that might have sent the message has failed, and the receive is still posted"},
    StandardClass{MPIX_ERR_REVOKED, "MPIX_ERR_REVOKED", "the communicator is revoked"},
    CLASS(T_ERR_CANNOT_INIT, "the tool interface cannot be initialized"),
    CLASS(T_ERR_NOT_ACCESSIBLE, "not accessible now"),
    CLASS(T_ERR_NOT_INITIALIZED, "the tool interface is not initialized"),
    CLASS(T_ERR_NOT_SUPPORTED, "not supported"),
    CLASS(T_ERR_MEMORY, "out of memory"),
    CLASS(T_ERR_INVALID, "invalid use of the tool interface"),
    CLASS(T_ERR_INVALID_INDEX, "invalid index"),
    CLASS(T_ERR_INVALID_ITEM, "invalid item"),
    CLASS(T_ERR_INVALID_SESSION, "invalid tool session"),
    CLASS(T_ERR_INVALID_HANDLE, "invalid handle"),
    CLASS(T_ERR_INVALID_NAME, "invalid name"),
    CLASS(T_ERR_OUT_OF_HANDLES, "no handle is left"),
    CLASS(T_ERR_OUT_OF_SESSIONS, "no tool session is left"),
    CLASS(T_ERR_CVAR_SET_NOT_NOW, "the variable cannot be set now"),
    CLASS(T_ERR_CVAR_SET_NEVER, "the variable cannot be set any more"),
    CLASS(T_ERR_PVAR_NO_WRITE, "the variable cannot be written or reset"),
    CLASS(T_ERR_PVAR_NO_STARTSTOP, "the variable cannot be started or stopped"),
    CLASS(T_ERR_PVAR_NO_ATOMIC, "the variable cannot be read and reset at once"),
    CLASS(ERR_LASTCODE, "the last predefined error code"),
};
#undef CLASS

constexpr int class_limit = 64;
constexpr int first_place = MPI_T_ERR_PVAR_NO_ATOMIC / class_limit + 1;
constexpr int ring_size = (MPI_ERR_LASTCODE + 1) / class_limit - first_place;
static_assert(MPI_ERR_ABI < MPI_ERR_LASTCODE % class_limit);

const StandardClass* predefined_class(int code) {
  const auto* found =
      std::find_if(classes.begin(), classes.end(), [code](const StandardClass& c) { return c.code == code; });
  return found != classes.end() ? found : nullptr;
}

struct CodeInfo {
  int error_class;
  std::optional<std::string> text;
  int codes = 0;  // If this is a user's class, how many codes belong to it.
};

struct ErrorTable {
  std::mutex mutex;
  std::map<int, CodeInfo> codes;
  std::array<int, class_limit> next_place{};
  int last_class = MPI_ERR_LASTCODE;

  bool is_user_class(int code) const {
    return code > MPI_ERR_LASTCODE && codes.contains(code) && codes.at(code).error_class == code;
  }
  CodeInfo& user_code(int code) {
    if (code <= MPI_ERR_LASTCODE || !codes.contains(code)) {
      throw_mpi_error(
          MPI_ERR_ARG,
          "{} is not from MPI_Add_error_class or MPI_Add_error_code, or was removed; pass one that is", code);
    }
    return codes.at(code);
  }
};

ErrorTable& table() {
  static ErrorTable& the = *new ErrorTable;
  return the;
}

}  // namespace

bool is_standard_class(int code) { return code > MPI_SUCCESS && code <= MPI_ERR_ABI; }

int record_error(int error_class, std::string text) {
  const std::lock_guard lock(table().mutex);
  int& place = table().next_place.at(error_class);
  const int code = (first_place + place) * class_limit + error_class;
  place = (place + 1) % ring_size;
  table().codes[code] = {error_class, std::move(text)};
  return code;
}

std::optional<int> class_of_code(int code) {
  if (predefined_class(code) != nullptr) return code;
  // The class is read from the code's bits, so that a code from another process has a class here too.
  if (code >= first_place * class_limit && code < MPI_ERR_LASTCODE && is_standard_class(code % class_limit)) {
    return code % class_limit;
  }
  const std::lock_guard lock(table().mutex);
  const auto found = table().codes.find(code);
  return found != table().codes.end() ? std::optional(found->second.error_class) : std::nullopt;
}

std::optional<std::string> error_text(int code) {
  const std::optional<int> error_class = class_of_code(code);
  if (!error_class) return std::nullopt;
  const std::lock_guard lock(table().mutex);
  const auto found = table().codes.find(code);
  if (found != table().codes.end()) return found->second.text.value_or("");
  const StandardClass* known = predefined_class(*error_class);
  return known != nullptr ? fmt::format("{}: {}", known->name, known->meaning) : "";
}

std::string error_name(int code) {
  const StandardClass* known = predefined_class(code);
  return known != nullptr ? known->name : fmt::format("error {}", code);
}

int add_user_code(std::optional<int> error_class) {
  ErrorTable& all = table();
  const std::lock_guard lock(all.mutex);
  if (error_class && all.is_user_class(*error_class)) {
    ++all.codes.at(*error_class).codes;
  } else if (error_class && !is_standard_class(*error_class)) {
    throw_mpi_error(MPI_ERR_ARG,
                    "{} is no error class; pass a predefined one, or one from MPI_Add_error_class",
                    *error_class);
  }
  const int code = std::max(MPI_ERR_LASTCODE + 0, all.codes.empty() ? 0 : all.codes.rbegin()->first) + 1;
  all.codes[code] = {error_class.value_or(code)};
  if (!error_class) all.last_class = code;
  return code;
}

void remove_user_code(int code, bool is_class) {
  ErrorTable& all = table();
  const std::lock_guard lock(all.mutex);
  const CodeInfo& entry = all.user_code(code);
  if (all.is_user_class(code) != is_class) {
    throw_mpi_error(MPI_ERR_ARG, "{0} is an error {1}; call MPI_Remove_error_{1}", code,
                    is_class ? "code" : "class");
  }
  if (entry.codes > 0)
    throw_mpi_error(MPI_ERR_ARG, "class {} still has codes; call MPI_Remove_error_code first", code);
  if (entry.text)
    throw_mpi_error(MPI_ERR_ARG, "{} still has a string; call MPI_Remove_error_string first", code);
  if (!is_class && all.is_user_class(entry.error_class)) --all.codes.at(entry.error_class).codes;
  all.codes.erase(code);
  while (all.last_class > MPI_ERR_LASTCODE && !all.is_user_class(all.last_class)) --all.last_class;
}

void set_user_text(int code, std::optional<std::string_view> text) {
  const std::lock_guard lock(table().mutex);
  CodeInfo& entry = table().user_code(code);
  if (!text && !entry.text)
    throw_mpi_error(MPI_ERR_ARG, "{} has no string; remove only one that was added", code);
  entry.text = text;
}

int* last_used_class() { return &table().last_class; }

}  // namespace vb::api
