# shellcheck shell=bash
# The forwarder, by which `rdmalloc run` reaches callers that dlopen libibverbs. tests/mpi moves bytes through it.

the_forwarder_leads_a_look_up_to_rdmalloc() {
  [[ $(whose_verbs) == libibverbs.so* ]]
  expect_equal "$(rdmalloc run -- whose_verbs)" librdmalloc.so
  [[ $(rdmalloc run --verbs off -- whose_verbs) == libibverbs.so* ]]
  LD_LIBRARY_PATH=/site/lib exits 0 rdmalloc run -- rdmalloc run -- printenv LD_LIBRARY_PATH
  [[ $(<out) =~ ^[^:]*forwarder[^:]*:/site/lib$ ]] || fail "the search path is $(<out)"
}

the_forwarder_works_as_cargo_installs_the_program() {
  cp "$TARGET"/release/{rdmalloc,librdmalloc-preload} .
  expect_equal "$(./rdmalloc run -- whose_verbs)" librdmalloc-preload
}

a_child_without_the_preload_gets_the_real_libibverbs() {
  exits 0 rdmalloc run --no-children -- whose_malloc whose_verbs
  says out "librdmalloc.so libibverbs.so.1"
}

ranks_make_the_forwarder_at_once() {
  for _ in {1..16}; do XDG_CACHE_HOME=$PWD/cache rdmalloc run --mpi auto -- whose_verbs >>out 2>&1 & done
  wait
  expect_equal "$(uniq -c out | xargs)" "16 librdmalloc.so"
  expect_equal "$(find cache -type f | wc -l)" 2 files
}

the_forwarder_is_never_kept_where_others_can_write() {
  mkdir -m 777 rdmalloc
  XDG_CACHE_HOME=$PWD TMPDIR=$PWD exits 0 rdmalloc run --mpi auto -- printenv LD_LIBRARY_PATH
  says out "$PWD/rdmalloc-$EUID/"
  chmod 777 "rdmalloc-$EUID"
  XDG_CACHE_HOME=$PWD TMPDIR=$PWD exits 0 rdmalloc run --mpi auto -- whose_verbs
  says out libibverbs.so
  says err "another user can write $PWD/rdmalloc-$EUID"
}

no_build_links_against_the_forwarder() {
  local folder
  folder=$(env -u LD_LIBRARY_PATH rdmalloc run -- printenv LD_LIBRARY_PATH)
  echo 'int ibv_fork_init(void); int main(void) { return ibv_fork_init(); }' >user.c
  rdmalloc run -- cc -o user user.c -libverbs
  expect_equal "$(readelf -d user | grep -o 'lib[a-z]*\.so[.0-9]*' | xargs)" "libibverbs.so.1 libc.so.6"
  # Even a linker that is pointed at it either refuses it or passes it by.
  ! cc -o user user.c -L"$folder" -libverbs || readelf -d user | grep -F '[libibverbs.so.1]'
}

the_forwarder_fails_to_load_without_libibverbs() {
  need_the_guest
  rm /usr/lib/*/libibverbs.so*
  exits 1 whose_verbs
  exits 1 rdmalloc run --mpi auto -- whose_verbs
  says out "cannot open shared object file"
  is_empty err
}

checks the_forwarder_leads_a_look_up_to_rdmalloc the_forwarder_works_as_cargo_installs_the_program \
  a_child_without_the_preload_gets_the_real_libibverbs ranks_make_the_forwarder_at_once \
  the_forwarder_is_never_kept_where_others_can_write no_build_links_against_the_forwarder
