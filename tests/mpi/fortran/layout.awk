# Reads rdmalloc.h, and writes a C and a Fortran program that print each constant, each struct's size and each field's
# offset. The Fortran one also names each function, and prints the size that a struct starts with.
#
#   awk -v c=FILE -v fortran=FILE -f layout.awk rdmalloc.h
function show(name, in_c, in_fortran) {
  print "printf(\"" name " %ld\\n\", (long)(" in_c "));" >c
  print "print '(a, 1x, i0)', '" name "', &\n" in_fortran >fortran
}

function show_struct(name, body, count, fields, i, field) {
  print "block\ntype(" name "), target :: it" >fortran
  show(name, "sizeof(" name ")", "c_sizeof(it)")
  gsub(/\(\*reg\)\([^)]*\)/, "reg", body)
  gsub(/\(\*dereg\)\([^)]*\)/, "dereg", body)
  gsub(/\[[0-9]*\]/, "", body)
  count = split(body, fields, /[,;]/)
  for (i = 1; i < count; i++) {
    field = fields[i]
    sub(/.*[ *]/, "", field)
    show(field, "offsetof(" name ", " field ")", "loc(it%" field ") - loc(it)")
    if (field == "size") show("its size", "sizeof(" name ")", "it%size")
  }
  print "end block" >fortran
}

{ text = text " " $0 }

END {
  while (start = index(text, "/*")) text = substr(text, 1, start - 1) substr(text, start + index(substr(text, start), "*/") + 1)
  print "#include <rdmalloc.h>\n#include <stdio.h>\nint main(void) {" >c
  print "use iso_c_binding\nuse rdmalloc" >fortran
  for (rest = text; match(rest, /rdmalloc_[a-z_]*\(/); rest = substr(rest, RSTART + RLENGTH))
    print "use rdmalloc, only: " substr(rest, RSTART, RLENGTH - 1) >fortran
  print "implicit none" >fortran
  for (rest = text; match(rest, /RDMALLOC_[A-Z_][A-Z_]+/); rest = substr(rest, RSTART + RLENGTH)) {
    name = substr(rest, RSTART, RLENGTH)
    show(name, name, name)
  }
  for (rest = text; match(rest, /typedef struct \{[^}]*\} [a-z_]*/); rest = substr(rest, after)) {
    after = RSTART + RLENGTH
    split(substr(rest, RSTART, RLENGTH), parts, /[{}] */)
    show_struct(parts[3], parts[2])
  }
  print "}" >c
  print "end" >fortran
}
