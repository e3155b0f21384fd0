! Calls with a choice buffer and without, valid in fixed and free form.
      subroutine CALLER() bind(C)
#ifdef MODULE
      use MODULE
      implicit none
#else
      implicit none
      include 'mpif.h'
#endif
      integer a(4), rank, e
      call MPI_Comm_rank(MPI_COMM_SELF, rank, e)
      call MPI_Send(a, 4, MPI_REAL, MPI_PROC_NULL, 0, MPI_COMM_SELF, e)
      a = 1
      call MPI_Scan(MPI_IN_PLACE,a,1,MPI_INT,MPI_SUM,MPI_COMM_SELF,e)
      if (rank /= 0 .or. a(1) /= 1) error stop 1
      end
