! rdmalloc for Fortran: the calls of rdmalloc.h under the same names, and arrays from a pool.
! Compile this file with your program. rdmalloc.h says what each call does.
!
! An unsigned C integer is the signed one of its width here, so SIZE_MAX is -1. A domain and a pool are
! type(c_ptr). Each type's size is already set. An argument that C allows to be NULL is optional.
!
! SPDX-License-Identifier: MIT OR Apache-2.0
module rdmalloc
  use, intrinsic :: iso_c_binding
  implicit none
  private

  integer(c_int), parameter, public :: RDMALLOC_LOCAL_WRITE = 1, RDMALLOC_REMOTE_WRITE = 2, &
    RDMALLOC_REMOTE_READ = 4, RDMALLOC_REMOTE_ATOMIC = 8, RDMALLOC_RELAXED_ORDERING = 2**20
  integer(c_int), parameter, public :: RDMALLOC_REUSE_DEFAULT = 0, RDMALLOC_REUSE_REVOKE = 1, RDMALLOC_REUSE_KEEP = 2
  integer(c_int), parameter, public :: RDMALLOC_DEFER = 1, RDMALLOC_BACKGROUND = 2, RDMALLOC_NOTIFIER = 4, &
    RDMALLOC_ON_DEMAND = 8, RDMALLOC_NO_OVERLAP = 16
  integer(c_int64_t), parameter, public :: RDMALLOC_AT_RELEASE = 1, RDMALLOC_UNTIL_EVICTED = -1
  integer(c_int), parameter, public :: RDMALLOC_ACQUIRE_EXACT = 1, RDMALLOC_ACQUIRE_TRY = 2, &
    RDMALLOC_ACQUIRE_AT_LEAST = 4
  integer(c_int), parameter, public :: RDMALLOC_ADOPT_DMABUF = 1
  integer(c_int), parameter, public :: RDMALLOC_POOL_HUGE_PAGES = 1, RDMALLOC_POOL_SHARED = 2, RDMALLOC_POOL_ON_NODE = 4
  integer(c_int), parameter, public :: RDMALLOC_SPAN_FREE = 0, RDMALLOC_SPAN_SMALL = 1, RDMALLOC_SPAN_LARGE = 2, &
    RDMALLOC_SPAN_POOL = 3, RDMALLOC_SPAN_WAITING = 4
  integer(c_int), parameter, public :: RDMALLOC_REGION_CACHED = 0, RDMALLOC_REGION_UNCACHED = 1, &
    RDMALLOC_REGION_POOL = 2, RDMALLOC_REGION_WAITING = 3, RDMALLOC_REGION_STRANDED = 4, RDMALLOC_REGION_FOREIGN = 5

  type, bind(c), public :: rdmalloc_options
    integer(c_size_t) :: size = 48
    integer(c_int32_t) :: reuse = 0, flags = 0
    integer(c_size_t) :: max_bytes = 0, max_regions = 0, max_region_length = 0
    integer(c_int64_t) :: idle_ns = 0
  end type

  type, bind(c), public :: rdmalloc_keys
    integer(c_int32_t) :: lkey, reserved
    integer(c_int64_t) :: rkey
    type(c_ptr) :: handle, addr
    integer(c_size_t) :: length
  end type

  ! c_funloc of an rdmalloc_reg and of an rdmalloc_dereg.
  type, bind(c), public :: rdmalloc_backend
    integer(c_size_t) :: size = 24
    type(c_funptr) :: reg, dereg
  end type

  ! c_funloc of an rdmalloc_on_register, an rdmalloc_on_retire and an rdmalloc_on_deregister.
  type, bind(c), public :: rdmalloc_hooks
    integer(c_size_t) :: size = 32
    type(c_funptr) :: on_register = c_null_funptr, on_retire = c_null_funptr, on_deregister = c_null_funptr
  end type

  type, bind(c), public :: rdmalloc_lease
    type(rdmalloc_keys) :: keys
    integer(c_int64_t) :: opaque(3)
  end type

  ! struct iovec.
  type, bind(c), public :: rdmalloc_iovec
    type(c_ptr) :: iov_base
    integer(c_size_t) :: iov_len
  end type

  ! identity is c_funloc of an rdmalloc_identity.
  type, bind(c), public :: rdmalloc_adopt_options
    integer(c_size_t) :: size = 48
    integer(c_int64_t) :: tag = 0
    integer(c_int32_t) :: flags = 0, dmabuf_fd = 0
    integer(c_int64_t) :: dmabuf_offset = 0
    type(c_funptr) :: identity = c_null_funptr
    type(c_ptr) :: context = c_null_ptr
  end type

  type, bind(c), public :: rdmalloc_pool_options
    integer(c_size_t) :: size = 48
    integer(c_int32_t) :: access = 0, reserved = 0
    integer(c_size_t) :: initial_bytes = 0, max_bytes = 0
    integer(c_int32_t) :: flags = 0, node = 0
    type(c_ptr) :: adopted = c_null_ptr
  end type

  type, bind(c), public :: rdmalloc_span_info
    integer(c_size_t) :: size = 56
    type(c_ptr) :: span
    integer(c_size_t) :: span_length
    type(c_ptr) :: block
    integer(c_size_t) :: block_length
    integer(c_int32_t) :: regions, foreign_regions, state, reserved
  end type

  type, bind(c), public :: rdmalloc_region_info
    integer(c_size_t) :: size = 72
    type(c_ptr) :: domain
    type(rdmalloc_keys) :: keys
    integer(c_int32_t) :: access, state
    integer(c_size_t) :: leases
  end type

  type, bind(c), public :: rdmalloc_domain_stats
    integer(c_size_t) :: size = 136
    integer(c_int64_t) :: hits, misses, evictions
    integer(c_int64_t) :: registrations, deregistrations, failed_registrations, failed_deregistrations
    integer(c_int64_t) :: backend_ns
    integer(c_size_t) :: regions, pinned_bytes, waiting_bytes, stranded_bytes
    integer(c_size_t) :: max_bytes, max_regions, max_region_length
    integer(c_size_t) :: peak_pinned_bytes
  end type

  type, bind(c), public :: rdmalloc_stats
    integer(c_size_t) :: size = 96
    integer(c_size_t) :: mapped_bytes, live_bytes, kept_bytes, waiting_bytes, metadata_bytes
    integer(c_size_t) :: pinned_bytes, regions, domains, foreign_regions
    integer(c_int64_t) :: foreign_reuses, foreign_frees
  end type

  public :: rdmalloc_reg, rdmalloc_dereg, rdmalloc_identity, rdmalloc_span_visitor, rdmalloc_region_visitor
  public :: rdmalloc_on_register, rdmalloc_on_retire, rdmalloc_on_deregister
  abstract interface
    integer(c_int) function rdmalloc_reg(context, addr, length, access, keys) bind(c)
      import
      type(c_ptr), value :: context, addr
      integer(c_size_t), value :: length
      integer(c_int), value :: access
      type(rdmalloc_keys), intent(inout) :: keys
    end function

    integer(c_int) function rdmalloc_dereg(context, keys) bind(c)
      import
      type(c_ptr), value :: context
      type(rdmalloc_keys), intent(in) :: keys
    end function

    integer(c_int) function rdmalloc_on_register(context, keys, access, data) bind(c)
      import
      type(c_ptr), value :: context
      type(rdmalloc_keys), intent(in) :: keys
      integer(c_int), value :: access
      type(c_ptr), intent(inout) :: data
    end function

    integer(c_int) function rdmalloc_on_retire(context, keys, data) bind(c)
      import
      type(c_ptr), value :: context, data
      type(rdmalloc_keys), intent(in) :: keys
    end function

    subroutine rdmalloc_on_deregister(context, keys, data) bind(c)
      import
      type(c_ptr), value :: context, data
      type(rdmalloc_keys), intent(in) :: keys
    end subroutine

    integer(c_int) function rdmalloc_identity(context, addr, identity) bind(c)
      import
      type(c_ptr), value :: context, addr
      integer(c_int64_t), intent(out) :: identity
    end function

    integer(c_int) function rdmalloc_span_visitor(context, span) bind(c)
      import
      type(c_ptr), value :: context
      type(rdmalloc_span_info), intent(in) :: span
    end function

    integer(c_int) function rdmalloc_region_visitor(context, region) bind(c)
      import
      type(c_ptr), value :: context
      type(rdmalloc_region_info), intent(in) :: region
    end function
  end interface

  public :: rdmalloc_domain_open, rdmalloc_domain_open_verbs, rdmalloc_domain_open_io_uring
  public :: rdmalloc_domain_set_limits, rdmalloc_domain_flush, rdmalloc_domain_progress
  public :: rdmalloc_domain_needs_progress, rdmalloc_domain_close, rdmalloc_acquire, rdmalloc_acquire_with
  public :: rdmalloc_acquire_iov, rdmalloc_release, rdmalloc_release_revoke, rdmalloc_invalidate, rdmalloc_pool_open
  public :: rdmalloc_pool_alloc, rdmalloc_pool_keys, rdmalloc_pool_close, rdmalloc_is_live, rdmalloc_alloc
  public :: rdmalloc_free, rdmalloc_trim, rdmalloc_query, rdmalloc_walk_spans, rdmalloc_walk_regions
  public :: rdmalloc_adopt, rdmalloc_disown, rdmalloc_query_adopted, rdmalloc_abandon, rdmalloc_domain_abandon
  public :: rdmalloc_pool_attach, rdmalloc_pool_keys_in, rdmalloc_pool_fd, rdmalloc_pool_trim
  public :: rdmalloc_domain_get_stats, rdmalloc_get_stats
  public :: rdmalloc_domain_progress_fd, rdmalloc_domain_set_hooks, rdmalloc_lease_clone, rdmalloc_lease_data
  public :: rdmalloc_retire
  interface
    integer(c_int) function rdmalloc_domain_open(backend, context, options, domain) bind(c)
      import
      type(rdmalloc_backend), intent(in) :: backend
      type(c_ptr), value :: context
      type(rdmalloc_options), intent(in), optional :: options
      type(c_ptr), intent(out) :: domain
    end function

    integer(c_int) function rdmalloc_domain_open_verbs(pd, options, domain) bind(c)
      import
      type(c_ptr), value :: pd
      type(rdmalloc_options), intent(in), optional :: options
      type(c_ptr), intent(out) :: domain
    end function

    integer(c_int) function rdmalloc_domain_open_io_uring(ring_fd, first_slot, slots, options, domain) bind(c)
      import
      integer(c_int), value :: ring_fd, first_slot, slots
      type(rdmalloc_options), intent(in), optional :: options
      type(c_ptr), intent(out) :: domain
    end function

    integer(c_int) function rdmalloc_domain_set_limits(domain, options) bind(c)
      import
      type(c_ptr), value :: domain
      type(rdmalloc_options), intent(in) :: options
    end function

    integer(c_int) function rdmalloc_domain_flush(domain) bind(c)
      import
      type(c_ptr), value :: domain
    end function

    integer(c_int) function rdmalloc_domain_progress(domain) bind(c)
      import
      type(c_ptr), value :: domain
    end function

    integer(c_int) function rdmalloc_domain_needs_progress(domain) bind(c)
      import
      type(c_ptr), value :: domain
    end function

    integer(c_int) function rdmalloc_domain_progress_fd(domain, fd) bind(c)
      import
      type(c_ptr), value :: domain
      integer(c_int), intent(out) :: fd
    end function

    integer(c_int) function rdmalloc_domain_set_hooks(domain, hooks, context) bind(c)
      import
      type(c_ptr), value :: domain, context
      type(rdmalloc_hooks), intent(in), optional :: hooks
    end function

    integer(c_int) function rdmalloc_domain_close(domain) bind(c)
      import
      type(c_ptr), value :: domain
    end function

    integer(c_int) function rdmalloc_domain_abandon(domain) bind(c)
      import
      type(c_ptr), value :: domain
    end function

    integer(c_int) function rdmalloc_acquire(domain, addr, length, access, lease) bind(c)
      import
      type(c_ptr), value :: domain, addr
      integer(c_size_t), value :: length
      integer(c_int), value :: access
      type(rdmalloc_lease), intent(out) :: lease
    end function

    integer(c_int) function rdmalloc_acquire_with(domain, addr, length, access, flags, lease) bind(c)
      import
      type(c_ptr), value :: domain, addr
      integer(c_size_t), value :: length
      integer(c_int), value :: access, flags
      type(rdmalloc_lease), intent(out) :: lease
    end function

    integer(c_int) function rdmalloc_acquire_iov(domain, buffers, count, access, flags, leases) bind(c)
      import
      type(c_ptr), value :: domain
      type(rdmalloc_iovec), intent(in) :: buffers(*)
      integer(c_size_t), value :: count
      integer(c_int), value :: access, flags
      type(rdmalloc_lease), intent(out) :: leases(*)
    end function

    integer(c_int) function rdmalloc_lease_clone(lease, clone) bind(c)
      import
      type(rdmalloc_lease), intent(in) :: lease
      type(rdmalloc_lease), intent(out) :: clone
    end function

    type(c_ptr) function rdmalloc_lease_data(lease) bind(c)
      import
      type(rdmalloc_lease), intent(in) :: lease
    end function

    subroutine rdmalloc_release(lease) bind(c)
      import
      type(rdmalloc_lease), intent(inout) :: lease
    end subroutine

    integer(c_int) function rdmalloc_release_revoke(lease) bind(c)
      import
      type(rdmalloc_lease), intent(inout) :: lease
    end function

    integer(c_int) function rdmalloc_invalidate(addr, length) bind(c)
      import
      type(c_ptr), value :: addr
      integer(c_size_t), value :: length
    end function

    integer(c_int) function rdmalloc_retire(addr, length) bind(c)
      import
      type(c_ptr), value :: addr
      integer(c_size_t), value :: length
    end function

    integer(c_int) function rdmalloc_adopt(addr, length, options) bind(c)
      import
      type(c_ptr), value :: addr
      integer(c_size_t), value :: length
      type(rdmalloc_adopt_options), intent(in), optional :: options
    end function

    integer(c_int) function rdmalloc_disown(addr) bind(c)
      import
      type(c_ptr), value :: addr
    end function

    integer(c_int) function rdmalloc_abandon(addr) bind(c)
      import
      type(c_ptr), value :: addr
    end function

    integer(c_int) function rdmalloc_query_adopted(addr, length, options) bind(c)
      import
      type(c_ptr), value :: addr
      integer(c_size_t), value :: length
      type(rdmalloc_adopt_options), intent(inout) :: options
    end function

    integer(c_int) function rdmalloc_pool_open(domain, options, pool) bind(c)
      import
      type(c_ptr), value :: domain
      type(rdmalloc_pool_options), intent(in), optional :: options
      type(c_ptr), intent(out) :: pool
    end function

    integer(c_int) function rdmalloc_pool_attach(pool, domain, access) bind(c)
      import
      type(c_ptr), value :: pool, domain
      integer(c_int), value :: access
    end function

    integer(c_int) function rdmalloc_pool_alloc(pool, length, alignment, block, keys) bind(c)
      import
      type(c_ptr), value :: pool
      integer(c_size_t), value :: length, alignment
      type(c_ptr), intent(out) :: block
      type(rdmalloc_keys), intent(out), optional :: keys
    end function

    integer(c_int) function rdmalloc_pool_keys(pool, addr, keys) bind(c)
      import
      type(c_ptr), value :: pool, addr
      type(rdmalloc_keys), intent(out) :: keys
    end function

    integer(c_int) function rdmalloc_pool_keys_in(pool, domain, addr, keys) bind(c)
      import
      type(c_ptr), value :: pool, domain, addr
      type(rdmalloc_keys), intent(out) :: keys
    end function

    integer(c_int) function rdmalloc_pool_fd(pool, addr, fd, offset) bind(c)
      import
      type(c_ptr), value :: pool, addr
      integer(c_int), intent(out) :: fd
      integer(c_int64_t), intent(out), optional :: offset
    end function

    integer(c_size_t) function rdmalloc_pool_trim(pool) bind(c)
      import
      type(c_ptr), value :: pool
    end function

    integer(c_int) function rdmalloc_pool_close(pool) bind(c)
      import
      type(c_ptr), value :: pool
    end function

    integer(c_int) function rdmalloc_is_live() bind(c)
      import
    end function

    type(c_ptr) function rdmalloc_alloc(length, alignment) bind(c)
      import
      integer(c_size_t), value :: length, alignment
    end function

    subroutine rdmalloc_free(block) bind(c)
      import
      type(c_ptr), value :: block
    end subroutine

    integer(c_size_t) function rdmalloc_trim() bind(c)
      import
    end function

    integer(c_int) function rdmalloc_query(addr, info) bind(c)
      import
      type(c_ptr), value :: addr
      type(rdmalloc_span_info), intent(inout) :: info
    end function

    integer(c_int) function rdmalloc_walk_spans(visit, context) bind(c)
      import
      procedure(rdmalloc_span_visitor) :: visit
      type(c_ptr), value :: context
    end function

    integer(c_int) function rdmalloc_walk_regions(domain, visit, context) bind(c)
      import
      type(c_ptr), value :: domain, context
      procedure(rdmalloc_region_visitor) :: visit
    end function

    integer(c_int) function rdmalloc_domain_get_stats(domain, stats) bind(c)
      import
      type(c_ptr), value :: domain
      type(rdmalloc_domain_stats), intent(inout) :: stats
    end function

    integer(c_int) function rdmalloc_get_stats(stats) bind(c)
      import
      type(rdmalloc_stats), intent(inout) :: stats
    end function
  end interface

  ! These take and give Fortran strings.
  public :: rdmalloc_set, rdmalloc_get, rdmalloc_last_error, rdmalloc_version
  interface
    integer(c_int) function c_set(name, value) bind(c, name="rdmalloc_set")
      import
      character(kind=c_char), intent(in) :: name(*), value(*)
    end function

    integer(c_int) function c_get(name, value, room) bind(c, name="rdmalloc_get")
      import
      character(kind=c_char), intent(in) :: name(*)
      character(kind=c_char), intent(out) :: value(*)
      integer(c_size_t), value :: room
    end function

    type(c_ptr) function c_last_error() bind(c, name="rdmalloc_last_error")
      import
    end function

    type(c_ptr) function c_version() bind(c, name="rdmalloc_version")
      import
    end function

    integer(c_size_t) function c_strlen(text) bind(c, name="strlen")
      import
      type(c_ptr), value :: text
    end function
  end interface

  ! error = rdmalloc_pool_array(pool, count, array [, keys]) points array at count new elements, or nullifies it.
  ! Give them back with rdmalloc_free(c_loc(array)), never with deallocate.
  public :: rdmalloc_pool_array
  interface rdmalloc_pool_array
    module procedure int8_array, int32_array, int64_array, float_array, double_array
    module procedure float_complex_array, double_complex_array
  end interface

