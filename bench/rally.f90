! The loop of the 8-byte ping-pong, through mpi_f08. Returns the number of wrong messages.
integer(c_int) function rally(words, turns, rank) bind(C)
  use, intrinsic :: iso_c_binding
  use mpi_f08
  implicit none
  integer(c_int64_t), intent(inout) :: words(1)
  integer(c_long), value :: turns
  integer(c_int), value :: rank
  integer(c_long) :: turn
  rally = 0
  do turn = 1, turns
    if (mod(turn, 2_c_long) /= rank) then
      words(1) = turn
      call MPI_Send(words, 8, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD)
    else
      call MPI_Recv(words, 8, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE)
      if (words(1) /= turn) rally = rally + 1
    end if
  end do
end function
