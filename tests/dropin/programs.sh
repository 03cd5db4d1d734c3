# shellcheck shell=bash
# Real programs give the same results on glibc's malloc, on rdmalloc, and on rdmalloc with its invariants checked.

# agrees FUNCTION: each run is in an empty folder of the same name.
agrees() {
  local build
  for build in glibc release checked; do
    rm -rf "$WORK/scratch" && mkdir "$WORK/scratch" && cd "$WORK/scratch" || return
    (
      [[ $build == glibc ]] || export LD_PRELOAD=$WORK/$build/librdmalloc.so
      "$1"
    ) >"$WORK/$build.out" 2>&1 &
    wait $! || fail "on $build: $(tail "$WORK/$build.out")"
    [[ -s $WORK/$build.out ]] || fail "no output"
    diff "$WORK/glibc.out" "$WORK/$build.out"
  done
}

python_parses_its_library() {
  PYTHONMALLOC=malloc /usr/bin/python3 -c '
import ast, concurrent.futures, hashlib, lzma, pathlib, pickle
def digest(path):
    tree = pickle.loads(lzma.decompress(lzma.compress(pickle.dumps(ast.parse(path.read_bytes())), preset=1)))
    return hashlib.sha256(ast.dump(tree).encode()).hexdigest()
paths = sorted(pathlib.Path(ast.__file__).parent.glob("[a-c]*.py"))
print(*concurrent.futures.ThreadPoolExecutor(4).map(digest, paths), sep="\n")'
}

sqlite_builds_an_index() {
  sqlite3 :memory: "
    create table t as with recursive n(i) as (select 1 union all select i + 1 from n where i < 100000)
      select i, printf('%.*c%d', i * 7919 % 200, 'x', i) as text from n;
    create index by_text on t(text);
    delete from t where i % 3 = 0;
    vacuum;
    select count(*), hex(sha3(group_concat(text))) from (select text from t order by text);
    pragma integrity_check;"
}

git_packs_a_history() {
  local folder
  export GIT_CONFIG_GLOBAL=/dev/null GIT_{AUTHOR,COMMITTER}_{NAME=test,EMAIL=test@localhost,DATE='2020-01-01 00:00 +0000'}
  git init -q .
  for folder in netinet sound rdma; do
    cp -r "/usr/include/$folder" .
    git add . && git commit -qm "$folder"
  done
  git -c pack.threads=4 gc -q --aggressive
  git fsck --strict
  git log -p | cksum
}

gcc_compiles_c() { cc -O2 -D_GNU_SOURCE -S -o - "$ROOT/tests/support/cases.c" | cksum; }
gcc_compiles_cxx() { c++ -O2 -S -o - "$HERE/programs/plug_in.cpp" | cksum; }

# Apache's threads compress each answer, for 16 clients at once on a free port of the loopback address.
apache_serves_under_load() {
  local port modules=/usr/lib/apache2/modules
  port=$(/usr/bin/python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
  seq 10000 >page.txt
  cat >httpd.conf <<CONFIG
LoadModule mpm_event_module $modules/mod_mpm_event.so
LoadModule authz_core_module $modules/mod_authz_core.so
LoadModule deflate_module $modules/mod_deflate.so
ServerName localhost
Listen 127.0.0.1:$port
User #65534
Group #65534
DocumentRoot $PWD
PidFile pid
ErrorLog errors
SetOutputFilter DEFLATE
MaxMemFree 1
CONFIG
  # In a session of its own, because it stops by signalling its whole process group.
  setpriv --pdeathsig TERM setsid /usr/sbin/apache2 -d "$PWD" -f httpd.conf -DFOREGROUND &
  # It writes the file once it listens.
  until [[ -s pid ]]; do kill -0 $! && sleep 0.05 || return; done
  curl --noproxy '*' -fsS --no-progress-meter --compressed --parallel --parallel-max 16 \
    "http://127.0.0.1:$port/page.txt?[1-200]" -o 'got-#1' || touch got-nothing
  kill $! && wait $!
  grep -E 'exit signal|rdmalloc:' errors || true
  expect_equal "$(cksum page.txt got-* | cut -d ' ' -f 1,2 | uniq -c | awk '{print $1}')" 201 "identical pages"
  echo "200 pages"
}

for program in python_parses_its_library sqlite_builds_an_index git_packs_a_history gcc_compiles_{c,cxx} \
  apache_serves_under_load; do
  check "${program//_/ }" agrees "$program"
done
