# shellcheck shell=bash
# What every tests/SUITE/run starts with. docs/testing.md describes these functions and variables.
set -euo pipefail

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
HERE=$(cd "$(dirname "$0")" && pwd)
SUITE=${HERE##*/}
TARGET=$(cd "$ROOT" && realpath -m "${CARGO_TARGET_DIR:-target}")
INCLUDE=$ROOT/malloc-shim/include
# Outside the checkout, which the user of as_user may be unable to read.
WORK=$(mktemp -d -t "rdmalloc-$SUITE.XXXXXX")
chmod 1777 "$WORK"
cd "$ROOT"
# The caller's settings must not change a result.
unset "${!RDMALLOC_@}" "${!MALLOC_@}" GLIBC_TUNABLES
umask 022

source "$ROOT/tests/support/summary.sh"

# The exit status by which a check says that it cannot run; its last line of output is the reason.
CANNOT_RUN=77

finish_suite() {
  local status=$?
  [[ -z ${running_check:-} ]] || kill -KILL -- "-$running_check" 2>/dev/null || true
  if [[ $RESULTS == "$WORK/results" ]]; then
    ((status != 0)) || require_a_check "$RESULTS"
    summarize "$RESULTS" || status=1
  fi
  if [[ -n ${KEEP:-} ]]; then echo "Kept $WORK"; else rm -rf "$WORK"; fi
  exit "$status"
}
RESULTS=${RESULTS:-$WORK/results}
: >>"$RESULTS"
trap finish_suite EXIT

# record pass|fail|skip NAME [REASON]
record() {
  printf '%s\t%s\t%s\n' "$1" "$SUITE/$2" "${3:-}" >>"$RESULTS"
  printf '%-4s %s%s\n' "${1/fail/FAIL}" "$2" "${3:+: $3}"
}

# skip NAME REASON
skip() { record skip "$1" "$2"; }

# check NAME COMMAND...: passes if the program or shell function does, under `set -e`, within $TIMEOUT seconds.
check() {
  local name=$1 limit=${TIMEOUT:-300} log=$WORK/check.$BASHPID.log status=0 watchdog
  shift
  [[ $name =~ ${ONLY:-.} ]] || return 0
  # Job control gives each a process group, so that nothing it starts outlives it.
  set -m
  ("$@") </dev/null >"$log" 2>&1 &
  running_check=$!
  (sleep "$limit" && echo "Stopped after $limit seconds." >>"$log" && kill -KILL -- "-$running_check") &>/dev/null &
  watchdog=$!
  set +m
  disown "$watchdog"
  wait "$running_check" 2>/dev/null || status=$?
  kill -KILL -- "-$watchdog" "-$running_check" 2>/dev/null || true
  running_check=
  case $status in
    0) record pass "$name" ;;
    "$CANNOT_RUN") skip "$name" "$(tail -n 1 "$log")" ;;
    *) record fail "$name" "status $status" ;;
  esac
  if ((status != 0 && status != CANNOT_RUN)) || [[ -n ${VERBOSE:-} ]]; then tail -n 60 "$log" | sed 's/^/     | /'; fi
}

# check_cases LABEL COMMAND...: runs a program made of cases.h's cases, and counts each as a check.
check_cases() {
  local label=$1 log=$WORK/cases.$BASHPID.log start=$SECONDS status=0
  shift
  (CASES_LABEL=$label "$@") </dev/null >"$log" 2>&1 || status=$?
  awk -F '\t' -v OFS='\t' -v suite="$SUITE" -v results="$RESULTS" -v label="$label" -v seconds=$((SECONDS - start)) '
    NF != 3 { print "     | " $0; next }
    { print $1, suite "/" $2, $3 >>results }
    $1 == "pass" { passed++; if (!ENVIRON["VERBOSE"]) next }
    { printf "%s %s%s\n", $1 == "fail" ? "FAIL" : $1, $2, $3 == "" ? "" : ": " $3 }
    END { if (passed) printf "pass %s: %d cases in %d s\n", label, passed, seconds }' "$log"
  case $status in
    0) ;;
    "$CANNOT_RUN") skip "$label" "$(tail -n 1 "$log")" ;;
    *) record fail "$label" "status $status" ;;
  esac
}
# shellcheck disable=SC2034 # For the suite.
CASES=("$ROOT"/tests/support/{cases,process}.c)

# The next four are for use inside a check.
fail() { echo "$*" >&2 && exit 1; }
cannot_run() { echo "$*" >&2 && exit "$CANNOT_RUN"; }
expect_equal() { [[ $1 == "$2" ]] || fail "${3:+$3: }got '$1', expected '$2'"; }
need() {
  local program
  for program; do command -v "$program" >/dev/null || cannot_run "$program is not installed"; done
}

