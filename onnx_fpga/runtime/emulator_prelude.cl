// For the emulator only, in front of the unchanged source. A blocked kernel would spin and starve
// the one that it waits for. These yield instead, and report a long wait so that the host can tell
// a deadlock from slow work. REPORT_FD is the host's pipe.
#pragma OPENCL EXTENSION cl_intel_channels : enable
int sched_yield(void);
int usleep(uint microseconds);
long write(int fd, const int *data, ulong size);

#define PATIENCE 2000

// Channels are declared in the order of their numbers, and each takes the host's depth.
#define DEPTH_OF(number) DEPTH_##number
#define NEXT_DEPTH(number) DEPTH_OF(number)
#define depth(declared) depth(NEXT_DEPTH(__COUNTER__))

__attribute__((noinline)) static void wait_a_turn(int turns, int call) {
    if (turns < PATIENCE) {
        sched_yield();
        return;
    }
    if (turns % 64 == 0) write(REPORT_FD, &call, sizeof call);
    usleep(1000);
}

__attribute__((noinline)) static void end_wait(void) {
    const int moving = 0;
    write(REPORT_FD, &moving, sizeof moving);
}

#define write_channel_intel(name, word) do { \
    int _turns = 0; \
    while (!write_channel_nb_intel(name, word)) wait_a_turn(++_turns, 2 * NUMBER_##name + 2); \
    if (_turns >= PATIENCE) end_wait(); \
} while (0)

#define read_channel_intel(name) ({ \
    int _turns = 0; \
    bool _ready; \
    __auto_type _word = read_channel_nb_intel(name, &_ready); \
    while (!_ready) { \
        wait_a_turn(++_turns, 2 * NUMBER_##name + 1); \
        _word = read_channel_nb_intel(name, &_ready); \
    } \
    if (_turns >= PATIENCE) end_wait(); \
    _word; \
})
#line 1
