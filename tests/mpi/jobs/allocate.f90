! Two MPI ranks: allocate, send, check, deallocate. The program knows nothing of rdmalloc.
program allocate_and_send
  use mpi
  implicit none
  integer, parameter :: rounds = 12, count = 32768
  double precision, allocatable :: values(:)
  integer :: rank, round, corrupt, error, i

  call mpi_init(error)
  call mpi_comm_rank(mpi_comm_world, rank, error)
  corrupt = 0
  do round = 1, rounds
    allocate (values(merge(160*count, count, mod(round, 2) == 0)))
    if (rank == 0) then
      values(:count) = [(dble(round*count + i), i=1, count)]
      call mpi_send(values, count, mpi_double_precision, 1, 0, mpi_comm_world, error)
    else
      values(:count) = 0
      call mpi_recv(values, count, mpi_double_precision, 0, 0, mpi_comm_world, mpi_status_ignore, error)
    end if
    if (any(nint(values(:count)) /= [(round*count + i, i=1, count)])) corrupt = corrupt + 1
    deallocate (values)
  end do
  if (rank == 1) print '(a, i0, a, i0)', 'corrupt=', corrupt, ' sent=', rounds*count*8
  call mpi_finalize(error)
  if (corrupt /= 0) error stop
end program
