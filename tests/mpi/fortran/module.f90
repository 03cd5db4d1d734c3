! Calls the whole module, with a backend written in Fortran that counts.
module counting_backend
  use, intrinsic :: iso_c_binding
  use rdmalloc
  implicit none
  integer :: made = 0, ended = 0, retired = 0, pool_regions = 0, pool_spans = 0
contains
  subroutine expect(condition, what)
    logical, intent(in) :: condition
    character(*), intent(in) :: what
    if (.not. condition) error stop what//': '//rdmalloc_last_error()
  end subroutine

  integer(c_int) function reg(context, addr, length, access, keys) bind(c)
    type(c_ptr), value :: context, addr
    integer(c_size_t), value :: length
    integer(c_int), value :: access
    type(rdmalloc_keys), intent(inout) :: keys
    call expect(c_associated(addr, keys%addr) .and. length == keys%length, 'the range of reg')
    made = made + 1
    keys%lkey = made
    keys%rkey = access
    keys%handle = context
    reg = 0
  end function

  integer(c_int) function dereg(context, keys) bind(c)
    type(c_ptr), value :: context
    type(rdmalloc_keys), intent(in) :: keys
    call expect(c_associated(context, keys%handle), 'the handle of dereg')
    ended = ended + 1
    dereg = 0
  end function

  integer(c_int) function on_register(context, keys, access, data) bind(c)
    type(c_ptr), value :: context
    type(rdmalloc_keys), intent(in) :: keys
    integer(c_int), value :: access
    type(c_ptr), intent(inout) :: data
    call expect(keys%rkey == access, 'the rights of on_register')
    data = context
    on_register = 0
  end function

  integer(c_int) function on_retire(context, keys, data) bind(c)
    type(c_ptr), value :: context, data
    type(rdmalloc_keys), intent(in) :: keys
    call expect(c_associated(context, data) .and. keys%lkey > 0, 'the data of on_retire')
    retired = retired + 1
    on_retire = 0
  end function

  integer(c_int) function identify(context, addr, identity) bind(c)
    type(c_ptr), value :: context, addr
    integer(c_int64_t), intent(out) :: identity
    integer, pointer :: number
    call c_f_pointer(context, number)
    identity = number
    identify = merge(0, 1, c_associated(addr))
  end function

  integer(c_int) function count_region(context, region) bind(c)
    type(c_ptr), value :: context
    type(rdmalloc_region_info), intent(in) :: region
    if (c_associated(context, region%domain) .and. region%state == RDMALLOC_REGION_POOL) pool_regions = pool_regions + 1
    count_region = 0
  end function

  integer(c_int) function count_span(context, span) bind(c)
    type(c_ptr), value :: context
    type(rdmalloc_span_info), intent(in) :: span
    if (.not. c_associated(context) .and. span%state == RDMALLOC_SPAN_POOL) pool_spans = pool_spans + 1
    count_span = 0
  end function
end module

program calls
  use counting_backend
  implicit none
  integer(c_size_t), parameter :: n = 50000, bytes = 8*n
  integer, target :: context
  type(c_ptr) :: domain

  call expect(rdmalloc_is_live() == 1, 'live')
  call expect(rdmalloc_domain_open(rdmalloc_backend(reg=c_funloc(reg), dereg=c_funloc(dereg)), c_loc(context), &
                                   domain=domain) == 0, 'open')
  call strings()
  call leases()
  call pools()
  call shared_pools()
  call adopting()
  call others()
  call peers()
  call expect(rdmalloc_domain_close(domain) == 0, 'close')
  call expect(made == ended, 'every region ended')

