! Each kind of argument, through whichever binding the preprocessor selects.
#if defined(USE_mpi_f08)
#define BINDING use mpi_f08; implicit none
#define HANDLE(name) type(name)
#define VAL(handle) handle%MPI_VAL
#define STATUS(name) type(MPI_Status) :: name
#define STATUSES(name, n) type(MPI_Status) :: name(n)
#define TAG_OF(status) status%MPI_TAG
#define F08 1
#else
#define BINDING use mpi; implicit none
#define HANDLE(name) integer
#define VAL(handle) handle
#define STATUS(name) integer :: name(MPI_STATUS_SIZE)
#define STATUSES(name, n) integer :: name(MPI_STATUS_SIZE, n)
#define TAG_OF(status) status(MPI_TAG)
#define F08 0
#endif

module callbacks
#if defined(USE_header)
  implicit none
  include 'mpif.h'
#else
  BINDING
#endif
  integer(MPI_ADDRESS_KIND) :: noted = 0
contains
  subroutine copy_doubled(comm, keyval, state, in, out, flag, ierror)
    HANDLE(MPI_Comm) :: comm
    integer :: keyval, ierror
    integer(MPI_ADDRESS_KIND) :: state, in, out
    logical :: flag
    out = 2 * in + state
    flag = comm == MPI_COMM_SELF
    ierror = MPI_SUCCESS
  end subroutine

  subroutine note_deletion(comm, keyval, value, state, ierror)
    HANDLE(MPI_Comm) :: comm
    integer :: keyval, ierror
    integer(MPI_ADDRESS_KIND) :: value, state
    noted = value + state
    ierror = MPI_SUCCESS
  end subroutine

  subroutine note_error(comm, code)
    HANDLE(MPI_Comm) :: comm
    integer :: code, class, ierror
    call MPI_Error_class(code, class, ierror)
    if (comm == MPI_COMM_SELF) noted = class
  end subroutine

  subroutine query(state, status, ierror)
    integer(MPI_ADDRESS_KIND) :: state
    STATUS(status)
    integer :: ierror
    TAG_OF(status) = int(state)
    ierror = MPI_SUCCESS
  end subroutine

  subroutine release(state, ierror)
    integer(MPI_ADDRESS_KIND) :: state
    integer :: ierror
    noted = noted + state
    ierror = MPI_SUCCESS
  end subroutine

  subroutine cancel(state, complete, ierror)
    integer(MPI_ADDRESS_KIND) :: state
    logical :: complete
    integer :: ierror
    if (.not. complete) noted = 1000
    ierror = MPI_SUCCESS
  end subroutine
end module

program bindings_test
  use callbacks
  use checks
  implicit none
  integer, external :: c_sees_attribute, c_sets_attribute, c_sees_status, c_sees_ignore
  integer :: e, rank, ranks, provided

  call MPI_Init_thread(MPI_THREAD_FUNNELED, provided, e)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, e)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, e)
  call check(e == MPI_SUCCESS .and. provided >= MPI_THREAD_FUNNELED, 'start')
  call indices()
  call strings()
  call attributes()
  call handlers_and_requests()
  call buffer_sentinels()
  call topologies()
  call memory_and_kinds()
  call MPI_Finalize(e)