contains

  integer(c_int) function rdmalloc_set(name, value) result(error)
    character(*), intent(in) :: name, value
    error = c_set(trim(name)//c_null_char, trim(value)//c_null_char)
  end function

  ! value is empty after an error.
  integer(c_int) function rdmalloc_get(name, value) result(error)
    character(*), intent(in) :: name
    character(:), allocatable, intent(out) :: value
    character(kind=c_char, len=4096) :: buffer
    error = c_get(trim(name)//c_null_char, buffer, len(buffer, c_size_t))
    value = ""
    if (error == 0) value = buffer(:index(buffer, c_null_char) - 1)
  end function

  function rdmalloc_last_error() result(text)
    character(:), allocatable :: text
    call copy_string(c_last_error(), text)
  end function

  function rdmalloc_version() result(text)
    character(:), allocatable :: text
    call copy_string(c_version(), text)
  end function

  subroutine copy_string(from, to)
    type(c_ptr), intent(in) :: from
    character(:), allocatable, intent(out) :: to
    character(kind=c_char), pointer :: characters(:)
    call c_f_pointer(from, characters, [c_strlen(from)])
    allocate (character(size(characters)) :: to)
    to = transfer(characters, to)
  end subroutine

  ! As in allocate, a negative count is an empty array. One that overflows asks for more than any pool can give.
  integer(c_int) function pool_elements(pool, count, bits, block, keys) result(error)
    type(c_ptr), intent(in) :: pool
    integer(c_size_t), intent(in) :: count
    integer, intent(in) :: bits
    type(c_ptr), intent(out) :: block
    type(rdmalloc_keys), intent(out), optional :: keys
    integer(c_size_t) :: width
    width = bits/8
    error = rdmalloc_pool_alloc(pool, min(max(count, 1_c_size_t), huge(count)/width)*width, 0_c_size_t, block, keys)
  end function

  integer(c_int) function int8_array(pool, count, array, keys) result(error)
    type(c_ptr), intent(in) :: pool
    integer(c_size_t), intent(in) :: count
    integer(c_int8_t), pointer, contiguous, intent(out) :: array(:)
    type(rdmalloc_keys), intent(out), optional :: keys
    type(c_ptr) :: block
    nullify (array)
    error = pool_elements(pool, count, storage_size(array), block, keys)
    if (error == 0) call c_f_pointer(block, array, [max(count, 0_c_size_t)])
  end function

  integer(c_int) function int32_array(pool, count, array, keys) result(error)
    type(c_ptr), intent(in) :: pool
    integer(c_size_t), intent(in) :: count
    integer(c_int32_t), pointer, contiguous, intent(out) :: array(:)
    type(rdmalloc_keys), intent(out), optional :: keys
    type(c_ptr) :: block
    nullify (array)
    error = pool_elements(pool, count, storage_size(array), block, keys)
    if (error == 0) call c_f_pointer(block, array, [max(count, 0_c_size_t)])
  end function

  integer(c_int) function int64_array(pool, count, array, keys) result(error)
    type(c_ptr), intent(in) :: pool
    integer(c_size_t), intent(in) :: count
    integer(c_int64_t), pointer, contiguous, intent(out) :: array(:)
    type(rdmalloc_keys), intent(out), optional :: keys
    type(c_ptr) :: block
    nullify (array)
    error = pool_elements(pool, count, storage_size(array), block, keys)
    if (error == 0) call c_f_pointer(block, array, [max(count, 0_c_size_t)])
  end function

  integer(c_int) function float_array(pool, count, array, keys) result(error)
    type(c_ptr), intent(in) :: pool
    integer(c_size_t), intent(in) :: count
    real(c_float), pointer, contiguous, intent(out) :: array(:)
    type(rdmalloc_keys), intent(out), optional :: keys
    type(c_ptr) :: block
    nullify (array)
    error = pool_elements(pool, count, storage_size(array), block, keys)
    if (error == 0) call c_f_pointer(block, array, [max(count, 0_c_size_t)])
  end function

  integer(c_int) function double_array(pool, count, array, keys) result(error)
    type(c_ptr), intent(in) :: pool
    integer(c_size_t), intent(in) :: count
    real(c_double), pointer, contiguous, intent(out) :: array(:)
    type(rdmalloc_keys), intent(out), optional :: keys
    type(c_ptr) :: block
    nullify (array)
    error = pool_elements(pool, count, storage_size(array), block, keys)
    if (error == 0) call c_f_pointer(block, array, [max(count, 0_c_size_t)])
  end function

  integer(c_int) function float_complex_array(pool, count, array, keys) result(error)
    type(c_ptr), intent(in) :: pool
    integer(c_size_t), intent(in) :: count
    complex(c_float_complex), pointer, contiguous, intent(out) :: array(:)
    type(rdmalloc_keys), intent(out), optional :: keys
    type(c_ptr) :: block
    nullify (array)
    error = pool_elements(pool, count, storage_size(array), block, keys)
    if (error == 0) call c_f_pointer(block, array, [max(count, 0_c_size_t)])
  end function

  integer(c_int) function double_complex_array(pool, count, array, keys) result(error)
    type(c_ptr), intent(in) :: pool
    integer(c_size_t), intent(in) :: count
    complex(c_double_complex), pointer, contiguous, intent(out) :: array(:)
    type(rdmalloc_keys), intent(out), optional :: keys
    type(c_ptr) :: block
    nullify (array)
    error = pool_elements(pool, count, storage_size(array), block, keys)
    if (error == 0) call c_f_pointer(block, array, [max(count, 0_c_size_t)])
  end function

end module
