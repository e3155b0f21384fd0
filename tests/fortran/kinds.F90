! Sums ones of the type NUMBER as DATATYPE, passes them round in a derived datatype, and prints the result.
! INTEGERS is the type of MPI's own arguments.
program kinds
#ifdef MODULE
  use MODULE
#endif
  implicit none
#ifndef MODULE
  include 'mpif.h'
#endif
#ifdef F08
  type(MPI_Datatype) :: pairs
#else
  INTEGERS :: pairs
#endif
  INTEGERS :: ierror, rank, four = 4, one = 1, two = 2, root = 0
  NUMBER :: ones(4) = 1, sums(4) = 0, longer(9) = 0
  character(8) :: step

  call get_command_argument(1, step)
  call MPI_Init(ierror)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierror)
  if (rank == 0) longer = 2
  select case (step)
  case ('sum')
    call MPI_Allreduce(ones, sums, four, DATATYPE, MPI_SUM, MPI_COMM_WORLD, ierror)
  case ('in_place')
    sums = 1
    call MPI_Allreduce(MPI_IN_PLACE, sums, four, DATATYPE, MPI_SUM, MPI_COMM_WORLD, ierror)
  case ('whole')
    sums = longer(1:4)
    call MPI_Bcast(sums, four, DATATYPE, root, MPI_COMM_WORLD, ierror)
  case ('halves')
    sums = longer(1:4)
    call MPI_Bcast(sums, two * four, DATATYPE, root, MPI_COMM_WORLD, ierror)
  case ('derived')
    call MPI_Type_contiguous(four, DATATYPE, pairs, ierror)
    call MPI_Type_commit(pairs, ierror)
    call MPI_Bcast(longer, one, pairs, root, MPI_COMM_WORLD, ierror)
    sums = longer(1:4)
  end select
#ifdef TIMED
  if (abs(MPI_Wtick() - 0.5) >= 0.5) error stop 'MPI_Wtick'
#endif
  if (rank == 1) print '(4i2)', int(sums)
  call MPI_Finalize(ierror)
end program
