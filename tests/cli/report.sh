# shellcheck shell=bash
# rdmalloc report. The files in version-1/ were written by rdmalloc 0.1.0. Never change them.

# edited NAME JQ-PROGRAM: writes stats/NAME, from the fixture's rank 0.
edited() { mkdir -p stats && jq "$2" "$HERE"/version-1/*rank0* >"stats/$1"; }

report_reads_version_1() {
  exits 0 rdmalloc report "$HERE/version-1" --json
  is_empty err
  holds out '.job == "4711.0" and (.ranks | map([.rank, .hit_rate, .registrations])) == [[0, 0.9, 10], [1, 0, 1000]]'
  holds out '.figures.hit_rate.total == 90 / 1100 and .figures.registrations.total == 1010'
  holds out '.ranks[0].peak_pinned_bytes == 2621440 and (.advice | map(.kind)) == ["byte-budget"]'
  exits 0 rdmalloc report "$HERE/version-1"
  says out "Job 4711.0: 2 ranks of workload on 1 host"
}

report_blames_a_budget_only_when_it_evicts() {
  advice_under() {
    rm -rf stats
    env RDMALLOC_STATS_DIR=stats "$@" workload cycle
    exits 0 rdmalloc report stats --json
    jq -r '.advice[] | select(.kind != "revoke").cure' out
  }
  expect_equal "$(advice_under RDMALLOC_TOTAL_BYTES=1G)" ""
  expect_equal "$(advice_under RDMALLOC_MAX_BYTES=2M)" "Raise RDMALLOC_MAX_BYTES."
  expect_equal "$(advice_under RDMALLOC_TOTAL_BYTES=2M)" "Raise RDMALLOC_TOTAL_BYTES."
  expect_equal "$(advice_under RDMALLOC_TOTAL_BYTES=1G RDMALLOC_MAX_REGIONS=8)" "Raise RDMALLOC_MAX_REGIONS."
}

report_gives_each_advice_for_its_own_figures() {
  advises() {
    edited only.json ".ranks = 1 | $2"
    exits 0 rdmalloc report stats --json
    expect_equal "$(jq -r '.advice[].kind' out)" "$1" "$2"
  }
  local slow='.latest += {misses: 500, elapsed_ms: 1000, backend_ns: 100000000}'
  advises "" .
  advises missing '.ranks = 4000000000'
  advises unfinished '.finished = false'
  advises stranded '.latest.stranded_bytes = 4096'
  advises refused '.latest.failed_registrations = 3'
  advises evictions '.latest += {misses: 500, evictions: 490}'
  advises revoke "$slow"
  advises "" "$slow | .settings.RDMALLOC_REUSE = \"keep\""
  advises waiting '.peak.waiting_bytes = 1073741824'
  advises kept '.peak.kept_bytes = 1073741824'
  advises foreign-frees '.latest.foreign_frees = 1'
}

report_names_and_skips_bad_files() {
  edited good.json .
  head -c 300 stats/good.json >stats/cut.json
  echo '{"format": "other", "version": 9}' >stats/foreign.json
  echo "job started" >stats/slurm.out
  edited short-row.json '.samples[0] = [1]'
  edited negative.json '.latest.hits = -1'
  : >stats/empty.json
  mkfifo stats/pipe
  exits 0 rdmalloc report stats --json
  holds out '(.ranks | length) == 1 and (.skipped | length) == 7'
  says err "stats/cut.json: it is cut short after 300 bytes"
  says err "stats/foreign.json: it is not an rdmalloc statistics file"
  says err "stats/slurm.out: it is not an rdmalloc statistics file"
  says err "stats/short-row.json: it is damaged: sample 1 has 1 values for 8 columns"
  says err "stats/pipe: it is not a regular file"
  rm stats/good.json
  exits 1 rdmalloc report stats
  says err "stats holds no statistics"
  exits 1 rdmalloc report nowhere
  says err "cannot read the folder nowhere"
}

report_refuses_a_newer_version() {
  edited good.json .
  edited new.json '{format, version: 2}'
  exits 1 rdmalloc report stats --html page.html
  says err "stats/new.json has format version 2"
  [[ ! -e page.html ]]
}

report_reads_files_that_were_extended_or_saved_again() {
  edited plain.json .
  exits 0 rdmalloc report stats --json
  mv out expected
  edited plain.json '.later = 1 | .latest.later = 2 | .columns |= ["later"] + reverse | .samples[] |= [3] + reverse'
  sed -i '1s/^/\xef\xbb\xbf/; s/$/\r/' stats/plain.json
  exits 0 rdmalloc report stats --json
  cmp out expected
}

report_survives_extreme_figures() {
  for change in '.samples = []' '.samples |= .[:1]' '.samples[][] = 0 | .latest[] = 0 | .peak[] = 0' \
    '(.samples[-1][], .latest[], .peak[], .started_unix_ms) = 9000000000000000 | .rank = 4294967295'; do
    edited one.json "$change"
    edited two.json "$change | .rank = 1"
    exits 0 rdmalloc report stats --html page.html
    ! grep -wE 'NaN|inf' out page.html || fail "$change"
  done
}

report_keeps_runs_apart() {
  edited first.json '.ranks = 1'
  edited wrapper.json '.ranks = 1 | .command = "bash" | .peak.resident_bytes = 1'
  edited launcher.json '.rank = null | .command = "mpirun"'
  edited second.json '.ranks = 1 | .started_unix_ms += 100000 | .command = "again"'
  edited older.json '.job = "12" | .started_unix_ms -= 100000'
  exits 0 rdmalloc report stats --json
  holds out '[.job, .commands, .other_jobs] == ["4711.0#2", ["again"], ["12", "4711.0"]]'
  exits 0 rdmalloc report stats --json --job 4711.0
  holds out '[.commands, .helper_processes] == [["workload"], 2]'
  exits 1 rdmalloc report stats --job 13
  says err "there is no job 13; the folder holds 12, 4711.0, 4711.0#2"
}

report_keeps_successive_local_runs_apart() {
  for mode in known spike fork; do exits 0 rdmalloc run --stats-dir stats -- workload $mode; done
  exits 0 rdmalloc report stats --json
  holds out '[.job, (.ranks | length), .other_jobs] == ["local#3", 2, ["local", "local#2"]]'
}

report_keeps_a_larger_run_apart_whichever_rank_starts_first() {
  for rank in 0 1; do edited small$rank.json ".rank = $rank | .ranks = 2 | .pid = $rank"; done
  for rank in 0 1 2 3; do
    edited large$rank.json ".rank = $rank | .ranks = 4 | .pid = 1$rank | .started_unix_ms += 3600000 - $rank"
  done
  exits 0 rdmalloc report stats --json
  holds out '[.job, (.ranks | length), .helper_processes, .other_jobs] == ["4711.0#2", 4, 0, ["4711.0"]]'
}

report_leaves_out_a_wrapper_script() {
  exits 0 rdmalloc run --stats-dir stats -- sh -c 'workload known; sh -c true; true'
  exits 0 rdmalloc report stats --json
  holds out '[.commands, .helper_processes] == [["workload"], 1] and (.advice | all(.kind != "unfinished"))'
}

report_tells_a_truncated_file_from_a_missing_one() {
  edited 4711.0_node01_rank0_pid1.json '.ranks = 3'
  head -c 300 "$HERE"/version-1/*rank1* >stats/4711.0_node01_rank1_pid2.json
  exits 0 rdmalloc report stats
  says out "There is no file for 1 of 3 ranks: 2."
  says out "The file is cut short or damaged for 1 of 3 ranks: 1."
}

report_does_not_take_an_old_files_silence_for_zero() {
  edited only.json '.ranks = 1 | .latest.registrations = 0 | .peak.foreign_regions = 31'
  exits 0 rdmalloc report stats --json
  holds out '.ranks[0] | .registrations == null and .peak_pinned_bytes == null'
}

report_blames_the_stack_only_for_what_it_pins() {
  cure_with() {
    edited only.json ".ranks = 1 | .peak += {kept_bytes: 1073741824, foreign_regions: 9, foreign_pinned_bytes: $1}"
    exits 0 rdmalloc report stats
  }
  cure_with 1073741824
  says out "The MPI library's own cache still has it registered"
  omits out RDMALLOC_KEEP_BYTES
  cure_with 4096
  says out RDMALLOC_KEEP_BYTES
}

report_draws_no_line_across_a_gap() {
  # shellcheck disable=SC2016 # jq expands it.
  edited only.json '.ranks = 1 | .settings.RDMALLOC_STATS_INTERVAL = "1 s" | .latest.elapsed_ms = 120000
    | .samples[-1] as $row | .samples = [range(0; 31), range(90; 121) | [. * 1000] + $row[1:]]'
  exits 0 rdmalloc report stats --json --html page.html
  holds out '.over_time[0].points | all((.across_ranks == null) == (.at > 31 and .at < 90) or .at == 31)'
  expect_equal "$(grep -oP '<svg.*?</svg>' page.html | head -n 1 | grep -o '<path class="band"' | wc -l)" 2 stretches
}

report_shows_names_as_text() {
  edited odd.json '.finished = false | .job = "</title><b>" | .host = "<i>&\"" | .command = "<script>\u001b[31m"'
  : >"stats/<u>.json"
  exits 0 rdmalloc report stats --html
  says out '<script>\u{1b}[31m'
  says rdmalloc-report.html "&lt;i&gt;&amp;&quot;"
  ! grep -E '<(b|i|u|script|link)\b|src=|href=|url\(' rdmalloc-report.html || fail "the page is not inert"
}

report_stays_short_for_10000_ranks() {
  "$HERE/make-job" stats 10000 11
  exits 0 rdmalloc report stats --html page.html
  says out "10,000 ranks of solver on 157 hosts"
  says out "peak resident 7 node0000 2.43 GiB (rank 7)"
  says out "hit rate 128-191 node0002 60% (rank 128)"
  says out "In 64 of 10,000 ranks, the budget for pinned memory causes evictions"
  (($(wc -l <out) < 40 && $(wc -c <page.html) < 200000))
  exits 0 rdmalloc report stats --json
  holds out '.over_time[] | select(.name == "pinned_bytes").points[12] | [.at, .across_ranks.min] == [60, 33554432]'
  (($(rdmalloc report stats --all | wc -l) > 10000))
}

checks report_reads_version_1 report_blames_a_budget_only_when_it_evicts report_gives_each_advice_for_its_own_figures \
  report_names_and_skips_bad_files report_refuses_a_newer_version \
  report_reads_files_that_were_extended_or_saved_again report_survives_extreme_figures report_keeps_runs_apart \
  report_shows_names_as_text report_stays_short_for_10000_ranks report_keeps_successive_local_runs_apart \
  report_tells_a_truncated_file_from_a_missing_one report_does_not_take_an_old_files_silence_for_zero \
  report_blames_the_stack_only_for_what_it_pins report_draws_no_line_across_a_gap \
  report_keeps_a_larger_run_apart_whichever_rank_starts_first report_leaves_out_a_wrapper_script
