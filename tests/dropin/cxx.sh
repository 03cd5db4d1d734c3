# shellcheck shell=bash disable=SC2154 # `run` sets the variables.
# C++: each way of meeting the C++ runtime, with the library's operators and with the program's own.

compile_cxx() { CC=${CXX:-c++} compile_c "$1" -std=c++17 -O1 "${@:2}"; }

compile_cxx "library's.o" -c "$HERE/cases/operators.cpp"
compile_cxx own.o -c -DOWN_OPERATORS -Wno-sized-deallocation "$HERE/cases/operators.cpp"
for operators in "library's" own; do
  objects=("$WORK/$operators.o" "$WORK/runner.o")
  compile_cxx cxx "${objects[@]}"
  check_cases "$operators operators, preloaded" preloaded "$WORK/cxx"
  compile_cxx cxx "${objects[@]}" "${shared[@]}"
  check_cases "$operators operators, linked" "$WORK/cxx"
  check_cases "$operators operators, linked, checked" on_build checked "$WORK/cxx"
  compile_cxx cxx "${objects[@]}" "${shared[@]}" -static-libstdc++
  check_cases "$operators operators, static C++ runtime" "$WORK/cxx"
  compile_cxx cxx "${objects[@]}" "${static[@]}"
  check_cases "$operators operators, static" "$WORK/cxx"
done

compile_c host "$HERE/programs/plug_in_host.c" -ldl
compile_cxx plug-in.o -c -fPIC "$HERE/programs/plug_in.cpp"
compile_cxx plug-in.so -shared "$WORK/plug-in.o"
compile_cxx self-contained.so -shared "$WORK/plug-in.o" -static-libstdc++
compile_cxx linked.so -shared "$WORK/plug-in.o" "${shared[@]}"
check "a C++ plug-in of a C program" preloaded "$WORK/host" "$WORK/plug-in.so"
check "a C++ plug-in with its own runtime" preloaded "$WORK/host" "$WORK/self-contained.so"
check "a C++ plug-in with no byte left" preloaded prlimit --as=$((256 << 20)) "$WORK/host" --exhaust "$WORK/plug-in.so"
# There malloc stays glibc's. The runtime, which came first, calls its own operators, and the plug-in calls ours.
check "a C++ plug-in that brings the library" "$WORK/host" libstdc++.so.6 "$WORK/linked.so"
