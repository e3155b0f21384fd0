! A program for any library's Fortran bindings. HEADER, MODULE or F08 chooses the binding.
#ifdef F08
#define HANDLE(name) type(name)
#define STATUS(name) type(MPI_Status) :: name
#define FIELD(status, name) status%name
#else
#define HANDLE(name) integer
#define STATUS(name) integer :: name(MPI_STATUS_SIZE)
#define FIELD(status, name) status(name)
#endif

module steps
  use, intrinsic :: iso_c_binding
#if defined(F08)
  use mpi_f08
#elif defined(MODULE)
  use mpi
#endif
  implicit none
#ifdef HEADER
  include 'mpif.h'
#endif
  integer :: e, rank, ranks, raised = 0
contains
  subroutine check(condition, number)
    logical :: condition
    integer :: number
    if (.not. condition) error stop number
  end subroutine

#ifdef F08
  subroutine add(first, second, length, datatype)
    type(c_ptr), value :: first, second
    integer, pointer :: in, inout
#else
  subroutine add(in, inout, length, datatype)
    integer :: in, inout
#endif
    integer :: length
    HANDLE(MPI_Datatype) :: datatype
#ifdef F08
    call c_f_pointer(first, in)
    call c_f_pointer(second, inout)
#endif
    call check(datatype == MPI_INTEGER .and. length == 1, 1)
    inout = inout + in
  end subroutine

  subroutine note(comm, code)
    HANDLE(MPI_Comm) :: comm
    integer :: code
    if (comm == MPI_COMM_SELF) call MPI_Error_class(code, raised, e)
  end subroutine

  subroutine messages
    HANDLE(MPI_Request) :: requests(2)
    HANDLE(MPI_Op) :: op
    STATUS(status)
#ifdef __flang__
    integer :: total, got ! flang refuses to pass an asynchronous variable through an implicit interface.
#else
    integer, asynchronous :: total, got
#endif
    integer :: which, numbers(6), width
    total = 1
    call MPI_Op_create(add, .true., op, e)
    call MPI_Allreduce(MPI_IN_PLACE, total, 1, MPI_INTEGER, op, MPI_COMM_WORLD, e)
    call MPI_Op_free(op, e)
    call check(total == ranks .and. op == MPI_OP_NULL, 2)
    requests(1) = MPI_REQUEST_NULL
    call MPI_Irecv(got, 1, MPI_INTEGER, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, requests(2), e)
    call MPI_Send(total, 1, MPI_INTEGER, rank, 7, MPI_COMM_WORLD, e)
    call MPI_Waitany(2, requests, which, status, e)
    call check(FIELD(status, MPI_SOURCE) == rank .and. FIELD(status, MPI_TAG) == 7 .and. which == 2, 3)
    call MPI_Get_count(status, MPI_BYTE, width, e)
    call check(got == ranks .and. width == 4 .and. requests(2) == MPI_REQUEST_NULL, 4)
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, e)
    call MPI_Recv(got, 1, MPI_INTEGER, MPI_PROC_NULL, 5, MPI_COMM_WORLD, MPI_STATUS_IGNORE, e)
    status = MPI_STATUS_IGNORE
    call check(FIELD(status, MPI_TAG) == 0, 5)
    numbers = 1
    call MPI_Allreduce(MPI_IN_PLACE, numbers(6:1:-2), 3, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, e)
    call check(all(numbers == [1, ranks, 1, ranks, 1, ranks]), 6)
#ifndef HEADER
    call MPI_Sizeof([(1.0, 0.0)], width, e)
    call check(width == 8, 7)
#endif
  end subroutine

  subroutine objects
    HANDLE(MPI_Comm) :: graph, copy
    HANDLE(MPI_Errhandler) :: handler
    integer(MPI_ADDRESS_KIND) :: value
    integer :: key, sources, destinations
    logical :: found
    character(MPI_MAX_OBJECT_NAME) :: name
    class(*), allocatable :: anything
    call MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_HOST, value, found, e)
    call check(found .and. value == MPI_PROC_NULL, 10)
    call MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, 1, [rank], MPI_UNWEIGHTED, 1, [rank], MPI_UNWEIGHTED, &
                                        MPI_INFO_NULL, .false., graph, e)
    call MPI_Dist_graph_neighbors_count(graph, sources, destinations, found, e)
    call check(sources == 1 .and. .not. found .and. graph /= MPI_COMM_NULL, 11)
    value = 5
    call MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, key, value, e)
    call MPI_Comm_set_attr(graph, key, value + 1, e)
    call MPI_Comm_dup(graph, copy, e)
    call MPI_Comm_get_attr(copy, key, value, found, e)
    call check(found .and. value == 6, 12)
    call MPI_Comm_set_name(copy, 'a copy  ', e)
    call MPI_Comm_get_name(copy, name, key, e)
    call check(name == 'a copy' .and. key == 6, 13)
    allocate (anything, source=copy)
    call MPI_Comm_create_errhandler(note, handler, e)
    call MPI_Comm_set_errhandler(MPI_COMM_SELF, handler, e)
    call MPI_Bcast(key, 1, MPI_INTEGER, 9, MPI_COMM_SELF, e)
    call check(raised == MPI_ERR_ROOT .and. MPI_Wtime() >= 0, 14)
  end subroutine

#ifndef F08
  subroutine removed
    integer :: padded, column, bound, first, second, handler, found, cells(2)
    call MPI_Type_struct(3, [1, 1, 1], [-4, 0, 20], [MPI_LB, MPI_INTEGER, MPI_UB], padded, e)
    call MPI_Type_extent(padded, bound, e)
    call check(bound == 24, 20)
    call MPI_Type_hvector(2, 1, 100, padded, column, e)
    call MPI_Type_ub(column, bound, e)
    call check(bound == 120, 21)
    call MPI_Type_hindexed(1, [1], [-8], padded, column, e)
    call MPI_Type_lb(column, bound, e)
    call check(bound == -12, 22)
    call MPI_Address(cells(1), first, e)
    call MPI_Address(cells(2), second, e)
    call check(second - first == 4, 23)
    call MPI_Errhandler_create(note, handler, e)
    call MPI_Errhandler_set(MPI_COMM_SELF, handler, e)
    call MPI_Errhandler_get(MPI_COMM_SELF, found, e)
    call MPI_Send(cells, 1, MPI_INTEGER, 9, 0, MPI_COMM_SELF, e)
    call check(found == handler .and. raised == MPI_ERR_RANK, 24)
  end subroutine
#endif
end module

program user
  use steps
  implicit none
  character(MPI_MAX_LIBRARY_VERSION_STRING) :: version
  integer :: length
  call MPI_Init(e)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, e)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, e)
  call messages
  call objects
#ifndef F08
  call removed
#endif
  call MPI_Get_library_version(version, length, e)
  if (rank == 0) print '(a)', version(:length)
  call MPI_Finalize(e)
end program
