// A C++ plug-in for a C program, so that its C++ runtime arrives late and stays local.
#include <cstdlib>
#include <exception>
#include <new>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

static std::vector<std::string> made_in_dlopen(1000, std::string(100, 'x'));
static thread_local std::vector<int> freed_at_thread_exit(100000, 1);
static int handler_calls;

static void give_up_at_third_call() {
    if (++handler_calls == 3) std::set_new_handler(nullptr);
}

// Returns what went wrong, or null.
extern "C" const char *plug_in_run(bool exhaust) {
    volatile size_t size = size_t(1) << (exhaust ? 20 : 60);
    int seen = 0;
    std::thread([&] { seen = freed_at_thread_exit.back(); }).join();
    if (seen != 1) return "a thread-local vector is wrong";
    // The runtime's code allocates this string, and ours frees it.
    std::string text = std::runtime_error(made_in_dlopen.back() + made_in_dlopen.front()).what();
    if (text != std::string(200, 'x')) return "a string is wrong";

    // A thread's first exception needs memory, for the thread-local data of a runtime that came late.
    try {
        throw seen;
    } catch (int) {
    }

    void *hoard = nullptr;
    for (size_t piece = size; exhaust && piece >= sizeof hoard; piece -= piece > 1024 ? piece / 8 : 8)
        while (void *block = std::malloc(piece)) hoard = new (block) void *(hoard);
    const char *verdict = "new did not throw";
    std::set_new_handler(give_up_at_third_call);
    try {
        operator delete(operator new(size));
    } catch (const std::bad_alloc &) {
        verdict = handler_calls == 3 ? nullptr : "the new-handler did not run";
    }
    if (operator new[](size, std::nothrow)) verdict = "nothrow new did not fail";
    while (void *block = hoard) {
        hoard = *static_cast<void **>(block);
        std::free(block);
    }
    return verdict;
}
