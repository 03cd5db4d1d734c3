# shellcheck shell=bash
# Starts MPI jobs in the Soft-RoCE guest, with the launch lines of the pages in docs/.

# shellcheck disable=SC2034 # For the suite.
STACKS=(mvapich openmpi-libfabric openmpi-ucx)

# The first shell block under the heading "## Watch mode" or "## Cache mode".
launch_line() {
  sed -n "/^## ${2^} mode/,/^\`\`\`\$/p" "$ROOT/docs/mpi-$1.md" | sed '1,/^```sh/d; $d'
}

mpirun() { mpirun.openmpi "$@"; }
mpiexec() { "$MVAPICH/bin/mpiexec" "$@"; }

# What the guest needs and a cluster does not: both ranks on one machine yet through the device, and a quick start.
guest_settings() {
  export HWLOC_PLUGINS_PATH=/none HWLOC_SYNTHETIC=pu:2 FI_UNIVERSE_SIZE=4 FI_VERBS_IFACE=roce0
  export FI_OFI_RXM_MSG_RX_SIZE=32 FI_OFI_RXM_MSG_TX_SIZE=32
  export MPIR_CVAR_NOLOCAL=1
  export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_btl=self OMPI_MCA_mpi_yield_when_idle=1
  export OMPI_MCA_osc=^rdma OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_hwloc_base_binding_policy=none
  export OMPI_MCA_opal_common_ucx_tls=any OMPI_MCA_opal_common_ucx_devices=any
  export UCX_UD_VERBS_ETH_DGID_CHECK=n UCX_TLS=rc_v,ud_v,self UCX_NET_DEVICES=rxe0:1
}

sent_packets() { rdma statistic | sed -n 's/.* sent_pkts \([0-9]*\).*/\1/p'; }

# launch STACK MODE PROGRAM [ARG...]: runs two ranks in a new folder. Then `figure` reads what they printed, the
# probe's line about rank 0, and the packets that the device sent. With MALLOC=glibc or linked, rdmalloc is not
# preloaded. LINE takes another mode's launch line, and INPUT names a file for the folder.
launch() {
  local stack=$1 mode=$2 line before
  shift 2
  line=$(launch_line "$stack" "${LINE:-$mode}")
  [[ $line == *' ./app' ]] || fail "docs/mpi-$stack.md has no launch line for $mode mode"
  cd "$(mktemp -d)" || return
  [[ -z ${INPUT:-} ]] || cp "$INPUT" .
  before=$(sent_packets)
  (
    guest_settings
    export PROBE_FOLDER=$PWD
    SHIM=$WORK/libprobe.so
    [[ -n ${MALLOC:-} ]] || SHIM+=:$LIB/librdmalloc.so
    eval "${line% ./app}" '"$@"'
  ) 2>&1 | tee figures
  echo "packets=$(($(sent_packets) - before)) $(<./0)" | tee -a figures
  if [[ ${MALLOC:-} == glibc ]]; then mode=none; fi
  expect_equal "$(figure mode)" "$mode" "rdmalloc's mode in rank 0"
  ! grep -q '^rdmalloc: ' figures || fail "rdmalloc gave a warning"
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
