// Lets the generated OpenCL compile as C, with channels as the FIFOs of simulator.c.
#include <stdbool.h>
#include <tgmath.h>

#include "simulator.h"

typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;

#define __global
#define __constant static const
#define __fpga_reg(value) (value)
#define channel extern
#define mem_fence(flags)

#define REINTERPRET(type, x) (((union { __typeof__(x) from; type to; }){.from = (x)}).to)
#define as_int(x) REINTERPRET(int, x)
#define as_uint(x) REINTERPRET(uint, x)
#define as_long(x) REINTERPRET(long, x)
#define as_ulong(x) REINTERPRET(ulong, x)
#define as_float(x) REINTERPRET(float, x)
#define as_double(x) REINTERPRET(double, x)

// A channel's declaration supplies only its type. `task` is an argument added to every kernel.
#define read_channel_intel(name) \
    (((__typeof__(name) *)fifos[fifo_##name].words)[pop(task, &fifos[fifo_##name], step)])
#define write_channel_intel(name, word) \
    (((__typeof__(name) *)fifos[fifo_##name].words)[push(task, &fifos[fifo_##name], step)] = (word))
