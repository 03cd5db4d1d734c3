program consumer
  use, intrinsic :: iso_c_binding, only: c_loc
  use rdmalloc
  implicit none
  real, allocatable, target :: array(:)
  type(rdmalloc_span_info) :: info

  allocate(array(1000000))
  print '(a)', rdmalloc_version() // trim(merge(' ours ', ' other', rdmalloc_query(c_loc(array), info) == 0))
end program
