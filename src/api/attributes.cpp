// Attributes and names of communicators, datatypes and windows.
#include "comm/attributes.hpp"

#include "api/checks.hpp"
#include "api/error_codes.hpp"
#include "api/fortran.hpp"
#include "api/handle_kinds.hpp"
#include "mpi-ext.h"
#include "protocol/envelope.hpp"
#include "rma/window.hpp"
#include "runtime/fault/faults.hpp"
#include "runtime/runtime.hpp"

namespace vb::api {
namespace {

using comm::Keyval;
using comm::Value;

Value value_of(void* given) {
  if (given != &MPIX_F_attribute) return {given};
  const auto integer = std::make_shared<Count>(MPIX_F_attribute);
  return {integer.get(), integer};
}

// Returns the value as C sees it, and stores the value as Fortran sees it in MPIX_F_attribute.
void* expose_value(const Value& value) {
  MPIX_F_attribute = value.integer ? *value.integer : reinterpret_cast<MPI_Aint>(value.pointer);
  return value.pointer;
}

// How C's callbacks are called, for objects with handles of type H.
template <class H>
struct CCallbacks {
  using Copy = int(H, int, void*, void*, void*, int*);
  using Destroy = int(H, int, void*, void*);

  static int copy(Keyval& keyval, Handle object, const Value& value, std::optional<Value>& copied) {
    // The ABI's MPI_*_DUP_FN are all the same constant, and cannot be called.
    if (keyval.copy == reinterpret_cast<Keyval::Function>(MPI_COMM_DUP_FN)) {
      copied = value;
      return MPI_SUCCESS;
    }
    void* result = nullptr;
    int flag = 0;
    const int code =
        reinterpret_cast<Copy*>(keyval.copy)(AnyHandle{object}, static_cast<int>(keyval.handle()),
                                             keyval.extra_state, expose_value(value), &result, &flag);
    if (flag != 0) copied = result == value.pointer ? value : value_of(result);
    return code;
  }
  static int destroy(Keyval& keyval, Handle object, const Value& value) {
    return reinterpret_cast<Destroy*>(keyval.destroy)(AnyHandle{object}, static_cast<int>(keyval.handle()),
                                                      expose_value(value), keyval.extra_state);
  }
  static constexpr Keyval::Convention convention{copy, destroy};
};

template <class H>
void create_keyval(typename CCallbacks<H>::Copy* copy, int (*destroy)(H, int, void*, void*), int& number,
                   void* extra_state) {
  number = static_cast<int>(make<Keyval>(kind_of(H{}), CCallbacks<H>::convention,
                                         reinterpret_cast<Keyval::Function>(copy),
                                         reinterpret_cast<Keyval::Function>(destroy), extra_state)
                                ->grant());
}

Keyval& checked_keyval(int number, Kind kind) {
  auto* keyval = find<Keyval>(static_cast<Handle>(number));
  if (keyval == nullptr) {
    throw_mpi_error(
        MPI_ERR_KEYVAL,
        "attribute key {} is invalid, freed, or predefined and not for this use; pass a key that you created",
        number);
  }
  if (keyval->serves != kind) {
    throw_mpi_error(MPI_ERR_KEYVAL,
                    "attribute key {} is for another kind of object; create one with the matching call",
                    number);
  }
  return *keyval;
}

// Delete callbacks commonly free their own key, once for each object, so a key still in use may be freed
// again.
void free_keyval(int& number, Kind kind) {
  static_cast<void>(checked_keyval(number, kind).revoke());
  number = MPI_KEYVAL_INVALID;
}
void comm_free_keyval(int& number) { free_keyval(number, Kind::comm); }
void type_free_keyval(int& number) { free_keyval(number, Kind::datatype); }
void win_free_keyval(int& number) { free_keyval(number, Kind::win); }

// The standard puts these on MPI_COMM_WORLD; a session has none, so every communicator answers.
std::optional<void*> environment_attribute(int number) {
  static std::array<std::pair<int, int>, 7> fixed{
      {{MPI_TAG_UB, protocol::max_tag},
       {MPI_IO, MPI_ANY_SOURCE},
       {MPI_HOST, MPI_PROC_NULL},
       {MPI_WTIME_IS_GLOBAL, 0},
       {MPIX_FT, runtime::tolerates_faults() ? 1 : 0},
       {MPI_APPNUM, runtime::app_number()},
       {MPI_UNIVERSE_SIZE, static_cast<int>(runtime::job_size())}}};
  for (auto& [key, value] : fixed) {
    if (key == number) return &value;
  }
  return number == MPI_LASTUSEDCODE ? std::optional<void*>(last_used_class()) : std::nullopt;
}

void get_attr(Annotated& object, int number, void*& value, int& flag) {
  const bool for_fortran = static_cast<void*>(&value) == &MPIX_F_attribute;
  std::optional<void*> predefined;
  if (object.kind() == Kind::comm) predefined = environment_attribute(number);
  if (object.kind() == Kind::win) predefined = static_cast<rma::Window&>(object).predefined_attribute(number);
  const auto found =
      predefined ? Value{*predefined} : get_attribute(object, checked_keyval(number, object.kind()));
  flag = found ? 1 : 0;
  if (!found) return;
  if (!for_fortran) {
    value = found->pointer;
  } else if (predefined && number != MPI_WIN_BASE) {
    MPIX_F_attribute = number == MPI_WIN_SIZE ? load<MPI_Aint>(*predefined) : load<int>(*predefined);
  } else {
    expose_value(*found);
  }
}

void set_attr(Annotated& object, int number, void* value) {
  set_attribute(object, checked_keyval(number, object.kind()), value_of(value));
}
void delete_attr(Annotated& object, int number) {
  delete_attribute(object, checked_keyval(number, object.kind()));
}

// The standard has a long name cut short, and counts leading spaces but not trailing ones.
void set_name(Annotated& object, std::string_view name) {
  name = name.substr(0, MPI_MAX_OBJECT_NAME - 1);
  const Guard guard(object.annotation_lock);
  object.name = name.substr(0, name.find_last_not_of(' ') + 1);
}

void get_name(Annotated& object, char* name, int& length) {
  const Guard guard(object.annotation_lock);
  length = copy_string(object.name, name, MPI_MAX_OBJECT_NAME);
}

// Since MPI 4.1 the null handles have names too.
template <class T>
void get_name_or(const void* handle, const char* parameter, const char* null_name, char* name, int& length) {
  if (auto* named = optional_object<T>(handle, parameter)) return get_name(*named, name, length);
  length = copy_string(null_name, name, MPI_MAX_OBJECT_NAME);
}
void comm_get_name(MPI_Comm comm, char* name, int& length) {
  get_name_or<comm::Comm>(comm, "comm", "MPI_COMM_NULL", name, length);
}
void type_get_name(MPI_Datatype type, char* name, int& length) {
  get_name_or<dtype::Datatype>(type, "datatype", "MPI_DATATYPE_NULL", name, length);
}
void win_get_name(MPI_Win win, char* name, int& length) {
  get_name_or<rma::Window>(win, "win", "MPI_WIN_NULL", name, length);
}

}  // namespace
}  // namespace vb::api

#include "entries/attributes.inc"
