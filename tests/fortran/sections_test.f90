! Array sections as buffers. The model is Fortran's own array assignment: a call on a section must do what it
! does on a contiguous copy.
program sections_test
  use mpi_f08
  use checks
  use, intrinsic :: iso_c_binding, only: c_int
  implicit none

  interface
    integer(c_int) function pack_translated(buffer, count, datatype, packed, size) bind(C)
      import
      type(*), dimension(..) :: buffer
      integer(c_int), value :: count, datatype, size
      integer(c_int) :: packed(*)
    end function
  end interface

  type triplets
    integer :: first(3), last(3), step(3)
  end type
  integer, parameter :: extents(3) = [23, 9, 7], operations = 17
  type(MPI_Comm), parameter :: world = MPI_COMM_WORLD
  integer, target, asynchronous :: source(23, 9, 7), actual(23, 9, 7), expected(23, 9, 7)
  integer :: rank, ranks, right, left, round
  integer(8) :: seed = 2026
  type(MPI_Win) :: window
  type(MPI_Op) :: own_sum
  integer, asynchronous :: exposed(23 * 9 * 7)

  call MPI_Init()
  call MPI_Comm_rank(world, rank)
  call MPI_Comm_size(world, ranks)
  right = mod(rank + 1, ranks)
  left = mod(rank + ranks - 1, ranks)
  call MPI_Win_create(exposed, 4_8 * size(exposed), 4, MPI_INFO_NULL, world, window)
  call MPI_Op_create(add, .true., own_sum)

  call known_sections()
  call components_and_long_messages()
  call start_addresses(source)
  call mistakes()
  do round = 0, 20 * operations - 1
    call compare_with_copies(mod(round, operations), random_section(), random_section())
  end do

  call MPI_Op_free(own_sum)
  call MPI_Win_free(window)
  call MPI_Finalize()

