# shellcheck shell=bash
# A results file has one line for each check: pass, fail or skip, then its name and a reason, between tabs.

# summarize RESULTS: names what failed or could not run, and prints the totals. Fails if the run did.
summarize() {
  awk -F '\t' -v ci="${CI:-}" '
    { count[$1]++ }
    $1 != "pass" { lines[$1] = lines[$1] "  " $2 ($3 == "" ? "" : ": " $3) "\n" }
    END {
      strict = ci == "true"
      if (count["fail"]) printf "\nFailed:\n%s", lines["fail"]
      if (count["skip"]) printf "\nCould not run%s:\n%s", strict ? ", which CI=true makes a failure" : "", lines["skip"]
      printf "\n%d passed, %d failed, %d skipped\n", count["pass"], count["fail"], count["skip"]
      exit count["fail"] || (strict && count["skip"])
    }' "$1"
}

# require_a_check RESULTS: records a failure if ONLY matches the name of no check, as when it is mistyped.
require_a_check() {
  local name
  while IFS=$'\t' read -r _ name _; do
    [[ ! ${name#*/} =~ ${ONLY:-.} ]] || return 0
  done <"$1"
  printf 'fail\tONLY=%s\tit matches no check\n' "${ONLY:-}" >>"$1"
}
