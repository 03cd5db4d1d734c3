# shellcheck shell=bash
# The programs that Debian does not install for us. Each is fetched once, into $TOOLS.

TOOLS=${XDG_CACHE_HOME:-$HOME/.cache}/rdmalloc/mpi
MVAPICH=${MVAPICH:-$TOOLS/mvapich}
OPENMPI5=${OPENMPI5:-$TOOLS/openmpi5}
MPICH5=${MPICH5:-$TOOLS/mpich5}
# No registry has MVAPICH2 2.x, so it is tested only if this names an installation.
MVAPICH2=${MVAPICH2:-}
mkdir -p "$TOOLS"

# once NAME FUNCTION: a download that was cut short is made again.
once() {
  (
    flock 9
    [[ ! -e $TOOLS/$1.done ]] || exit 0
    rm -rf "${TOOLS:?}/$1"
    "$2" "$TOOLS/$1"
    touch "$TOOLS/$1.done"
  ) 9>"$TOOLS/$1.lock"
}

# from_conda_forge PREFIX PACKAGE...
from_conda_forge() {
  local conda
  conda=$(command -v micromamba mamba conda | sed -n 1p) || true
  [[ -n $conda ]] || cannot_run "$2 comes from conda-forge: install micromamba, or name its prefix as docs/mpi.md says"
  "$conda" create -y -q -p "$1" --override-channels -c conda-forge "${@:2}"
}

install_mvapich() { from_conda_forge "$1" mvapich=4.1; }
install_openmpi5() { from_conda_forge "$1" openmpi=5.0 ucx=1.22 libfabric=2.6 mpi4py numpy; }
install_mpich5() { from_conda_forge "$1" mpich=5.0 ucx=1.22 libfabric=2.6 mpi4py numpy; }

# fetch NAME PREFIX: unless the prefix is the user's own.
fetch() { [[ $2 != "$TOOLS/$1" ]] || once "$1" "install_$1"; }

mvapich_cc() { MPICH_CC=${CC:-cc} "$MVAPICH/bin/mpicc" "$@"; }
mvapich_fc() { MPICH_FC=gfortran "$MVAPICH/bin/mpifort" "$@"; }

# debian ARG...: apt-get with binary and source lists of its own in the current folder, so that it needs no root.
debian() {
  local suite mirror apt
  apt=("-oDir::Etc::SourceList=$PWD/sources.list" -oDir::Etc::SourceParts=- "-oDir::State::Lists=$PWD/lists"
    "-oDir::Cache=$PWD" "-oAPT::Sandbox::User=$(id -un)" -qq)
  suite=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
  # shellcheck disable=SC2016 # apt-get expands it.
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' "Codename: $suite" | sed -n 1p)
  [[ -n $mirror ]] || cannot_run "no Debian mirror is known; run apt-get update"
  mkdir -p lists/partial
  printf "%s [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main\n" deb deb-src >sources.list
  apt-get "${apt[@]}" update
  apt-get "${apt[@]}" "$@"
}

# Debian's hpcc is built for Open MPI alone.
build_mvapich_hpcc() {
  mkdir "$1" && cd "$1" || return
  debian source --tar-only hpcc
  tar -xf hpcc_*.orig.tar.* --strip-components=1
  cp hpl/setup/Make.Linux_PII_FBLAS hpl/Make.mvapich
  MPICH_CC=${CC:-cc} make -s arch=mvapich CC="$MVAPICH/bin/mpicc" LINKER="$MVAPICH/bin/mpicc" MPinc= MPlib= \
    LAlib=-lblas HPL_OPTS=-DHPL_NO_MPI_DATATYPE CCFLAGS="\$(HPL_DEFS) -O1 -w -fcommon"
}

# Unpacked, since installing it would change the machine's default MPI. MVAPICH has MPICH's binary interface.
unpack_mvapich_netpipe() {
  mkdir "$1" && cd "$1" || return
  debian download netpipe-mpich2
  dpkg -x ./*.deb .
}
