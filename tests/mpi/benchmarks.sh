# shellcheck shell=bash
# Other people's programs: hpcc, NetPIPE and the OSU benchmarks. Only their checks and counts matter here.

# With the options that turn on a benchmark's validation, where it has any. That of latency_mt is right only
# for one thread a side, and that of fop_latency not with its default, flush.
OSU=('latency -c' 'latency_mt -c -t 1:1' 'latency_mp -c' 'multi_lat -c' 'bw -c -W 2' 'bibw -c -W 2' 'mbw_mr -c -W 2'
  put_latency get_latency 'put_bw -W 2' 'get_bw -W 2' 'put_bibw -W 2' 'acc_latency -c -T mpi_int' get_acc_latency
  'fop_latency -c -T mpi_int -s lock' 'cas_latency -c -T mpi_int')

build_benchmarks() {
  local osu=("$MVAPICH"/libexec/osu-micro-benchmarks/mpi/{pt2pt,one-sided}/osu_*)
  once hpcc build_mvapich_hpcc
  once netpipe unpack_mvapich_netpipe
  ln -s "$TOOLS/hpcc/hpcc" "${osu[@]}" "$WORK/mvapich"
  ln -s "$TOOLS/netpipe/usr/bin/NPmpich2" "$WORK/mvapich/netpipe"
  ln -s "$MVAPICH/lib/libmpi.so" "$WORK/mvapich/libmpich.so.12"
  ln -s "$(command -v hpcc)" "$WORK/openmpi"
  ln -s "$(command -v NPopenmpi)" "$WORK/openmpi/netpipe"
  # Copies, since the originals find MVAPICH beside them.
  cp "${osu[@]}" "$WORK/openmpi"
  mpicc.openmpi -O2 -shared -fPIC -o "$WORK/openmpi/libmpi.so.0" "$HERE/support/mpich_abi.c"
}

benchmark() {
  local folders=$WORK/${1%%-*}
  [[ $1 != mvapich ]] || folders+=:$(prefix_of mvapich)/lib
  launch "$1" "$2" env LD_LIBRARY_PATH="$folders" "$WORK/${1%%-*}/$3" "${@:4}"
}

hpcc_passes() {
  INPUT=$HERE/support/hpccinf.txt job "$1" "$2" hpcc
  grep -E '^(Success|MPIRandomAccess(_LCG)?_Errors|PTRANS_residual)=' hpccoutf.txt | tee -a figures
  expect_figure Success == 1
  expect_figure MPIRandomAccess_Errors == 0
  ! grep -E 'FAILED|[1-9][0-9]* tests completed and failed|Node\(s\) with error [1-9]' hpccoutf.txt || fail "hpcc failed"
  expect_on_the_wire $((100 << 20))
  if [[ $2 == cache && -z ${MALLOC:-} ]]; then expect_figure registrations '<=' 40; fi
}

netpipe() {
  benchmark "$1" "$2" netpipe -I -n 5 -p 0 -u 1048576
  expect_on_the_wire $((30 << 20))
}

netpipe_registers_less() {
  local with_its_own_cache
  MALLOC=glibc netpipe "$1" watch
  with_its_own_cache=$(figure registrations)
  netpipe "$1" cache
  expect_figure registrations '<' "$with_its_own_cache"
}

# osu STACK MODE NAME [OPTION...]
osu() {
  local sizes=(-m 1024:262144:16) payload=262144
  [[ $3 != @(fop|cas)_latency ]] || sizes=() payload=8192
  if [[ $3 == latency_mt ]]; then
    # Its sender doubles the size, whatever step its receiver takes, and it never calls MPI_Finalize.
    sizes=(-m 131072:262144)
    export OMPI_MCA_orte_allowed_exit_without_sync=1
  fi
  benchmark "$1" "$2" "osu_$3" "${sizes[@]}" -i 2 -x 1 "${@:4}"
  expect_on_the_wire $payload
  grep -qE '^[0-9]+ +[0-9.]+' figures || fail "it printed no result"
  ! grep -iE 'fail|error' figures || fail "it reported a failure"
  [[ " $* " != *' -c '* ]] || grep -qi pass figures || fail "it validated nothing"
}

all_benchmarks() {
  local stack=$1 mode entry words
  check "$stack, cache: NetPIPE registers less than with the stack's cache" netpipe_registers_less "$stack"
  check "$stack, watch: NetPIPE" netpipe "$stack" watch
  for mode in watch cache; do
    TIMEOUT=900 check "$stack, $mode: hpcc" hpcc_passes "$stack" $mode
    for entry in "${OSU[@]}"; do
      read -ra words <<<"$entry"
      check "$stack, $mode: osu_${words[0]}" osu "$stack" $mode "${words[@]}"
    done
  done
}