contains

  subroutine strings()
    character(:), allocatable :: value
    call expect(verify(rdmalloc_version(), '0123456789.') == 0, 'version')
    call expect(rdmalloc_set('RDMALLOC_LOG_RANKS  ', 'all ') == 0, 'set')
    call expect(rdmalloc_get('RDMALLOC_LOG_RANKS', value) == 0, 'get')
    call expect(value == 'all' .and. len(value) == 3, 'the value')
    call expect(rdmalloc_get('RDMALLOC_NONE', value) /= 0, 'an unknown name')
    call expect(len(rdmalloc_last_error()) > 0, 'its error')
  end subroutine

  subroutine leases()
    real(c_double), allocatable, target :: field(:)
    type(rdmalloc_lease) :: lease, two(2)
    type(rdmalloc_span_info) :: span
    type(rdmalloc_domain_stats) :: stats
    allocate (field(n), source=1d0)
    call expect(rdmalloc_acquire(domain, c_loc(field), bytes, RDMALLOC_REMOTE_READ, lease) == 0, 'acquire')
    call expect(lease%keys%lkey == 1 .and. iand(int(lease%keys%rkey), RDMALLOC_REMOTE_READ) /= 0, 'keys')
    call expect(rdmalloc_invalidate(c_loc(field), bytes) /= 0, 'invalidate under a lease')
    call rdmalloc_release(lease)
    call expect(rdmalloc_acquire_iov(domain, [rdmalloc_iovec(c_loc(field), 8), rdmalloc_iovec(c_loc(field(n)), 8)], &
                                     2_c_size_t, RDMALLOC_REMOTE_READ, RDMALLOC_ACQUIRE_TRY, two) == 0, 'iov')
    call rdmalloc_release(two(1))
    call rdmalloc_release(two(2))
    call expect(rdmalloc_query(c_loc(field(n)), span) == 0, 'query')
    call expect(c_associated(span%block, c_loc(field)) .and. span%regions == 1, 'the span')
    call expect(rdmalloc_acquire_with(domain, c_loc(field), 8_c_size_t, 0, RDMALLOC_ACQUIRE_EXACT, lease) == 0, 'exact')
    call expect(rdmalloc_release_revoke(lease) == 0, 'revoke')
    deallocate (field)
    call expect(rdmalloc_domain_get_stats(domain, stats) == 0, 'stats')
    call expect(stats%hits == 2 .and. stats%registrations == 2 .and. ended == 2, 'deallocate revokes')
  end subroutine

  subroutine pools()
    type(c_ptr) :: pool
    type(rdmalloc_keys) :: keys, again
    real(c_double), pointer, contiguous :: flat(:), grid(:, :)
    complex(c_double_complex), pointer, contiguous :: waves(:)
    integer(c_int8_t), pointer, contiguous :: none(:)
    call expect(rdmalloc_pool_open(domain, rdmalloc_pool_options(access=RDMALLOC_LOCAL_WRITE), pool) == 0, 'pool')
    call expect(rdmalloc_pool_array(pool, n, flat, keys) == 0, 'an array')
    call expect(rdmalloc_pool_array(pool, n, waves) == 0, 'a complex array')
    grid(1:500, 1:100) => flat
    grid = 2
    waves = (3, 4)
    call expect(nint(sum(flat)) == 2*n .and. nint(sum(abs(waves))) == 5*n, 'the elements')
    call expect(rdmalloc_pool_keys(pool, c_loc(grid(500, 100)), again) == 0, 'pool keys')
    call expect(again%lkey == keys%lkey, 'the same key')
    call expect(rdmalloc_walk_regions(domain, count_region, domain) == 0, 'walk regions')
    call expect(rdmalloc_walk_spans(count_span, c_null_ptr) == 0, 'walk spans')
    call expect(pool_regions > 0 .and. pool_spans > 0, 'the walks')
    call expect(rdmalloc_pool_close(pool) /= 0, 'a pool in use')
    call rdmalloc_free(c_loc(flat))
    call rdmalloc_free(c_loc(waves))
    call expect(rdmalloc_pool_array(pool, 2_c_size_t**61 + 1, flat) /= 0, 'a count that overflows')
    call expect(.not. associated(flat), 'no array after an error')
    call expect(rdmalloc_pool_array(pool, 1_c_size_t, none) == 0, 'one byte')
    call rdmalloc_free(c_loc(none))
    call expect(rdmalloc_pool_close(pool) == 0, 'close the pool')
  end subroutine

  subroutine shared_pools()
    type(c_ptr) :: pool, second
    type(rdmalloc_keys) :: keys, again
    integer(c_int8_t), pointer, contiguous :: bytes(:)
    integer(c_int) :: fd
    integer(c_int64_t) :: offset
    call expect(rdmalloc_domain_open(rdmalloc_backend(reg=c_funloc(reg), dereg=c_funloc(dereg)), c_loc(context), &
                                     domain=second) == 0, 'a second domain')
    call expect(rdmalloc_pool_open(domain, rdmalloc_pool_options(flags=RDMALLOC_POOL_SHARED + RDMALLOC_POOL_ON_NODE), &
                                   pool) == 0, 'a shared pool')
    call expect(rdmalloc_pool_attach(pool, second, RDMALLOC_REMOTE_READ) == 0, 'attach')
    call expect(rdmalloc_pool_array(pool, n, bytes, keys) == 0, 'shared bytes')
    call expect(rdmalloc_pool_keys_in(pool, second, c_loc(bytes), again) == 0, 'keys in the second')
    call expect(again%lkey /= keys%lkey, 'another key')
    call expect(rdmalloc_pool_fd(pool, c_loc(bytes(11)), fd, offset) == 0, 'the file')
    call expect(fd > 2 .and. offset == 10, 'the place in the file')
    call rdmalloc_free(c_loc(bytes))
    call expect(rdmalloc_pool_trim(pool) == keys%length, 'trim the pool')
    call expect(rdmalloc_pool_close(pool) == 0, 'close the shared pool')
    call expect(rdmalloc_domain_close(second) == 0, 'close the second domain')
  end subroutine

  subroutine peers()
    integer, target :: field(100)
    integer(c_int) :: fd
    type(rdmalloc_lease) :: lease, clone
    type(rdmalloc_hooks) :: hooks
    hooks = rdmalloc_hooks(on_register=c_funloc(on_register), on_retire=c_funloc(on_retire))
    call expect(rdmalloc_domain_set_hooks(domain, hooks, c_loc(context)) == 0, 'hooks')
    call expect(rdmalloc_acquire(domain, c_loc(field), 400_c_size_t, RDMALLOC_REMOTE_READ, lease) == 0, 'acquire')
    call expect(rdmalloc_retire(c_loc(field), 4_c_size_t) == 0, 'retire')
    call expect(rdmalloc_lease_clone(lease, clone) == 0, 'clone')
    call rdmalloc_release(lease)
    call expect(c_associated(rdmalloc_lease_data(clone), c_loc(context)), 'the data')
    call expect(retired == 1 .and. ended == made - 1, 'retired under a lease')
    call rdmalloc_release(clone)
    call expect(rdmalloc_domain_progress_fd(domain, fd) == 0, 'the descriptor')
    call expect(fd > 2, 'its number')
  end subroutine

  subroutine adopting()
    real(c_double), save, target :: table(n)
    type(rdmalloc_adopt_options) :: found
    type(rdmalloc_lease) :: lease
    integer :: before, round
    before = made
    call expect(rdmalloc_adopt(c_loc(table), bytes, rdmalloc_adopt_options(tag=7, identity=c_funloc(identify), &
                                                                           context=c_loc(context))) == 0, 'adopt')
    call expect(rdmalloc_query_adopted(c_loc(table(n)), 8_c_size_t, found) == 0, 'query adopted')
    do round = 0, 3
      context = round/2
      call expect(rdmalloc_acquire_with(domain, c_loc(table), bytes, 0, RDMALLOC_ACQUIRE_AT_LEAST, lease) == 0, 'hit')
      call rdmalloc_release(lease)
    end do
    call expect(found%tag == 7 .and. made == before + 2, 'a region for each identity')
    call expect(rdmalloc_disown(c_loc(table)) == 0, 'disown')
    call expect(rdmalloc_adopt(c_loc(table), bytes) == 0, 'adopt with no options')
    call expect(rdmalloc_disown(c_loc(table)) == 0, 'disown again')
  end subroutine

  subroutine others()
    type(c_ptr) :: block, refused
    type(rdmalloc_stats) :: stats
    type(rdmalloc_domain_stats) :: limits
    block = rdmalloc_alloc(100*bytes, 0_c_size_t)
    call expect(rdmalloc_get_stats(stats) == 0, 'heap stats')
    call expect(stats%live_bytes >= 100*bytes .and. stats%domains == 1, 'their values')
    call rdmalloc_free(block)
    call expect(rdmalloc_trim() >= 100*bytes, 'trim')
    call expect(rdmalloc_domain_set_limits(domain, rdmalloc_options(max_regions=7)) == 0, 'limits')
    call expect(rdmalloc_domain_get_stats(domain, limits) == 0, 'stats')
    call expect(limits%max_regions == 7, 'the limit')
    call expect(rdmalloc_domain_flush(domain) == 0, 'flush')
    call expect(rdmalloc_domain_progress(domain) == 0, 'progress')
    call expect(rdmalloc_domain_needs_progress(domain) == 0, 'needs progress')
    call expect(rdmalloc_domain_open_verbs(c_null_ptr, domain=refused) /= 0, 'no PD')
    call expect(rdmalloc_domain_open_io_uring(-1, 0, 0, domain=refused) /= 0, 'no ring')
  end subroutine
end program
