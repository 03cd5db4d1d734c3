# shellcheck shell=bash
# What all commands have in common.

every_help_shows_examples() {
  for command in "" demo run doctor report completions; do
    exits 0 rdmalloc ${command:+"$command"} --help
    sed -n '/^Examples:/,$p' out | grep -q "rdmalloc $command" || fail "no example for '$command'"
  done
  exits 2 rdmalloc docter
  says err "'doctor'"
}

colour_and_progress_are_only_for_a_terminal() {
  "$HERE/make-job" stats 200 3
  TERM=xterm script -qec "rdmalloc report stats" /dev/null >screen
  says screen $'\e[1mJob'
  says screen "[200/200] reading files"
  TERM=xterm exits 0 rdmalloc report stats
  omits out $'\e'
  is_empty err
}

a_closed_pipe_is_no_error_message() {
  "$HERE/make-job" stats 2000 3
  { rdmalloc report stats --all 2>err || true; } | head -n 1 >out
  says out "2,000 ranks"
  is_empty err
}

checks every_help_shows_examples colour_and_progress_are_only_for_a_terminal a_closed_pipe_is_no_error_message
