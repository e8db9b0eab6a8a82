// What the kernels need besides plain C: pipes, DRAM pointers and a way to start.
#pragma once

#include <algorithm>
#include <cmath>

#include <sycl/ext/intel/fpga_extensions.hpp>
#include <sycl/sycl.hpp>

#include "design.hpp"

#ifdef FPGA_EMULATOR
extern "C" SYCL_EXTERNAL int sched_yield() noexcept;
#else
// The kernels' latencies assume that chains of float additions become trees.
#pragma clang fp reassociate(on)
#endif

namespace design {

using uchar = unsigned char;
using ushort = unsigned short;
using uint = unsigned int;
using ulong = unsigned long;

using sycl::acos, sycl::acosh, sycl::asin, sycl::asinh, sycl::atan, sycl::atanh, sycl::ceil;
using sycl::cos, sycl::cosh, sycl::erf, sycl::exp, sycl::expm1, sycl::fabs, sycl::floor;
using sycl::fmod, sycl::log, sycl::log1p, sycl::pow, sycl::rint, sycl::sin, sycl::sinh;
using sycl::sqrt, sycl::tan, sycl::tanh;

#ifdef FPGA_EMULATOR
// A blocked kernel would spin and starve the one that it waits for. Here it yields instead, and
// pipes are deeper, which changes speed and never results.
template <class Id, class Word, int depth>
struct Pipe {
    static constexpr int roomy = std::min<int>(65536 / sizeof(Word), 4096);
    using Inner = sycl::ext::intel::pipe<Id, Word, std::max(depth, roomy)>;

    static Word read() {
        bool done;
        Word word = Inner::read(done);
        for (; !done; word = Inner::read(done)) sched_yield();
        return word;
    }

    static void write(const Word &word) {
        bool done;
        for (Inner::write(word, done); !done; Inner::write(word, done)) sched_yield();
    }
};
#else
template <class Id, class Word, int depth>
using Pipe = sycl::ext::intel::pipe<Id, Word, depth>;
#endif

// A beat of DRAM that two running kernels share. It moves whole, through a load-store unit that
// has no cache. Fences order it against the pipes.
template <class Word>
struct UncachedWord {
    using Unit = sycl::ext::intel::lsu<sycl::ext::intel::burst_coalesce<true>, sycl::ext::intel::cache<0>>;
    // A beat's size is a power of two. Unless it is known to be aligned, the unit is a slower one.
    struct alignas(std::min(sizeof(Word), dram_alignment)) Beat {
        Word word;
    };

    Word *place;

    operator Word() const { return Unit::load(beat()).word; }

    void operator=(const Word &word) const { Unit::store(beat(), Beat{word}); }

    auto beat() const {
        using namespace sycl::access;
        return sycl::address_space_cast<address_space::global_space, decorated::no>(
            reinterpret_cast<Beat *>(place));
    }
};

template <class Word>
struct Uncached {
    Word *words;

    UncachedWord<Word> operator[](long address) const { return {words + address}; }
};

// The word that a kernel's first argument points to.
template <class Word, class... Others>
Word *pointer_of(void (*)(Word *, Others...));
template <class Word, class... Others>
Word *pointer_of(void (*)(Uncached<Word>, Others...));

// Calls `function`, and adds those of the last two arguments that the kernel takes.
template <bool takes_past, bool can_fault, class Function>
void call(Function function, int past, int *fault) {
    if constexpr (takes_past && can_fault) function(past, fault);
    else if constexpr (takes_past) function(past);
    else if constexpr (can_fault) function(fault);
    else function();
}

template <class Name, auto kernel, bool has_dram, bool takes_past, bool can_fault>
void start(sycl::queue &queue, void *dram, int steps, int beats, int past, int *fault) {
    call<takes_past, can_fault>([&](auto... last) {
        if constexpr (has_dram) {
            auto *words = static_cast<decltype(pointer_of(kernel))>(dram);
            queue.single_task<Name>(
                [=]() [[intel::kernel_args_restrict]] { kernel({words}, steps, beats, last...); });
        } else {
            queue.single_task<Name>([=] { kernel(steps, last...); });
        }
    }, past, fault);
}

}  // namespace design
