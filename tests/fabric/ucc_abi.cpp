// Compiles only if Verbena's declarations of UCC agree with UCC's own header.
#include "coll/offload/ucc_abi.hpp"

// The linter sees this file even where there is no UCC.
#if __has_include(<ucc/api/ucc.h>)
#include <ucc/api/ucc.h>

namespace vb::coll::offload::ucc {

#define SAME_SIZE(Ours, Theirs) \
  static_assert(sizeof(Ours) == sizeof(Theirs) && alignof(Ours) == alignof(Theirs))
#define SAME_FIELD(Ours, ours, Theirs, theirs)                      \
  static_assert(offsetof(Ours, ours) == offsetof(Theirs, theirs) && \
                sizeof(Ours::ours) == sizeof(Theirs{}.theirs))
#define SAME_VALUE(ours, theirs) static_assert(static_cast<long>(ours) == static_cast<long>(theirs))

static_assert(major_version == UCC_API_MAJOR && minor_version <= UCC_API_MINOR);
SAME_SIZE(Status, ucc_status_t);
SAME_VALUE(ok, UCC_OK);
SAME_VALUE(in_progress, UCC_INPROGRESS);
SAME_VALUE(not_supported, UCC_ERR_NOT_SUPPORTED);
SAME_VALUE(failed, UCC_ERR_NO_MESSAGE);
SAME_FIELD(Request, status, ucc_coll_req_t, status);

SAME_SIZE(LibraryParameters, ucc_lib_params_t);
SAME_FIELD(LibraryParameters, given, ucc_lib_params_t, mask);
SAME_FIELD(LibraryParameters, threads, ucc_lib_params_t, thread_mode);
SAME_VALUE(LibraryParameters::has_threads, UCC_LIB_PARAM_FIELD_THREAD_MODE);
SAME_VALUE(LibraryParameters::one_thread, UCC_THREAD_SINGLE);
SAME_VALUE(LibraryParameters::many_threads, UCC_THREAD_MULTIPLE);

SAME_SIZE(OutOfBand, ucc_oob_coll_t);
SAME_FIELD(OutOfBand, start, ucc_oob_coll_t, allgather);
SAME_FIELD(OutOfBand, test, ucc_oob_coll_t, req_test);
SAME_FIELD(OutOfBand, free, ucc_oob_coll_t, req_free);
SAME_FIELD(OutOfBand, owner, ucc_oob_coll_t, coll_info);
SAME_FIELD(OutOfBand, size, ucc_oob_coll_t, n_oob_eps);
SAME_FIELD(OutOfBand, rank, ucc_oob_coll_t, oob_ep);

SAME_SIZE(ContextParameters, ucc_context_params_t);
SAME_FIELD(ContextParameters, given, ucc_context_params_t, mask);
SAME_FIELD(ContextParameters, out_of_band, ucc_context_params_t, oob);
SAME_VALUE(ContextParameters::has_out_of_band, UCC_CONTEXT_PARAM_FIELD_OOB);

SAME_SIZE(TeamParameters, ucc_team_params_t);
SAME_FIELD(TeamParameters, given, ucc_team_params_t, mask);
SAME_FIELD(TeamParameters, rank, ucc_team_params_t, ep);
SAME_FIELD(TeamParameters, numbering, ucc_team_params_t, ep_range);
SAME_FIELD(TeamParameters, out_of_band, ucc_team_params_t, oob);
SAME_VALUE(TeamParameters::has_rank, UCC_TEAM_PARAM_FIELD_EP);
SAME_VALUE(TeamParameters::has_numbering, UCC_TEAM_PARAM_FIELD_EP_RANGE);
SAME_VALUE(TeamParameters::has_out_of_band, UCC_TEAM_PARAM_FIELD_OOB);
SAME_VALUE(TeamParameters::dense, UCC_COLLECTIVE_EP_RANGE_CONTIG);

SAME_VALUE(Collective::allreduce, UCC_COLL_TYPE_ALLREDUCE);
SAME_VALUE(Collective::barrier, UCC_COLL_TYPE_BARRIER);
SAME_VALUE(Collective::bcast, UCC_COLL_TYPE_BCAST);
SAME_VALUE(Operator::sum, UCC_OP_SUM);
SAME_VALUE(Operator::prod, UCC_OP_PROD);
SAME_VALUE(Operator::max, UCC_OP_MAX);
SAME_VALUE(Operator::min, UCC_OP_MIN);
SAME_VALUE(Operator::band, UCC_OP_BAND);
SAME_VALUE(Operator::bor, UCC_OP_BOR);
SAME_VALUE(Operator::bxor, UCC_OP_BXOR);
static_assert(int8 == UCC_DT_INT8 && int8 + type_step == UCC_DT_INT16 &&
              int8 + 2 * type_step == UCC_DT_INT32 && int8 + 3 * type_step == UCC_DT_INT64);
static_assert(uint8 == UCC_DT_UINT8 && uint8 + type_step == UCC_DT_UINT16 &&
              uint8 + 2 * type_step == UCC_DT_UINT32 && uint8 + 3 * type_step == UCC_DT_UINT64);
static_assert(float32 == UCC_DT_FLOAT32 && float64 == UCC_DT_FLOAT64);

SAME_FIELD(Array, address, ucc_coll_buffer_info_t, buffer);
SAME_FIELD(Array, count, ucc_coll_buffer_info_t, count);
SAME_FIELD(Array, type, ucc_coll_buffer_info_t, datatype);
SAME_FIELD(Array, memory, ucc_coll_buffer_info_t, mem_type);
SAME_VALUE(Array::host, UCC_MEMORY_TYPE_HOST);

SAME_SIZE(Arguments, ucc_coll_args_t);
SAME_FIELD(Arguments, given, ucc_coll_args_t, mask);
SAME_FIELD(Arguments, collective, ucc_coll_args_t, coll_type);
SAME_FIELD(Arguments, source, ucc_coll_args_t, src);
SAME_FIELD(Arguments, destination, ucc_coll_args_t, dst);
SAME_FIELD(Arguments, op, ucc_coll_args_t, op);
SAME_FIELD(Arguments, flags, ucc_coll_args_t, flags);
SAME_FIELD(Arguments, root, ucc_coll_args_t, root);
SAME_VALUE(Arguments::has_flags, UCC_COLL_ARGS_FIELD_FLAGS);
SAME_VALUE(Arguments::in_place, UCC_COLL_ARGS_FLAG_IN_PLACE);

}  // namespace vb::coll::offload::ucc
#endif
