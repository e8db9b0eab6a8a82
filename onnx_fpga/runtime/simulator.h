// What the kernels and the simulator's scheduler share. simulator.py mirrors the two structs.
//
// Each kernel is a coroutine that runs until a channel blocks it. When counting, every kernel
// keeps its own clock, `step + stalled`, and every word carries the cycle at which it arrived.
// Channels block, so these times do not depend on the order in which the coroutines run.

// The host owns `words`, so that they can last from one launch to the next.
struct fifo {
    long depth, word_bytes;
    long written, read, peak;
    long mask;
    void *words;
    long *written_at, *read_at;
    long seen_gone;
};

struct task {
    long steps, period, beats, past, stack_bytes, latency;
    // DRAM lets a kernel start one frame in this many cycles.
    double frame_cycles;
    void *dram;
    long busy, stalled, waits_on, done;
    void *context;
    // With its padding, it is as wide as the other fields.
    int fault;
};

void block(struct task *task, struct fifo *fifo);

static inline void stall_until(struct task *task, long step, long cycle) {
    const long earliest = task->frame_cycles ? step / task->period * task->frame_cycles : 0;
    if (cycle < earliest) cycle = earliest;
    if (cycle > step + task->stalled) task->stalled = cycle - step;
}

// Both return the slot of the word.
static inline long pop(struct task *task, struct fifo *fifo, long step) {
    while (__builtin_expect(fifo->read == fifo->written, 0)) block(task, fifo);
    const long slot = fifo->read++ & fifo->mask;
#if COUNT_CYCLES
    stall_until(task, step, fifo->written_at[slot]);
    fifo->read_at[slot] = step + task->stalled;
    // The words that were here when this one arrived are those that had not left by then.
    while (fifo->seen_gone < fifo->read - 1 &&
           fifo->read_at[fifo->seen_gone & fifo->mask] < fifo->written_at[slot])
        ++fifo->seen_gone;
    if (fifo->read - fifo->seen_gone > fifo->peak) fifo->peak = fifo->read - fifo->seen_gone;
#endif
    return slot;
}

static inline long push(struct task *task, struct fifo *fifo, long step) {
    while (__builtin_expect(fifo->written - fifo->read == fifo->depth, 0)) block(task, fifo);
    const long slot = fifo->written & fifo->mask;
#if COUNT_CYCLES
    // The word leaves the kernel's pipeline `latency` cycles on, and needs a free place then.
    const long oldest = fifo->written - fifo->depth;
    stall_until(task, step, oldest < 0 ? 0 : fifo->read_at[oldest & fifo->mask] + 1 - task->latency);
    fifo->written_at[slot] = step + task->stalled + task->latency;
#endif
    ++fifo->written;
    return slot;
}