contains

  subroutine indices()
    HANDLE(MPI_Request) :: requests(70)
    STATUS(status)
    STATUSES(statuses, 70)
    integer :: which, count, list(70)
    logical :: flag
    requests = MPI_REQUEST_NULL
    call MPI_Waitany(3, requests, which, status, e)
    call check(which == MPI_UNDEFINED, 'Waitany on null requests')
    call MPI_Testsome(3, requests, count, list, statuses, e)
    call check(count == MPI_UNDEFINED, 'Testsome on null requests')
    call MPI_Irecv(count, 0, MPI_INTEGER, 0, 7, MPI_COMM_SELF, requests(3), e)
    call MPI_Testany(3, requests, which, flag, status, e)
    call check(which == MPI_UNDEFINED .and. .not. flag, 'Testany too early')
    call MPI_Send(count, 0, MPI_INTEGER, 0, 7, MPI_COMM_SELF, e)
    call MPI_Waitany(3, requests, which, status, e)
    call check(which == 3 .and. requests(3) == MPI_REQUEST_NULL .and. TAG_OF(status) == 7, 'Waitany')
    call check(c_sees_status(status, 7, F08) == 1, 'a status in C')
    call MPI_Irecv(count, 0, MPI_INTEGER, MPI_PROC_NULL, 0, MPI_COMM_SELF, requests(1), e)
    call MPI_Irecv(count, 0, MPI_INTEGER, MPI_PROC_NULL, 0, MPI_COMM_SELF, requests(70), e)
    call MPI_Request_get_status_any(70, requests, which, flag, MPI_STATUS_IGNORE, e)
    call check(flag .and. which == 1, 'Request_get_status_any')
    call MPI_Request_get_status_some(70, requests, count, list, statuses, e)
    call check(count == 2 .and. all(list(:2) == [1, 70]), 'Request_get_status_some')
    call MPI_Waitsome(70, requests, count, list, MPI_STATUSES_IGNORE, e)
    call check(count == 2 .and. all(list(:2) == [1, 70]) .and. all(requests == MPI_REQUEST_NULL), 'Waitsome')
    call check(TAG_OF(MPI_STATUS_IGNORE) == 0, 'MPI_STATUS_IGNORE stays unwritten')
    call check(c_sees_ignore(MPI_STATUS_IGNORE, MPI_STATUSES_IGNORE, F08) == 1, 'the status sentinels in C')
  end subroutine

  subroutine strings()
    HANDLE(MPI_Info) :: info
    character(len=12) :: text
    character(len=MPI_MAX_INFO_KEY) :: key
    integer :: length
    logical :: flag
    call MPI_Info_create(info, e)
    call MPI_Info_set(info, '  rock ', ' granite  ', e)
    length = 0
    text = 'untouched'
    call MPI_Info_get_string(info, 'rock', length, text, flag, e)
    call check(flag .and. length == 7 .and. text == 'untouched', 'the length of a value')
    length = 4
    call MPI_Info_get_string(info, 'rock', length, text, flag, e)
    call check(length == 7 .and. text == 'gran', 'a value cut short')
    call MPI_Info_get_string(info, 'paper', length, text, flag, e)
    call check(.not. flag .and. length == 7 .and. text == 'gran', 'a missing key')
    call MPI_Info_set(info, repeat('k', len(key)), repeat('v', MPI_MAX_INFO_VAL), e)
    call MPI_Info_get_nthkey(info, 1, key, e)
    call check(key == repeat('k', len(key)), 'the longest key')
    call MPI_Info_free(info, e)
    call MPI_Comm_set_name(MPI_COMM_SELF, ' alone  ', e)
    call MPI_Comm_get_name(MPI_COMM_SELF, key, length, e)
    call check(key == ' alone' .and. length == 6 .and. info == MPI_INFO_NULL, 'a name')
  end subroutine

  subroutine attributes()
    integer(MPI_ADDRESS_KIND), parameter :: big = 2_8**40
    integer(MPI_ADDRESS_KIND) :: value
    HANDLE(MPI_Comm) :: copy
    integer :: doubled, same
    logical :: flag
    call MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_HOST, value, flag, e)
    call check(flag .and. value == MPI_PROC_NULL, 'a predefined attribute')
    call MPI_Comm_create_keyval(copy_doubled, note_deletion, doubled, 5_8, e)
    call MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, same, 0_8, e)
    call MPI_Comm_set_attr(MPI_COMM_SELF, doubled, big, e)
    call check(c_sets_attribute(VAL(MPI_COMM_SELF), same, 4096_8) == 1, 'setting from C')
    call MPI_Comm_dup(MPI_COMM_SELF, copy, e)
    call MPI_Comm_get_attr(copy, doubled, value, flag, e)
    call check(flag .and. value == 2 * big + 5, 'a copied attribute')
    call check(c_sees_attribute(VAL(copy), doubled, value) == 1, 'an attribute in C')
    call MPI_Comm_get_attr(copy, same, value, flag, e)
    call check(flag .and. value == 4096, 'an attribute from C')
    call MPI_Comm_free(copy, e)
    call check(noted == 2 * big + 10, 'the delete callback')
