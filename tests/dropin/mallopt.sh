# shellcheck shell=bash
# The trick by which old MPI libraries keep an address-keyed cache right, in each of its spellings.

compile_c unseen-cache "$HERE/programs/unseen_cache.c" -luring
trim_threshold=-1 mmap_max=-4

# sends [VARIABLE=VALUE...] -- ARGUMENTS...: sets `corrupt` and `peak_mib`.
sends() {
  local settings=() figures
  while [[ $1 != -- ]]; do settings+=("$1") && shift; done
  figures=$(unlimited_pinning preloaded env RDMALLOC_DECAY=1ms "${settings[@]}" "$WORK/unseen-cache" "${@:2}")
  read -r corrupt peak_mib <<<"$figures"
}

safe() {
  sends "$@"
  expect_equal "$corrupt" 0 "corrupt sends"
}

unsafe() {
  sends "$@"
  ((corrupt > 0)) || fail "no send was corrupt, so pages did not go back"
}

check "an unseen cache goes stale without the trick" unsafe -- churn
check "and with settings that are not the trick" unsafe MALLOC_TRIM_THRESHOLD_=131072 MALLOC_MMAP_MAX_=9 \
  GLIBC_TUNABLES=glibc.malloc.trim_threshold=0x20000:glibc.malloc.mmap_max=0x10 -- churn $trim_threshold 131072
check "mallopt(M_TRIM_THRESHOLD, -1)" safe -- churn $trim_threshold -1
check "mallopt(M_TRIM_THRESHOLD, INT_MAX)" safe -- churn $trim_threshold 2147483647
check "mallopt(M_MMAP_MAX, 0) alone, as in MVAPICH 4, still gives pages back" unsafe -- churn $mmap_max 0
for setting in MALLOC_TRIM_THRESHOLD_={-1,17179869184} MALLOC_MMAP_MAX_=0 \
  GLIBC_TUNABLES=glibc.malloc.{trim_threshold=-1,trim_threshold=0xffffffffffffffff,mmap_max=0} \
  GLIBC_TUNABLES=glibc.malloc.perturb=0:glibc.malloc.mmap_max=0:glibc.malloc.top_pad=0; do
  check "$setting" safe "$setting" -- churn
done

matrices_share_their_pages() {
  safe -- hpl $trim_threshold -1 $mmap_max 0
  ((peak_mib <= 800)) || fail "the peak is $peak_mib MiB"
}
check "growing matrices peak at 800 MiB or less" matrices_share_their_pages
