// What the generated kernels use. Their channels are the FIFOs of simulator.c.
#include <stdbool.h>
#include <tgmath.h>

#include "simulator.h"

typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;

#define KERNEL static __attribute__((noinline)) void

#define REINTERPRET(type, x) (((union { __typeof__(x) from; type to; }){.from = (x)}).to)
#define as_int(x) REINTERPRET(int, x)
#define as_uint(x) REINTERPRET(uint, x)
#define as_long(x) REINTERPRET(long, x)
#define as_ulong(x) REINTERPRET(ulong, x)
#define as_float(x) REINTERPRET(float, x)
#define as_double(x) REINTERPRET(double, x)

#define RECEIVE(type, fifo) (((type *)fifos[fifo].words)[pop(task, &fifos[fifo], step)])
#define SEND(type, fifo, word) (((type *)fifos[fifo].words)[push(task, &fifos[fifo], step)] = (word))
