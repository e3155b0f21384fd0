! Rank 0 prints a line, and the last rank aborts. With an argument, it does so inside a PRINT statement.
program printer
  use mpi
  implicit none
  integer :: rank, ranks, error

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
  if (rank == 0) print '(a, i0)', 'out ', ranks
  call MPI_Barrier(MPI_COMM_WORLD, error)
  if (rank == ranks - 1 .and. command_argument_count() > 0) print *, give_up()
  if (rank == ranks - 1) error = give_up()
  call MPI_Finalize(error)
contains
  integer function give_up()
    call MPI_Abort(MPI_COMM_WORLD, 42, give_up)
  end function
end program
