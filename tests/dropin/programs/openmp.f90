! Allocatable arrays, array temporaries and strings, on the threads of an OpenMP team.
program openmp
  use, intrinsic :: iso_fortran_env, only: int64
  use, intrinsic :: iso_c_binding, only: c_bool
  implicit none
  interface
    logical(c_bool) function heap_is_rdmallocs() bind(c)
      import :: c_bool
    end function
  end interface
  integer(int64), allocatable :: values(:)
  integer(int64) :: total, expected, i, j
  integer :: status

  total = 0
  expected = 0
  !$omp parallel do num_threads(4) schedule(dynamic) private(values, j) reduction(+:total, expected)
  do i = 1, 400
    values = [(j, j = 1, i * i)]
    values = [values, values(i * i:1:-1)]
    total = total + sum(values)
    expected = expected + i * i * (i * i + 1)
    deallocate (values)
  end do
  if (total /= expected) error stop 'wrong sum'
  allocate (values(2_int64**58), stat=status)
  if (status == 0) error stop 'an impossible array was allocated'
  if (.not. heap_is_rdmallocs()) error stop 'the heap is not rdmalloc'
end program