# build_library [PROFILE]: sets LIB to a folder with librdmalloc.so, its SONAME link and librdmalloc.a.
build_library() {
  local profile=${1:-release}
  LIB=$WORK/$profile
  [[ ! -d $LIB ]] || return 0
  cargo build --quiet --profile "$profile" --package rdmalloc-shim --package rdmalloc-static
  mkdir "$LIB"
  cp "$TARGET/$profile"/librdmalloc.{so,a} "$LIB"
  ln -s librdmalloc.so "$LIB/librdmalloc.so.0"
}

# compile_c NAME SOURCES-AND-FLAGS...: makes $WORK/NAME. No builtins, or the compiler drops calls to malloc.
compile_c() {
  "${CC:-cc}" -O2 -g -fno-builtin -pthread -D_GNU_SOURCE -Wall -Wextra -I"$INCLUDE" -I"$ROOT/tests/support" \
    -o "$WORK/$1" "${@:2}"
}

# link_c NAME SOURCES-AND-FLAGS...: the same, linked to the librdmalloc.so in $LIB, ahead of any other library.
link_c() {
  compile_c "$1" -L"$LIB" -Wl,--enable-new-dtags,-rpath,"$LIB" -Wl,--no-as-needed -lrdmalloc "${@:2}"
}

# preloaded PROGRAM...
preloaded() { LD_PRELOAD=$LIB/librdmalloc.so "$@"; }

# on_build PROFILE PROGRAM...: runs a linked program on another build than the one it was linked to.
on_build() { LD_LIBRARY_PATH=$WORK/$1 "${@:2}"; }

# unlimited_pinning COMMAND...: for what pins more than an ordinary user may.
unlimited_pinning() {
  local capabilities cap_ipc_lock=14
  capabilities=0x$(awk '$1 == "CapEff:" {print $2}' /proc/self/status)
  ((capabilities >> cap_ipc_lock & 1)) || ulimit -l unlimited 2>/dev/null ||
    cannot_run "needs root, or no memlock limit"
  "$@"
}

# as_user PROGRAM...: without privileges, and with an 8 MiB memlock limit.
as_user() {
  local limit=$((8 << 20)) hard
  if ((EUID == 0)); then
    # io_uring charges pinned pages to the user, and for a moment after exit, so each call takes another one.
    local id=$((61000 + BASHPID % 4000))
    HOME=$WORK prlimit --memlock=$limit setpriv --reuid=$id --regid=$id --clear-groups --inh-caps=-all "$@"
  else
    hard=$(ulimit -H -l)
    [[ $hard == unlimited ]] || ((hard * 1024 >= limit)) || cannot_run "the memlock limit is below 8 MiB"
    prlimit --memlock=$limit "$@"
  fi
}

has_verbs_device() { grep -qs ACTIVE /sys/class/infiniband/*/ports/*/state; }

# on_verbs FUNCTION [ARG...]: runs a function that calls `check`, here if there is a verbs device.
on_verbs() {
  if has_verbs_device; then "$@"; else on_softroce "$@"; fi
}

# on_softroce FUNCTION [ARG...]: the same in one boot of the guest, which gets the suite's functions and variables.
on_softroce() {
  local batch status=0
  batch=$(mktemp -d "$WORK/batch.XXXXXX")
  if ! "$ROOT/tests/softroce" --prepare 2>"$batch/trouble"; then
    skip "$*" "Soft-RoCE cannot start: $(tail -n 1 "$batch/trouble")"
    return
  fi
  {
    declare -f
    suite_variables
    # shellcheck disable=SC2016 # The guest expands it.
    echo 'set -euo pipefail; RESULTS=$OUT/results'
    printf '%q ' "$@"
  } >"$batch/script"
  : >"$batch/results"
  SOFTROCE_OUT=$batch "$ROOT/tests/softroce" bash "$batch/script" || status=$?
  cat "$batch/results" >>"$RESULTS"
  ((status == 0)) || record fail "$*" "the guest stopped with status $status"
  # shellcheck disable=SC2034 # For the suite.
  GUEST_OUT=$batch
}

# Prints declarations of the variables that the suite has made, and of the harness's settings.
suite_variables() {
  local name
  for name in $(compgen -v); do
    [[ $name != @(name|batch|status|FUNCNAME|BASH*|OUT) && $inherited_variables != *" $name "* ]] || continue
    declare -p "$name" 2>/dev/null || true
  done
}
inherited_variables=" $(compgen -v | grep -vxE 'ROOT|HERE|SUITE|TARGET|INCLUDE|WORK|CANNOT_RUN|ONLY|VERBOSE|TIMEOUT' |
  tr '\n' ' ') inherited_variables PIPESTATUS "
