#include <iostream>
#include <rdmalloc.h>
#include <vector>

int main() {
    std::vector<char> buffer(1 << 20);
    rdmalloc_span_info info{};
    info.size = sizeof info;
    std::cout << rdmalloc_version() << (rdmalloc_query(buffer.data(), &info) == 0 ? " ours\n" : " other\n");
}
