// Makes one bad call in each form.
#include <rdmalloc.hpp>

int main() {
    std::error_code error;
    rdmalloc::domain::open_io_uring(-1, 0, 0, rdmalloc::options(), error);
    if (error == std::errc::bad_file_descriptor) std::fputs("EBADF\n", stderr);
    rdmalloc::domain::open_io_uring(-1);
}