#if !F08
    call MPI_Keyval_create(MPI_DUP_FN, MPI_NULL_DELETE_FN, same, 0, e)
    call MPI_Attr_put(MPI_COMM_SELF, same, -3, e)
    call MPI_Comm_dup(MPI_COMM_SELF, copy, e)
    call MPI_Attr_get(copy, same, doubled, flag, e)
    call MPI_Comm_get_attr(copy, same, value, flag, e)
    call check(doubled == -3 .and. value == -3, 'an attribute of MPI 1')
    call MPI_Comm_free(copy, e)
#endif
  end subroutine

  subroutine handlers_and_requests()
    HANDLE(MPI_Errhandler) :: handler
    HANDLE(MPI_Request) :: request
    STATUS(status)
    integer(MPI_ADDRESS_KIND) :: state
    call MPI_Comm_create_errhandler(note_error, handler, e)
    call MPI_Comm_set_errhandler(MPI_COMM_SELF, handler, e)
    call MPI_Send(rank, 1, MPI_INTEGER, 5, 0, MPI_COMM_SELF, e)
    call check(noted == MPI_ERR_RANK .and. e /= MPI_SUCCESS, 'an error handler')
    state = 11
    call MPI_Grequest_start(query, release, cancel, state, request, e)
    state = 12
    call MPI_Cancel(request, e)
    call MPI_Grequest_complete(request, e)
    call MPI_Wait(request, status, e)
    call check(TAG_OF(status) == 11 .and. noted == 1011 .and. state == 12, 'a generalized request')
  end subroutine

  subroutine buffer_sentinels()
    use, intrinsic :: iso_c_binding, only: c_ptr
#if defined(__flang__) && defined(USE_header)
    integer :: value ! flang refuses to pass a volatile variable through an implicit interface.
#else
    integer, volatile :: value
