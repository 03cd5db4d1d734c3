# shellcheck shell=bash
# Starts MPI jobs in the Soft-RoCE guest. A stack's name is its MPI's, and then its transport's if it has several.

# shellcheck disable=SC2034 # For the suite.
STACKS=(openmpi5-{ucx,libfabric} mpich5-{ucx,libfabric} mvapich openmpi-{libfabric,ucx} ${MVAPICH2:+mvapich2})

# The guest gets this variable, and none that came from the environment. tests/rust sets none of these.
declare -A PREFIXES=([mvapich]=${MVAPICH:-} [mvapich2]=${MVAPICH2:-} [openmpi5]=${OPENMPI5:-} [mpich5]=${MPICH5:-})
prefix_of() { echo "${PREFIXES[${1%%-*}]}"; }

# set_launcher STACK: sets the array `launcher`.
set_launcher() {
  local mpirun=(mpirun.openmpi -n 2)
  [[ $1 != openmpi5-* ]] || mpirun=("$(prefix_of "$1")/bin/mpirun" -n 2 --oversubscribe --bind-to none)
  case $1 in
    openmpi*-ucx) launcher=("${mpirun[@]}" --mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any) ;;
    openmpi*-libfabric) launcher=("${mpirun[@]}" --mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include verbs) ;;
    mpich5-ucx) launcher=("$(prefix_of "$1")/bin/mpiexec" -n 2 -genv MPIR_CVAR_CH4_NETMOD ucx) ;;
    mpich5-libfabric | mvapich)
      launcher=("$(prefix_of "$1")/bin/mpiexec" -n 2 -genv MPIR_CVAR_CH4_NETMOD ofi -genv FI_PROVIDER 'verbs;ofi_rxm')
      ;;
    mvapich2)
      launcher=(env MV2_USE_RoCE=1 MV2_USE_SHARED_MEM=0 MV2_ENABLE_AFFINITY=0 MV2_USE_RDMA_CM=0 MV2_DEFAULT_GID_INDEX=1
        MV2_FORCE_HCA_TYPE=21 MV2_HOMOGENEOUS_CLUSTER=1 MV2_USE_THREAD_WARNING=0
        "$(prefix_of mvapich)/bin/mpiexec" -launcher fork -n 2)
      ;;
  esac
}

preset_of() {
  case $1 in
    *-ucx) echo openmpi-ucx ;;
    openmpi*) echo openmpi-ofi ;;
    *) echo mvapich ;;
  esac
}

has_a_page() { [[ -f $ROOT/docs/mpi-$1.md ]]; }

# The first shell block under the heading "## Watch mode" or "## Cache mode".
launch_line() {
  sed -n "/^## ${2^} mode/,/^\`\`\`\$/p" "$ROOT/docs/mpi-$1.md" | sed '1,/^```sh/d; $d'
}

mpirun() { mpirun.openmpi "$@"; }
mpiexec() { "$(prefix_of mvapich)/bin/mpiexec" "$@"; }

# What the guest needs and a cluster does not: both ranks on one machine yet through the device, and a quick start.
guest_settings() {
  export HWLOC_PLUGINS_PATH=/none HWLOC_SYNTHETIC=pu:2 FI_UNIVERSE_SIZE=4 FI_VERBS_IFACE=roce0
  export FI_OFI_RXM_MSG_RX_SIZE=32 FI_OFI_RXM_MSG_TX_SIZE=32
  # Without a shared receive queue, libfabric now and then crashes in MPI_Finalize under any malloc: see docs/mpi.md.
  export FI_OFI_RXM_USE_SRX=1
  export MPIR_CVAR_NOLOCAL=1
  export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_btl=self OMPI_MCA_mpi_yield_when_idle=1
  export OMPI_MCA_osc=^rdma OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_hwloc_base_binding_policy=none
  export OMPI_MCA_opal_common_ucx_tls=any OMPI_MCA_opal_common_ucx_devices=any
  export UCX_UD_VERBS_ETH_DGID_CHECK=n UCX_TLS=rc_v,ud_v,self UCX_NET_DEVICES=rxe0:1
}

sent_packets() { rdma statistic | sed -n 's/.* sent_pkts \([0-9]*\).*/\1/p'; }

# observe MODE COMMAND...: starts two ranks in a new folder, and expects that value of RDMALLOC_VERBS in them, or `none`.
# Then `figure` reads what they printed, the probe's line about rank 0, and the packets that the device sent. INPUT names
# a file for the folder.
observe() {
  local before
  cd "$(mktemp -d)" || return
  [[ -z ${INPUT:-} ]] || cp "$INPUT" .
  before=$(sent_packets)
  (
    guest_settings
    export PROBE_FOLDER=$PWD
    "${@:2}"
  ) 2>&1 | tee figures
  echo "packets=$(($(sent_packets) - before)) $(<./0)" | tee -a figures
  expect_equal "$(figure mode)" "$1" "rdmalloc's mode in rank 0"
  ! grep -q '^rdmalloc: ' figures || fail "rdmalloc gave a warning"
}

# launch STACK watch|cache PROGRAM [ARG...]: with the variables on the stack's page. With MALLOC=glibc or linked, rdmalloc
# is not preloaded. LINE takes another mode's launch line.
launch() {
  local mode=$2 line SHIM=$WORK/libprobe.so
  line=$(launch_line "$1" "${LINE:-$mode}")
  [[ $line == *' ./app' ]] || fail "docs/mpi-$1.md has no launch line for $mode mode"
  [[ -n ${MALLOC:-} ]] || SHIM+=:$LIB/librdmalloc.so
  if [[ ${MALLOC:-} == glibc ]]; then mode=none; fi
  observe "$mode" eval "${line% ./app} $(printf '%q ' "${@:3}")"
}

# run_on STACK glibc|watch|auto|preset PROGRAM [ARG...]: with `rdmalloc run`. The stack must give no warning either.
run_on() {
  local launcher mode=cache rdmalloc=("$LIB/rdmalloc" run) preloads="$WORK/libprobe.so ${ALSO_PRELOAD:-}"
  set_launcher "$1"
  [[ $1 != mpich5-ucx ]] || preloads+=" $WORK/ucx_barrier.so"
  case $2 in
    glibc) mode=none rdmalloc=() ;;
    watch) mode=watch ;;
    auto) rdmalloc+=(--mpi auto) ;;
    preset) rdmalloc+=(--mpi "$(preset_of "$1")" --reuse keep) ;;
  esac
  echo "-- $1, $2"
  observe $mode "${launcher[@]}" env LD_PRELOAD="$preloads" "${rdmalloc[@]}" "${@:3}"
  ! grep -iE 'warn|error' figures || fail "the stack gave a warning"
}

# figure NAME: the value of the last NAME=VALUE in the file `figures`.
figure() { grep -oE "\b$1=[^ ]*" figures | tail -n 1 | cut -d = -f 2; }

# expect_figure NAME RELATION NUMBER
expect_figure() {
  local value
  value=$(figure "$1") || fail "there is no figure $1"
  [[ $(("$value $2 $3")) == 1 ]] || fail "$1 is $value, and should be $2 $3"
}

# expect_on_the_wire BYTES: no packet holds more than 4096.
expect_on_the_wire() { expect_figure packets '>=' $(($1 / 4096)); }
