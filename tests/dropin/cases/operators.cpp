// Every form of new and delete.
#include "cases.h"

#include <cstring>
#include <exception>
#include <malloc.h>
#include <new>
#include <rdmalloc.h>
#include <sys/resource.h>

#pragma weak rdmalloc_query

using std::nothrow;
static constexpr std::align_val_t wide{4096};
static volatile size_t impossible = size_t(1) << 60;

struct Form {
    void *(*make)(size_t);
    void (*destroy)(void *, size_t);
    size_t alignment;
    bool throws;
};

#define FORM(alignment, throws, make, destroy)                                                                         \
    {                                                                                                                  \
        [](size_t n) { return operator make; }, [](void *p, [[maybe_unused]] size_t n) { operator destroy; },          \
            alignment, throws                                                                                          \
    }

static const Form forms[] = {
    FORM(16, true, new (n), delete (p)),
    FORM(16, true, new (n), delete (p, n)),
    FORM(16, true, new[](n), delete[](p)),
    FORM(16, true, new[](n), delete[](p, n)),
    FORM(16, false, new (n, nothrow), delete (p, nothrow)),
    FORM(16, false, new[](n, nothrow), delete[](p, nothrow)),
    FORM(4096, true, new (n, wide), delete (p, wide)),
    FORM(4096, true, new (n, wide), delete (p, n, wide)),
    FORM(4096, true, new[](n, wide), delete[](p, wide)),
    FORM(4096, true, new[](n, wide), delete[](p, n, wide)),
    FORM(4096, false, new (n, wide, nothrow), delete (p, wide, nothrow)),
    FORM(4096, false, new[](n, wide, nothrow), delete[](p, wide, nothrow)),
};
#define FOR_EACH_FORM(form)                                                                                            \
    for (const Form &form : forms)                                                                                     \
        if (case_context("form %td", &form - forms), true)

#ifdef OWN_OPERATORS
// The program replaces the four basic operators, and the standard has all the others call them.
static long own_blocks;

void *operator new(size_t size, std::align_val_t alignment) {
    for (;; std::get_new_handler()()) {
        if (char *block = static_cast<char *>(memalign(size_t(alignment), size + size_t(alignment)))) {
            own_blocks++;
            return block + size_t(alignment);
        }
        if (!std::get_new_handler()) throw std::bad_alloc();
    }
}

void operator delete(void *block, std::align_val_t alignment) noexcept {
    if (!block) return;
    own_blocks--;
    free(static_cast<char *>(block) - size_t(alignment));
}

void *operator new(size_t size) { return operator new(size, std::align_val_t(16)); }
void operator delete(void *block) noexcept { operator delete(block, std::align_val_t(16)); }

CASE(every_form_reaches_the_programs_own_operators) {
    FOR_EACH_FORM(form) {
        long before = own_blocks;
        void *block = form.make(100);
        EXPECT_EQ(own_blocks, before + 1);
        form.destroy(block, 100);
        EXPECT_EQ(own_blocks, before);
    }
}
#endif

CASE(every_form_uses_the_heap) {
    FOR_EACH_FORM(form) {
        for (size_t size = 0; size < 20 * MIB; size = size * 9 + 1) {
            void *block = form.make(size), *other = form.make(size);
            rdmalloc_span_info info{};
            info.size = sizeof info;
            EXPECT(block != other && uintptr_t(block) % form.alignment == 0);
            EXPECT(!size || !rdmalloc_query(memset(block, 1, size), &info));
            size_t in_use = mallinfo2().uordblks;
            form.destroy(block, size);
            form.destroy(other, size);
            EXPECT_THAT(mallinfo2().uordblks, <=, in_use - 2 * size);
        }
        form.destroy(nullptr, 0);
    }
}

template <class Exception> static void expect_failure(const Form &form) {
    try {
        EXPECT(!form.make(impossible) && !form.throws);
    } catch (const Exception &) {
        EXPECT(form.throws);
    }
    EXPECT_EQ(std::uncaught_exceptions(), 0);
}

CASE(failure_throws_bad_alloc_or_gives_null) { FOR_EACH_FORM(form) expect_failure<std::bad_alloc>(form); }

struct Exhausted : std::bad_alloc {};
static int handler_calls;

CASE(the_new_handler_runs_until_it_throws) {
    std::set_new_handler([] {
        if (++handler_calls == 3) throw Exhausted();
    });
    FOR_EACH_FORM(form) {
        handler_calls = 0;
        expect_failure<Exhausted>(form);
        EXPECT_EQ(handler_calls, 3);
    }
}

// qemu-user ignores a limit on address space.
#ifndef EMULATED
static rlimit unrestricted;

CASE(new_succeeds_once_the_handler_has_made_room) {
    getrlimit(RLIMIT_AS, &unrestricted);
    std::set_new_handler([] { handler_calls += !setrlimit(RLIMIT_AS, &unrestricted); });
    FOR_EACH_FORM(form) {
        rlimit none = {0, unrestricted.rlim_max};
        handler_calls = 0;
        // Fails first with room to spare, in case the C++ runtime has yet to be loaded.
        std::new_handler handler = std::set_new_handler(nullptr);
        expect_failure<std::bad_alloc>(form);
        std::set_new_handler(handler);
        EXPECT_EQ(setrlimit(RLIMIT_AS, &none), 0);
        void *block = form.make(2 * GIB);
        EXPECT(block && handler_calls == 1);
        form.destroy(block, 2 * GIB);
        malloc_trim(0);
    }
}
#endif