#endif
    integer :: bytes
    integer(MPI_ADDRESS_KIND) :: address(1)
    HANDLE(MPI_Datatype) :: absolute, types(1)
    type(c_ptr) :: detached
    value = rank
    call MPI_Allreduce(MPI_IN_PLACE, value, 1, MPI_INTEGER, MPI_MAX, MPI_COMM_WORLD, e)
    call check(value == ranks - 1, 'MPI_IN_PLACE')
    call MPI_Get_address(MPI_BOTTOM, address(1), e)
    call check(address(1) == 0, 'the address of MPI_BOTTOM')
    call MPI_Get_address(value, address(1), e)
    call MPI_Type_create_struct(1, [1], address, [MPI_INTEGER], absolute, e)
    call MPI_Type_commit(absolute, e)
    call MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0, e)
    call MPI_Bsend(77, 1, MPI_INTEGER, 0, 0, MPI_COMM_SELF, e)
    call MPI_Recv(MPI_BOTTOM, 1, absolute, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE, e)
    call MPI_F_sync_reg(value)
    call MPI_Buffer_detach(detached, bytes, e)
    call check(value == 77 .and. e == MPI_SUCCESS, 'MPI_BOTTOM and MPI_BUFFER_AUTOMATIC')
    block
      integer :: integers(2)
      call MPI_Type_get_contents(absolute, 2, 1, 1, integers, address, types, e)
    end block
    call check(types(1) == MPI_INTEGER .and. types(1) /= absolute, 'an array of handles as a result')
  end subroutine

  subroutine topologies()
    HANDLE(MPI_Comm) :: ring, graph
    integer :: dims(1), coords(1), got(2), in, out
    logical :: periods(1), weighted
    call MPI_Cart_create(MPI_COMM_WORLD, 1, [ranks], [.true.], .false., ring, e)
    call MPI_Cart_get(ring, 1, dims, periods, coords, e)
    call check(periods(1) .and. coords(1) == rank, 'logical arrays')
    call MPI_Neighbor_alltoallw([rank, rank], [1, 1], [0_8, 4_8], [MPI_INTEGER, MPI_INTEGER], got, [1, 1], &
                                [0_8, 4_8], [MPI_INTEGER, MPI_INTEGER], ring, e)
    call check(all(got == modulo([rank - 1, rank + 1], ranks)), 'a datatype for each neighbour')
    call MPI_Dist_graph_create_adjacent(ring, 1, [rank], MPI_UNWEIGHTED, 1, [rank], MPI_UNWEIGHTED, &
                                        MPI_INFO_NULL, .false., graph, e)
    call MPI_Dist_graph_neighbors_count(graph, in, out, weighted, e)
    call check(.not. weighted, 'MPI_UNWEIGHTED')
    call MPI_Dist_graph_create_adjacent(ring, 0, dims, MPI_WEIGHTS_EMPTY, 0, dims, MPI_WEIGHTS_EMPTY, &
                                        MPI_INFO_NULL, .false., graph, e)
    call MPI_Dist_graph_neighbors_count(graph, in, out, weighted, e)
    call check(weighted, 'MPI_WEIGHTS_EMPTY')
  end subroutine

  subroutine memory_and_kinds()
    use, intrinsic :: iso_c_binding, only: c_ptr, c_f_pointer
    type(c_ptr) :: base
    complex(8), pointer :: numbers(:, :)
    HANDLE(MPI_Win) :: window
    HANDLE(MPI_Datatype) :: datatype
    integer(MPI_ADDRESS_KIND) :: address, value
    integer :: bytes, size
    logical :: flag, truth, falsity
    call MPI_Win_allocate(64_8, 16, MPI_INFO_NULL, MPI_COMM_WORLD, base, window, e)
    call c_f_pointer(base, numbers, [2, 2])
    call MPI_Get_address(numbers(2, 1), address, e)
    call MPI_Win_get_attr(window, MPI_WIN_BASE, value, flag, e)
    call check(MPI_Aint_diff(address, value) == 16, 'the base of a window')
    call MPI_Win_get_attr(window, MPI_WIN_SIZE, value, flag, e)
    call check(value == 64, 'the size of a window')
    call MPI_Sizeof(numbers, bytes, e)
    call MPI_Type_create_f90_complex(precision(numbers), range(numbers), datatype, e)
    call MPI_Type_size(datatype, size, e)
    call check(bytes == 16 .and. size == 16, 'MPI_Sizeof and the kinds')
    call MPI_Win_free(window, e)
    call MPI_Abi_get_fortran_booleans(4, truth, falsity, flag, e)
    call check(flag .and. truth .and. .not. falsity, 'the booleans')
    call check(MPI_Wtick() > 0, 'a function')
#if F08
    call MPI_Comm_size(size=size, comm=MPI_COMM_SELF)
    call MPI_Type_size(datatype, address)
    call check(size == 1 .and. address == 16, 'keywords, no ierror, and a large count')
#endif
#if !defined(USE_header)
    call check(MPI_SUBARRAYS_SUPPORTED .and. MPI_ASYNC_PROTECTS_NONBLOCKING, 'what the modules promise')
    block
      type(MPI_Status) :: status
      integer :: array(MPI_STATUS_SIZE)
      array = 0
      array(MPI_SOURCE) = 9
      call MPI_Status_f2f08(array, status, e)
      status%MPI_TAG = status%MPI_SOURCE
      call MPI_Status_f082f(status, array, e)
      call check(array(MPI_TAG) == 9, 'the two forms of a status')
    end block
#endif
  end subroutine
end program
