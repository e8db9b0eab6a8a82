// The exported driver and its program, with each load and store played as a cycle of the bus.
#include <cstdlib>

#include "Vtop.h"

static Vtop *top;

static void tick() {
    top->clk = 0;
    top->eval();
    top->clk = 1;
    top->eval();
}

static uint32_t bus(bool writes, int address, uint32_t word) {
    // A processor leaves the bus idle at times, and at others uses it in every cycle.
    while (std::rand() % 2) tick();
    top->address = address;
    top->read = !writes;
    top->write = writes;
    top->writedata = word;
    tick();
    top->read = top->write = 0;
    return top->readdata;
}

#define NETWORK_READ(registers, at) bus(false, at, 0)
#define NETWORK_WRITE(registers, at, word) bus(true, at, word)
#define main driver_main
#include "network_driver.c"
#include "network_main.c"
#undef main

int main(int count, char **arguments) {
    VerilatedContext context;
    context.randReset(2);
    top = new Vtop(&context);
    top->read = top->write = 0;
    top->rst = 1;
    tick();
    top->rst = std::getenv("HOLD_RESET") != nullptr;
    return driver_main(count, arguments);
}
