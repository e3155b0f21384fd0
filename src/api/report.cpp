#include "api/report.hpp"

#include <new>

#include "api/error_codes.hpp"
#include "comm/comm.hpp"
#include "mpi_types.h"
#include "session/launch_info.hpp"

namespace vb::api {
namespace {

using comm::Errhandler;
using comm::ErrorScope;

std::string describe(int code, std::string_view call, std::string_view cause) {
  return fmt::format("{}: {}: {}", call, error_name(class_of_code(code).value_or(code)), cause);
}

// The handler that applies, and the handle that is passed to it.
std::pair<Ref<Errhandler>, Handle> choose_handler(Handle scope) {
  if (scope == handle_number(MPI_FILE_NULL)) return {default_file_scope().errhandler(), scope};
  Object* object = Object::find(scope);
  if (auto* named = dynamic_cast<ErrorScope*>(object)) return {named->errhandler(), scope};
  if (auto* handler = dynamic_cast<Errhandler*>(object)) {
    return {handler, handler->serves == Kind::session ? handle_number(MPI_SESSION_NULL)
                                                      : handle_number(MPI_COMM_NULL)};
  }
  // Until MPI 4.0 such errors were raised on MPI_COMM_WORLD, and programs of that age set only its handler.
  for (const Handle fallback : {handle_number(MPI_COMM_SELF), handle_number(MPI_COMM_WORLD)}) {
    auto* comm = find<comm::Comm>(fallback);
    if (comm != nullptr && comm->errhandler()) return {comm->errhandler(), fallback};
  }
  return {session::initial_errhandler(), handle_number(MPI_COMM_SELF)};
}

int run_errhandler(Errhandler* handler, Handle scope, int code, std::string_view text) {
  if (handler != nullptr && handler->function != nullptr)
    return handler->caller(handler->function, scope, code);
  if (handler == nullptr || handler->handle() != handle_number(MPI_ERRORS_RETURN)) {
    const int error_class = class_of_code(code).value_or(MPI_ERR_OTHER);
    abort_job_now(is_standard_class(error_class) ? error_class : MPI_ERR_OTHER, text);
  }
  return code;
}

int raise_error(const Error& error, int code, const char* call, Handle scope) {
  const auto [handler, handle] = choose_handler(error.raised_on ? error.raised_on->handle() : scope);
  return run_errhandler(handler.get(), handle, code, describe(error.code, call, error.what()));
}

}  // namespace

ErrorScope& default_file_scope() {
  static ErrorScope& scope = []() -> ErrorScope& {
    auto* made = new ErrorScope(Kind::file);
    made->set_errhandler(find<Errhandler>(handle_number(MPI_ERRORS_RETURN)));
    return *made;
  }();
  return scope;
}

int make_error_code(int error_class, const char* call, std::string_view cause) {
  if (!is_standard_class(error_class) || error_class == MPI_ERR_IN_STATUS) return error_class;
  const std::string where = reporter.rank < 0 ? call : fmt::format("{} on rank {}", call, reporter.rank);
  return record_error(error_class, describe(error_class, where, cause));
}

int report_error(const char* call, Handle scope) {
  constexpr const char* no_memory =
      "there is not enough memory; check the sizes, or free objects no longer needed";
  const auto report = [&](const Error& error) {
    return raise_error(error, make_error_code(error.code, call, error.what()), call, scope);
  };
  // An exception of another C++ runtime, such as LLVM's, can be thrown again only once.
  try {
    throw;
  } catch (const HandlerCall& asked) {
    run_errhandler(asked.handler.get(), asked.scope, asked.code, asked.text);
    return MPI_SUCCESS;
  } catch (const comm::CallbackError& error) {
    return raise_error(error, error.code, call, scope);
  } catch (const Error& error) {
    return report(error);
  } catch (const std::bad_alloc&) {
    return report({MPI_ERR_NO_MEM, no_memory});
  } catch (const std::length_error&) {
    return report({MPI_ERR_NO_MEM, no_memory});
  } catch (const std::exception& error) {
    return report({MPI_ERR_OTHER, error.what()});
  } catch (...) {
    return report({MPI_ERR_OTHER, "a callback threw an exception; catch it inside the callback"});
  }
}

}  // namespace vb::api
