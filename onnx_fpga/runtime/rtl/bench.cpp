// Drives a design's streams from files, plays its DRAM, and checks both protocols.
//
// Arguments are NAME=VALUE. `ports.h` lists the design's ports and channels. Each line of the
// standard input asks for that many more frames, and is answered by a line of the fault's code and
// the cycles in which they end. The exit status is 2 on a deadlock, 3 on a broken protocol, and 4
// if a file cannot be written.
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <deque>
#include <fstream>
#include <iterator>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "Vtop.h"
#include "Vtop___024root.h"
#include "ports.h"
#if VM_TRACE
#include "verilated_vcd_c.h"
#endif

using Bytes = std::vector<char>;

static std::map<std::string, std::string> options;
static std::mt19937_64 generator;
static long cycle;

static double option(const char *name) { return std::stod(options.at(name)); }
static bool chance(double share) { return share > 0 && generator() < share * generator.max(); }
static std::string path(const std::string &name) { return options.at("folder") + "/" + name; }

static Bytes read_file(const std::string &name) {
    std::ifstream file(path(name), std::ios::binary);
    return {std::istreambuf_iterator<char>(file), {}};
}

[[noreturn]] static void fail(const std::string &what) {
    std::printf("in cycle %ld, %s\n", cycle, what.c_str());
    std::exit(3);
}

[[noreturn]] static void fail_to_write(const std::string &file) {
    std::printf("cannot write %s: %s\n", file.c_str(), std::strerror(errno));
    std::fflush(stdout);
    std::_Exit(4);
}

#if VM_TRACE
// After a failed write, Verilator would try to flush the file, and wait for its own lock for ever.
struct WaveformFile : VerilatedVcdFile {
    ssize_t write(const char *data, ssize_t size) override {
        const ssize_t written = VerilatedVcdFile::write(data, size);
        if (written < 0 && errno != EAGAIN && errno != EINTR) fail_to_write(options.at("waveform"));
        return written;
    }
};
#endif

// Verilator keeps a port of any width as little-endian words.
struct Stream {
    std::string name;
    size_t word_bytes, frame_words;
    void *data;
    CData &valid, &ready;
    CData *last;
    Bytes bytes = {};
    // The words since the reset, and those of them that are no longer in `bytes`.
    size_t moved = 0, dropped = 0;
    // An output's word that was offered and not taken.
    Bytes offered = {};
};

#ifdef MEMORY_BYTES
// An Avalon-MM agent. Bursts move in turn at a fixed rate, and each costs some extra bytes. A read's
// words come after a latency. It may also wait and pause at random.
class Memory {
    struct Read { size_t address, words; double due; };
    static constexpr size_t longest_burst = 128;
    static constexpr size_t word = sizeof Vtop::mem_readdata;
    Vtop &top;
    Bytes bytes = read_file("memory.bin");
    std::deque<Read> reads;
    size_t write_address = 0, writes_left = 0;
    const double waits = option("memory_waits"), latency = option("memory_latency");
    const double word_time = word / option("memory_rate");
    const double burst_time = option("burst_overhead") / option("memory_rate");
    // The moment at which all that has been asked for has moved.
    double free_at = 0;

    size_t checked(size_t address, size_t words) const {
        if (words > longest_burst) fail("a burst is too long");
        if (!words || address % word || address + words * word > bytes.size()) {
            fail("a burst lies outside the memory");
        }
        return address;
    }

public:
    explicit Memory(Vtop &top) : top(top) { bytes.resize(MEMORY_BYTES); }

    void drive() {
        if (top.rst) reads.clear(), writes_left = free_at = 0;
        free_at = std::max<double>(free_at, cycle);
        top.mem_waitrequest = chance(waits) || (top.mem_write && free_at >= cycle + 1);
        top.mem_readdatavalid = !reads.empty() && reads.front().due <= cycle && !chance(waits);
        if (!top.mem_readdatavalid) return;
        std::memcpy(top.mem_readdata.data(), &bytes[reads.front().address], word);
        reads.front().address += word;
        reads.front().due += word_time;
        if (!--reads.front().words) reads.pop_front();
    }

    void sample() {
        if (top.rst || top.mem_waitrequest) return;
        if (top.mem_read) {
            if (top.mem_write || writes_left) fail("a read starts during a write");
            const size_t words = top.mem_burstcount;
            reads.push_back({checked(top.mem_address, words), words, free_at + latency});
            free_at += burst_time + words * word_time;
        } else if (top.mem_write) {
            free_at += word_time + (writes_left ? 0 : burst_time);
            if (!writes_left) write_address = checked(top.mem_address, writes_left = top.mem_burstcount);
            std::memcpy(&bytes[write_address], top.mem_writedata.data(), word);
            write_address += word;
            --writes_left;
        }
    }
};
#else
struct Memory {
    explicit Memory(Vtop &) {}
    void drive() {}
    void sample() {}
};
#endif

