# shellcheck shell=bash
# What the scripts of this suite, and those of tests/install, share.
source "$(dirname "${BASH_SOURCE[0]}")/../support/suite.sh"

# The launcher that runs the tests must not give them a job or a rank.
unset "${!SLURM_@}" "${!OMPI_@}" "${!PMI@}" "${!PBS_@}" "${!LSB_@}" "${!PALS_@}" "${!FLUX_@}" "${!FI_@}" "${!UCX_@}"
unset NO_COLOR CLICOLOR_FORCE

# Puts the program on the PATH, beside its library in $LIB, where any user can run it.
build_program() {
  cargo build --quiet --release
  LIB=$WORK/release
  mkdir "$LIB"
  cp "$TARGET"/release/{rdmalloc,librdmalloc.so} "$LIB"
  ln -s librdmalloc.so "$LIB/librdmalloc.so.0"
  PATH=$LIB:$WORK:$PATH
}

# Moves a check into an empty folder.
in_scratch() { cd "$(mktemp -d "$WORK/scratch.XXXXXX")" && chmod 777 .; }

# For a check that changes the system's files, which the guest throws away.
need_the_guest() { [[ ${OUT:-} == /run/out ]] || fail "this check belongs in the guest"; }

# exits STATUS COMMAND...: leaves its output in the files `out` and `err`.
exits() {
  local status=0
  "${@:2}" >out 2>err || status=$?
  ((status == $1)) || fail "${*:2}: status $status, expected $1: $(cat out err)"
}

# says FILE TEXT: wherever its lines break.
says() { [[ $(tr -s ' \n' ' ' <"$1") == *"$2"* ]] || fail "'$2' is not in $1: $(<"$1")"; }
omits() { [[ $(tr -s ' \n' ' ' <"$1") != *"$2"* ]] || fail "'$2' is in $1: $(<"$1")"; }
is_empty() { [[ ! -s $1 ]] || fail "$1 is not empty: $(<"$1")"; }

# holds FILE JQ-CONDITION [JQ-OPTION...]
holds() { [[ $(jq "${@:3}" "$2" "$1") == true ]] || fail "not true: $2, of: $(head -c 3000 "$1")"; }

# checks FUNCTION...: each is named by its function, and runs in an empty folder.
checks() {
  local one
  for one; do check "${one//_/ }" scratch_check "$one"; done
}
scratch_check() {
  in_scratch
  "$1"
}
