! A program for MPICH's mpif.h. Its module mpi calls the same names.
program user
  implicit none
  include 'mpif.h'
  integer :: e, rank, ranks, total, status(MPI_STATUS_SIZE), request, op, padded, extent, length
  integer(MPI_ADDRESS_KIND) :: host
  logical :: found
  character(MPI_MAX_LIBRARY_VERSION_STRING) :: version
  external :: add

  call MPI_Init(e)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, e)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, e)
  total = 1
  call MPI_Op_create(add, .true., op, e)
  call MPI_Allreduce(MPI_IN_PLACE, total, 1, MPI_INTEGER, op, MPI_COMM_WORLD, e)
  if (total /= ranks) error stop 1
  call MPI_Isend(rank, 1, MPI_INTEGER, rank, 7, MPI_COMM_WORLD, request, e)
  call MPI_Recv(total, 1, MPI_INTEGER, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, status, e)
  call MPI_Wait(request, MPI_STATUS_IGNORE, e)
  if (status(MPI_SOURCE) /= rank .or. status(MPI_TAG) /= 7 .or. request /= MPI_REQUEST_NULL) error stop 2
  if (any(MPI_STATUS_IGNORE /= 0)) error stop 3
  call MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_HOST, host, found, e)
  if (.not. found .or. host /= MPI_PROC_NULL) error stop 4
  call MPI_Type_struct(3, [1, 1, 1], [-4, 0, 20], [MPI_LB, MPI_INTEGER, MPI_UB], padded, e)
  call MPI_Type_extent(padded, extent, e)
  if (extent /= 24) error stop 5
  call MPI_Get_library_version(version, length, e)
  if (rank == 0) print '(a)', version(:length)
  call MPI_Finalize(e)
end program

subroutine add(in, inout, length, datatype)
  include 'mpif.h'
  integer :: length, datatype, in(length), inout(length)
  if (datatype /= MPI_INTEGER) error stop 6
  inout = inout + in
end subroutine
