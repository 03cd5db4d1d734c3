# shellcheck shell=bash disable=SC2154 # `run` sets the variables.
# What could keep a program from going on or from ending: fork, priorities, cancellation, and our own threads.

compile_c libforking.so -shared -fPIC "$HERE/programs/forking_library.c"
forking=(-L"$WORK" "-Wl,-rpath,$WORK" -lforking)
compile_c hangs.o -r "$HERE"/cases/{fork,scheduling}.c "$WORK/runner.o"
compile_c our_threads.o -c "$HERE/cases/our_threads.c"
compile_c hangs "$WORK/hangs.o" "${forking[@]}"
compile_c hangs-linked "$WORK"/{hangs,our_threads}.o "${shared[@]}" "${forking[@]}"
compile_c hangs-archive "$WORK/hangs.o" "$LIB/librdmalloc.a" "${forking[@]}"
compile_c hangs-static "$WORK"/{hangs,our_threads}.o "$HERE/programs/forking_library.c" "${static[@]}"

check_cases "glibc" "$WORK/hangs"
check_cases "preloaded" preloaded "$WORK/hangs"
check_cases "linked" "$WORK/hangs-linked"
check_cases "linked, checked" on_build checked "$WORK/hangs-linked" fork our_threads
check_cases "from the archive" "$WORK/hangs-archive" fork
check_cases "static" "$WORK/hangs-static"
