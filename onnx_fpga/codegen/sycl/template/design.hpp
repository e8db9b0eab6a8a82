// What the host knows about a design. The end of kernels.cpp fills it in.
#pragma once

#include <string>
#include <vector>

#include <sycl/sycl.hpp>

namespace design {

// Every buffer starts at a multiple of this many bytes.
constexpr size_t dram_alignment = 64;

// An axis of a frame, whose positions are `stride` elements apart in ONNX's layout.
struct Axis {
    size_t size;
    size_t stride;
};

// An input or output of the model. A rank-0 input has one value for the whole run. The kernels take
// the axes in `stream_order`, the outermost first. It is empty where that is ONNX's order.
struct Tensor {
    std::string title;
    size_t elements_per_frame;
    size_t element_bytes;
    bool serves_every_frame;
    std::vector<Axis> stream_order;

    size_t frame_bytes() const { return elements_per_frame * element_bytes; }
};

// DRAM that lasts for every launch: weights from `file`, or room for what the kernels spill.
struct Memory {
    size_t beats;
    size_t beat_bytes;
    std::string file;
};

enum class Dram { none, input, output, memory };

// A kernel takes frames * period + tail steps. `index` says which input, output or memory it
// uses. Inputs and outputs lie in beats of `beat` elements, of which the first `payload` are data.
struct Kernel {
    void (*start)(sycl::queue &queue, void *dram, int steps, int beats, int past, int *fault);
    size_t replica;
    size_t period;
    size_t tail;
    size_t warm_up;  // It is told of this many steps of earlier launches, at the most.
    Dram dram = Dram::none;
    size_t index = 0;
    size_t beat = 0;
    size_t payload = 0;
};

struct Layout {
    size_t replicas;
    size_t frames_per_launch;
    std::string single_frame;  // The error for several frames, if the design must refuse them.
    std::vector<std::string> faults;  // The error for each of the kernels' codes, from 1 on.
    std::vector<Tensor> inputs;
    std::vector<Tensor> outputs;
    std::vector<Memory> memories;
    std::vector<Kernel> kernels;
};

extern const Layout layout;

}  // namespace design
