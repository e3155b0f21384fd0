// The tool interface: starting it, control and performance variables, and categories.
#include <algorithm>

#include "api/tool_text.hpp"
#include "mpit/measurement.hpp"

namespace vb::api {
namespace {

using mpit::at;
using mpit::catalog;
using mpit::CategoryInfo;
using mpit::Control;
using mpit::Measurement;

void t_init_thread(int required, int& provided) {
  mpit::initialize();
  provided = MPI_THREAD_MULTIPLE;
  for (const int offered : {MPI_THREAD_SERIALIZED, MPI_THREAD_FUNNELED, MPI_THREAD_SINGLE}) {
    if (offered >= required) provided = offered;
  }
}
void t_finalize() { mpit::finalize(); }

// Control variables.

void t_cvar_get_num(int& count) { count = count_of(catalog().controls); }
void t_cvar_get_index(std::string_view name, int& index) { index = index_named(catalog().controls, name); }

void t_cvar_get_info(int index, Text name, int& verbosity, MPI_Datatype& datatype, MPI_T_enum& enumeration,
                     Text description, int& bind, int& scope) {
  const Control& control = at(catalog().controls, index);
  name.set(control.name);
  verbosity = control.verbosity;
  datatype = control.number != nullptr ? MPI_COUNT : MPI_CHAR;
  enumeration = MPI_T_ENUM_NULL;
  description.set(control.help);
  bind = MPI_T_BIND_NO_OBJECT;
  scope = control.scope;
}

void t_cvar_handle_alloc(int index, void* /*object*/, MPI_T_cvar_handle& handle, int& count) {
  const Control& control = at(catalog().controls, index);
  handle = mpit::control_handles().add(std::make_shared<const Control>(control));
  count = control.number != nullptr ? 1 : Control::text_capacity;
}

void t_cvar_handle_free(MPI_T_cvar_handle& handle) {
  mpit::control_handles().remove(handle);
  handle = MPI_T_CVAR_HANDLE_NULL;
}

void t_cvar_read(MPI_T_cvar_handle handle, void* buffer) {
  check_pointer(buffer, "buf");
  mpit::control_handles().at(handle)->read(buffer);
}

void t_cvar_write(MPI_T_cvar_handle handle, const void* buffer) {
  check_pointer(buffer, "buf");
  mpit::control_handles().at(handle)->write(buffer);
}

// Performance variables.

void t_pvar_get_num(int& count) { count = count_of(catalog().performances); }

void t_pvar_get_index(std::string_view name, int variable_class, int& index) {
  index = mpit::index_of(catalog().performances, [&](const mpit::Performance& variable) {
    return variable.name == name && variable.variable_class == variable_class;
  });
}

void t_pvar_get_info(int index, Text name, int& verbosity, int& variable_class, MPI_Datatype& datatype,
                     MPI_T_enum& enumeration, Text description, int& bind, int& readonly, int& continuous,
                     int& atomic) {
  const mpit::Performance& variable = at(catalog().performances, index);
  name.set(variable.name);
  verbosity = variable.verbosity;
  variable_class = variable.variable_class;
  datatype = MPI_UNSIGNED_LONG_LONG;
  enumeration = MPI_T_ENUM_NULL;
  description.set(variable.help);
  bind = MPI_T_BIND_NO_OBJECT;
  readonly = continuous = variable.fixed() ? 1 : 0;
  atomic = 1 - readonly;
}

auto session_of(MPI_T_pvar_session session) {
  return mpit::sessions().at(session, MPI_T_ERR_INVALID_SESSION);
}

void t_pvar_session_create(MPI_T_pvar_session& session) {
  session = mpit::sessions().add(std::make_shared<mpit::Session>());
}

void t_pvar_session_free(MPI_T_pvar_session& session) {
  mpit::sessions().remove(session, MPI_T_ERR_INVALID_SESSION);
  session = MPI_T_PVAR_SESSION_NULL;
}

void t_pvar_handle_alloc(MPI_T_pvar_session session, int index, void* /*object*/, MPI_T_pvar_handle& handle,
                         int& count) {
  handle = session_of(session)->add(std::make_shared<Measurement>(at(catalog().performances, index)));
  count = 1;
}

void t_pvar_handle_free(MPI_T_pvar_session session, MPI_T_pvar_handle& handle) {
  session_of(session)->remove(handle);
  handle = MPI_T_PVAR_HANDLE_NULL;
}

// MPI_T_PVAR_ALL_HANDLES passes over the variables that can only be read.
void apply(MPI_T_pvar_session session, MPI_T_pvar_handle handle, void (*action)(Measurement&)) {
  if (handle != MPI_T_PVAR_ALL_HANDLES) return action(*session_of(session)->at(handle));
  for (const auto& [each, measurement] : session_of(session)->all()) {
    if (!measurement->variable.fixed()) action(*measurement);
  }
}

void t_pvar_start(MPI_T_pvar_session session, MPI_T_pvar_handle handle) {
  apply(session, handle, [](Measurement& measurement) { measurement.run(true); });
}
void t_pvar_stop(MPI_T_pvar_session session, MPI_T_pvar_handle handle) {
  apply(session, handle, [](Measurement& measurement) { measurement.run(false); });
}
void t_pvar_reset(MPI_T_pvar_session session, MPI_T_pvar_handle handle) {
  apply(session, handle, [](Measurement& measurement) { measurement.reset(); });
}

auto measurement_for(MPI_T_pvar_session session, MPI_T_pvar_handle handle, const void* buffer) {
  auto measurement = session_of(session)->at(handle);
  check_pointer(buffer, "buf");
  return measurement;
}

void t_pvar_read(MPI_T_pvar_session session, MPI_T_pvar_handle handle, void* buffer) {
  const unsigned long long value = measurement_for(session, handle, buffer)->read();
  std::memcpy(buffer, &value, sizeof(value));
}

void t_pvar_readreset(MPI_T_pvar_session session, MPI_T_pvar_handle handle, void* buffer) {
  const unsigned long long value = measurement_for(session, handle, buffer)->reset();
  std::memcpy(buffer, &value, sizeof(value));
}

void t_pvar_write(MPI_T_pvar_session session, MPI_T_pvar_handle handle, const void* buffer) {
  const auto measurement = measurement_for(session, handle, buffer);
  measurement->write(load<unsigned long long>(buffer));
}

// Categories.

void t_category_get_num(int& count) { count = count_of(catalog().categories); }
void t_category_get_index(std::string_view name, int& index) {
  index = index_named(catalog().categories, name);
}
void t_category_changed(int& update_number) { update_number = 1; }

void t_category_get_info(int index, Text name, Text description, int& controls, int& performances,
                         int& categories) {
  const CategoryInfo& category = at(catalog().categories, index);
  name.set(category.name);
  description.set(category.help);
  controls = count_of(category.controls);
  performances = count_of(category.performances);
  categories = count_of(category.categories);
}

void t_category_get_num_events(int index, int& count) {
  count = count_of(at(catalog().categories, index).events);
}

template <std::vector<int> CategoryInfo::*members>
void get_members(int index, int /*length*/, std::span<int> indices) {
  const std::vector<int>& all = at(catalog().categories, index).*members;
  std::copy_n(all.begin(), std::min(all.size(), indices.size()), indices.begin());
}
constexpr auto t_category_get_cvars = get_members<&CategoryInfo::controls>,
               t_category_get_pvars = get_members<&CategoryInfo::performances>,
               t_category_get_events = get_members<&CategoryInfo::events>,
               t_category_get_categories = get_members<&CategoryInfo::categories>;

}  // namespace
}  // namespace vb::api

#include "entries/tool_variables.inc"