contains

  ! The same on all ranks.
  integer function random(low, high)
    integer, intent(in) :: low, high
    seed = mod(seed * 48271, 2147483647_8)
    random = low + int(mod(seed, int(high - low + 1, 8)))
  end function

  type(triplets) function random_section() result(t)
    integer :: d
    do d = 1, 3
      t%first(d) = random(1, extents(d))
      t%last(d) = random(1, extents(d))
      t%step(d) = sign(random(1, 3), t%last(d) - t%first(d))
    end do
  end function

  function section(array, t)
    integer, target :: array(:, :, :)
    type(triplets), intent(in) :: t
    integer, pointer :: section(:, :, :)
    section => array(t%first(1):t%last(1):t%step(1), t%first(2):t%last(2):t%step(2), t%first(3):t%last(3):t%step(3))
  end function

  subroutine compare_with_copies(operation, from, to)
    integer, intent(in) :: operation
    type(triplets), intent(in) :: from, to
    integer, pointer :: in(:, :, :), out(:, :, :), model(:, :, :)
    integer, allocatable :: in_copy(:, :, :), out_copy(:, :, :)
    integer :: i, count
    character(len=40) :: what
    source = reshape([(10000 * rank + i, i = 1, size(source))], extents)
    actual = -source
    expected = actual
    in => section(source, from)
    out => section(actual, to)
    model => section(expected, to)
    count = min(size(in), size(out))
    count = random(count / 2, count)
    allocate(in_copy(size(in), 1, 1), out_copy(size(out), 1, 1))
    in_copy = reshape(in, shape(in_copy))
    out_copy = reshape(out, shape(out_copy))
    call perform(operation, in_copy, out_copy, count)
    model = reshape(out_copy, shape(model))
    call perform(operation, in, out, count)
    write (what, '(a,i0,a,i0)') 'operation ', operation, ' in round ', round
    call check(all(actual == expected), what)
  end subroutine

  ! Each reads at most `count` items of `in`, and writes as many of `out`.
  subroutine perform(operation, in, out, count)
    integer, intent(in) :: operation, count
    integer, asynchronous :: in(:, :, :), out(:, :, :)
    type(MPI_Request) :: requests(2)
    type(MPI_Datatype) :: pairs
    integer :: each, i, position, packed(count)
    integer(MPI_ADDRESS_KIND) :: place
    each = count / ranks
    ! Two of every three items, from the last to the first.
    call MPI_Type_indexed(count / 3, [(2, i = 1, count / 3)], [(3 * i, i = count / 3 - 1, 0, -1)], MPI_INTEGER, pairs)
    call MPI_Type_commit(pairs)
    select case (operation)
    case (0)
      call MPI_Irecv(out, count, MPI_INTEGER, left, 0, world, requests(1))
      call MPI_Issend(in, int(count, MPI_COUNT_KIND), MPI_INTEGER, right, 0, world, requests(2))
      call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
    case (1)
      call MPI_Recv_init(out, 1, pairs, left, 0, world, requests(1))
      call MPI_Send_init(in, 1, pairs, right, 0, world, requests(2))
      do i = 1, 2
        call MPI_Startall(2, requests)
        call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
      end do
      call MPI_Request_free(requests(1))
      call MPI_Request_free(requests(2))
    case (2)
      call MPI_Ibcast(out, count, MPI_INTEGER, ranks - 1, world, requests(1))
      call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
    case (3)
      call MPI_Iallreduce(in, out, count, MPI_INTEGER, MPI_SUM, world, requests(1))
      call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
    case (4)
      call MPI_Allreduce(MPI_IN_PLACE, out, 1, pairs, MPI_MIN, world)
    case (5)
      call MPI_Scan(in, out, count, MPI_INTEGER, own_sum, world)
    case (6)
      call MPI_Alltoall(in, each, MPI_INTEGER, out, each, MPI_INTEGER, world)
    case (7)
      call MPI_Gatherv(in, each, MPI_INTEGER, out, [(each, i = 1, ranks)], [(each * (ranks - i), i = 1, ranks)], &
                       MPI_INTEGER, 0, world)
    case (8)
      call MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, out, each, MPI_INTEGER, world)
    case (9)
      call MPI_Reduce_scatter_block(in, out, each, MPI_INTEGER, MPI_SUM, world)
    case (10)
      call MPI_Reduce_local(in, out, count, MPI_INTEGER, own_sum)
      call MPI_Reduce_local(in, out, count, MPI_INTEGER, MPI_SUM)
    case (11)
      call MPI_Win_fence(0, window)
      call MPI_Put(in, count, MPI_INTEGER, right, 0_8, count, MPI_INTEGER, window)
      call MPI_Win_fence(0, window)
      call MPI_Get_accumulate(in, count, MPI_INTEGER, out, count, MPI_INTEGER, left, 0_8, count, MPI_INTEGER, &
                              MPI_SUM, window)
      call MPI_Win_fence(0, window)
      if (count > 0) call MPI_Fetch_and_op(in, out, MPI_INTEGER, left, 0_8, MPI_SUM, window)
      call MPI_Win_fence(0, window)
    case (12)
      position = 0
      call MPI_Pack(in, 1, pairs, out, 4 * count, position, world)
    case (13)
      place = 0
      call MPI_Pack_external('external32', in, count, MPI_INTEGER, out, 4_8 * count, place)
    case (14)
      call MPI_Alltoallw(MPI_IN_PLACE, [0], [0], [MPI_DATATYPE_NULL], out, [(each, i = 1, ranks)], &
                         [(4 * each * (ranks - i), i = 1, ranks)], [(MPI_INTEGER, i = 1, ranks)], world)
    case (15)
      call MPI_Sendrecv_replace(out, count, MPI_INTEGER, right, 0, left, 0, world, MPI_STATUS_IGNORE)
    case default
      position = 0
      i = pack_translated(in, 1, pairs%MPI_VAL, packed, 4 * count)
      call check(i == 8 * (count / 3), 'size of the translated data')
      call MPI_Unpack(packed, i, position, out, i / 4, MPI_INTEGER, world)
    end select
    call MPI_Type_free(pairs)
  end subroutine

  subroutine add(invec, inoutvec, len, datatype)
    use, intrinsic :: iso_c_binding, only: c_ptr, c_f_pointer
    type(c_ptr), value :: invec, inoutvec
    integer :: len
    type(MPI_Datatype) :: datatype
    integer, pointer :: in(:), inout(:)
    call check(datatype == MPI_INTEGER, 'the datatype of an operation')
    call c_f_pointer(invec, in, [len])
    call c_f_pointer(inoutvec, inout, [len])
    inout = inout + in
  end subroutine

  subroutine to_self(from, to, count, datatype)
    type(*), dimension(..) :: from, to
    integer, intent(in) :: count
    type(MPI_Datatype), intent(in) :: datatype
    call MPI_Sendrecv(from, count, datatype, 0, 0, to, count, datatype, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE)
  end subroutine

  subroutine known_sections()
    integer :: a(9, 2), got(6), i
    character(len=3) :: words(3) = ['one', 'two', 'six']
    character(len=6) :: text
    a = reshape([(i, i = 1, 18)], shape(a))
    call to_self(a(2:9:3, :), got, 6, MPI_INTEGER)
    call check(all(got == [2, 5, 8, 11, 14, 17]), 'a(2:9:3,:)')
    call to_self(a(1:9:4, :), got, 6, MPI_INTEGER)
    call check(all(got == [1, 5, 9, 10, 14, 18]), 'a(1:9:4,:)')
    call to_self(a(5:4, :), got(2:1:2), 0, MPI_INTEGER)
    call MPI_Sendrecv(words(3:1:-2), 6, MPI_CHARACTER, 0, 0, text, 6, MPI_CHARACTER, 0, 0, MPI_COMM_SELF, &
                      MPI_STATUS_IGNORE)
    call check(text == 'sixone', 'a section of strings')
  end subroutine

  ! A compiler's temporary copy would be gone before the data arrives.
  subroutine components_and_long_messages()
    type particle
      double precision :: x
      integer :: id
    end type
    integer, parameter :: n = 100000
    type(particle), allocatable, asynchronous :: p(:), q(:)
    integer, allocatable, asynchronous :: rows(:, :), copy(:, :)
    type(MPI_Request) :: requests(4)
    integer :: i
    allocate(p(n), q(n), rows(2001, 40), copy(2001, 40))
    p = [(particle(i + rank, i), i = 1, n)]
    q = particle(0, -1)
    rows = reshape([(i + rank, i = 1, size(rows))], shape(rows))
    copy = 0
    call MPI_Irecv(q(:)%x, n, MPI_DOUBLE_PRECISION, left, 0, world, requests(1))
    call MPI_Irecv(copy(2:, 40:1:-1), 80000, MPI_INTEGER, left, 1, world, requests(2))
    call MPI_Barrier(world)
    call MPI_Isend(p(n:1:-1)%x, n, MPI_DOUBLE_PRECISION, right, 0, world, requests(3))
    call MPI_Isend(rows(:2000, :), 80000, MPI_INTEGER, right, 1, world, requests(4))
    call MPI_Waitall(4, requests, MPI_STATUSES_IGNORE)
    call check(all(q%x == p(n:1:-1)%x - rank + left) .and. all(q%id == -1), 'p(:)%x')
    call check(all(copy(2:, 40:1:-1) == rows(:2000, :) - rank + left) .and. all(copy(1, :) == 0), 'long columns')
  end subroutine

  subroutine start_addresses(assumed)
    integer :: assumed(4, *), got(6), i
    assumed(:, 1:3) = reshape([(i, i = 1, 12)], [4, 3])
    call to_self(assumed(3, 1), got(1), 6, MPI_INTEGER)
    call check(all(got == [3, 4, 5, 6, 7, 8]), 'an element')
    call MPI_Sendrecv(assumed, 6, MPI_INTEGER, 0, 0, got, 6, MPI_INTEGER, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE)
    call check(all(got == [1, 2, 3, 4, 5, 6]), 'an assumed-size array')
  end subroutine

  subroutine mistakes()
    integer :: a(10), code, class, length
    character(len=MPI_MAX_ERROR_STRING) :: text
    type(MPI_Win) :: refused
    a = 0
    call MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN)
    call MPI_Send(a(1:10:2), 6, MPI_INTEGER, 0, 0, MPI_COMM_SELF, code)
    call MPI_Error_class(code, class)
    call MPI_Error_string(code, text, length)
    call check(class == MPI_ERR_BUFFER .and. index(text, 'section of 20 bytes') > 0, 'a count beyond the section')
    call MPI_Win_create(a(1:10:2), 20_8, 4, MPI_INFO_NULL, MPI_COMM_SELF, refused, code)
    call MPI_Error_class(code, class)
    call check(class == MPI_ERR_BUFFER .and. refused == MPI_WIN_NULL, 'a window with gaps')
  end subroutine
end program
