cmake_minimum_required(VERSION 3.13)
project(consumer C CXX Fortran)

find_package(rdmalloc 99 QUIET)
if(rdmalloc_FOUND)
  message(FATAL_ERROR "rdmalloc claims to be version 99")
endif()
find_package(rdmalloc 0.1 REQUIRED)

add_executable(c main.c)
add_executable(cpp main.cpp)
add_executable(fortran main.f90 "${rdmalloc_FORTRAN_MODULE}")
add_executable(unaware unaware.c)
foreach(program c cpp fortran unaware)
  target_link_libraries(${program} PRIVATE rdmalloc::rdmalloc)
endforeach()

add_executable(static main.c)
add_executable(unaware-static unaware.c)
foreach(program static unaware-static)
  target_link_libraries(${program} PRIVATE rdmalloc::static)
endforeach()

add_custom_target(version ALL rdmalloc::program --version)