static bool take_output(Stream &out, size_t frames) {
    const Bytes word((char *)out.data, (char *)out.data + out.word_bytes * out.valid);
    if (!out.offered.empty() && word != out.offered) fail(out.name + " changes a word that was not taken");
    out.offered = out.ready ? Bytes() : word;
    if (!out.valid || !out.ready) return false;
    if (*out.last != (++out.moved % out.frame_words == 0)) fail(out.name + "_tlast is wrong");
    if (out.moved <= frames * out.frame_words) out.bytes.insert(out.bytes.end(), word.begin(), word.end());
    return out.moved <= frames * out.frame_words;
}

int main(int count, char **arguments) {
    for (int n = 1; n < count; ++n) {
        const char *value = std::strchr(arguments[n], '=');
        options[std::string(arguments[n], value - arguments[n])] = value + 1;
    }
    generator.seed(option("seed"));
    VerilatedContext context;
    context.randReset(2);
    context.randSeed(option("seed") + 1);
    context.traceEverOn(VM_TRACE);
    Vtop &top = *new Vtop(&context);
#if VM_TRACE
    // Being static, it is flushed on every exit.
    static WaveformFile waveform_file;
    static VerilatedVcdC waveform(&waveform_file);
    top.trace(&waveform, 99);
    waveform.open(options.at("waveform").c_str());
    if (!waveform.isOpen()) fail_to_write(options.at("waveform"));
#endif
    const auto half_cycle = [&](bool clock) {
        top.clk = clock;
        top.eval();
#if VM_TRACE
        waveform.dump(uint64_t(10 * cycle + 5 * clock));
#endif
    };
    std::vector<Stream> inputs = {INPUTS}, outputs = {OUTPUTS};
    Memory memory(top);
    const double gaps = option("gaps"), stalls = option("stalls");
    const long reset_at = option("reset_at"), patience = option("patience"), reset_cycles = 16;
    // With state, an output may be ready before its frame's input. It must wait for its own call.
    const bool repeats = option("repeats"), keeps_state = option("keeps_state");
    std::vector<long> frame_ends;
    std::vector<Stream *> accepted;
    // A fault that no output depends on may be raised after the last word has come out.
    const long lingering = option("lingering");
    long start = 0, progress = 0;
    for (size_t before = 0, more; std::scanf("%zu", &more) == 1; before += more) {
        const size_t frames = before + more;
        for (Stream &in : inputs) {
            const Bytes next = read_file(in.name + ".bin");
            in.bytes.erase(in.bytes.begin(), in.bytes.begin() + (in.moved - in.dropped) * in.word_bytes);
            in.bytes.insert(in.bytes.end(), next.begin(), next.end());
            in.dropped = in.moved;
        }
        for (progress = cycle; before + frame_ends.size() < frames || cycle < reset_at || cycle < progress + lingering; ++cycle) {
            top.rst = cycle < reset_cycles || (reset_at && cycle >= reset_at && cycle < reset_at + reset_cycles);
            if (top.rst) {
                for (Stream &in : inputs) in.moved = in.valid = 0;
                for (Stream &out : outputs) out.moved = 0, out.bytes = out.offered = {};
                frame_ends.clear();
                start = progress = cycle + 1;
            }
            for (Stream &in : inputs) {
                const size_t at = (in.moved - in.dropped) * in.word_bytes;
                if (top.rst || in.valid || (at >= in.bytes.size() && !repeats) || chance(gaps)) continue;
                std::memcpy(in.data, &in.bytes[at % in.bytes.size()], in.word_bytes);
                in.valid = true;
            }
            for (Stream &out : outputs) out.ready = !chance(stalls) && (!keeps_state || out.moved < frames * out.frame_words);
            memory.drive();
            half_cycle(false);
            size_t frames_out = frames;
            for (Stream &out : outputs) {
                if (!top.rst && take_output(out, frames)) progress = cycle;
                frames_out = std::min(frames_out, out.moved / out.frame_words);
            }
            frame_ends.resize(frames_out - before, cycle + 1 - start);
            for (Stream &in : inputs) {
                if (in.valid && in.ready) accepted.push_back(&in);
            }
            memory.sample();
            half_cycle(true);
            for (Stream *in : accepted) {
                if (++in->moved <= frames * in->frame_words) progress = cycle;
                in->valid = false;
            }
            accepted.clear();
            if (cycle - progress > patience && cycle > reset_at) {
                // For each channel, whether it has room, and whether it has a word.
                for (int flag : std::vector<int>{CHANNELS}) std::printf("%d", flag);
                return 2;
            }
        }
        for (Stream &out : outputs) {
            std::ofstream file(path(out.name + ".bin"), std::ios::binary);
            if (!file.write(out.bytes.data(), out.bytes.size()).flush()) fail_to_write(path(out.name + ".bin"));
            out.bytes.clear();
        }
        std::printf("ends %u", FAULT);
        for (long end : frame_ends) std::printf(" %ld", end);
        std::puts("");
        std::fflush(stdout);
        frame_ends.clear();
    }
}
