// Runs the design on files of raw frames: one for each input, then one for each output.
#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <memory>
#include <optional>
#include <stdexcept>

#include <sycl/ext/intel/fpga_extensions.hpp>

#include "design.hpp"

namespace {

using namespace design;
using Bytes = std::vector<char>;
using DeviceBytes = std::shared_ptr<char>;

size_t ceil_div(size_t a, size_t b) { return (a + b - 1) / b; }

Bytes read_file(const std::filesystem::path &path) {
    Bytes bytes(std::filesystem::file_size(path));
    if (!std::ifstream(path, std::ios::binary).read(bytes.data(), bytes.size())) {
        throw std::runtime_error("cannot read " + path.string());
    }
    return bytes;
}

void write_file(const std::string &path, const Bytes &bytes) {
    if (!std::ofstream(path, std::ios::binary).write(bytes.data(), bytes.size()).flush()) {
        throw std::runtime_error("cannot write " + path);
    }
}

sycl::queue open_device() {
    const auto rethrow = [](const sycl::exception_list &errors) {
        for (const auto &error : errors) std::rethrow_exception(error);
    };
#ifdef FPGA_EMULATOR
    // The emulator needs more threads than there are kernels, and has at most 256.
    if (layout.kernels.size() > 250) throw std::runtime_error("too many kernels to emulate");
    setenv("CL_CONFIG_CPU_TBB_NUM_WORKERS", std::to_string(layout.kernels.size() + 4).c_str(), 1);
    return sycl::queue(sycl::ext::intel::fpga_emulator_selector_v, rethrow);
#else
    return sycl::queue(sycl::ext::intel::fpga_selector_v, rethrow);
#endif
}

// Copies `contents` to the device, if there are any.
DeviceBytes allocate(sycl::queue &queue, size_t size, const Bytes &contents = {}) {
    DeviceBytes dram(sycl::aligned_alloc_device<char>(dram_alignment, size, queue),
                     [queue](char *p) { sycl::free(p, queue); });
    if (!dram) throw std::runtime_error("the device is out of memory");
    if (!contents.empty()) queue.memcpy(dram.get(), contents.data(), size).wait();
    return dram;
}

// Weights lie beside the program, and are uploaded once.
std::vector<DeviceBytes> upload_memories(sycl::queue &queue) {
    const auto folder = std::filesystem::canonical("/proc/self/exe").parent_path();
    std::vector<DeviceBytes> memories;
    for (const Memory &memory : layout.memories) {
        const size_t size = memory.beats * memory.beat_bytes;
        const Bytes weights = memory.file.empty() ? Bytes() : read_file(folder / memory.file);
        if (!memory.file.empty() && weights.size() != size) {
            throw std::runtime_error(memory.file + " is damaged; export the design again");
        }
        memories.push_back(allocate(queue, size, weights));
    }
    return memories;
}

// The number of frames in the inputs. A rank-0 input is repeated for each.
size_t count_frames(std::vector<Bytes> &inputs) {
    std::optional<size_t> frames;
    for (size_t n = 0; n < inputs.size(); ++n) {
        const Tensor &tensor = layout.inputs[n];
        if (!tensor.serves_every_frame && !frames) frames = inputs[n].size() / tensor.frame_bytes();
        const size_t wanted = tensor.serves_every_frame ? 1 : *frames;
        if (inputs[n].size() != wanted * tensor.frame_bytes()) {
            throw std::runtime_error(
                "input " + tensor.title + " has " + std::to_string(inputs[n].size()) +
                " bytes; every input needs the same number of whole frames, and one of its frames "
                "has " + std::to_string(tensor.frame_bytes()));
        }
    }
    if (frames > 1u && !layout.single_frame.empty()) throw std::runtime_error(layout.single_frame);
    for (size_t n = 0; n < inputs.size(); ++n) {
        if (!layout.inputs[n].serves_every_frame) continue;
        const Bytes value = inputs[n];
        for (size_t frame = 1; frame < frames.value_or(1); ++frame) {
            inputs[n].insert(inputs[n].end(), value.begin(), value.end());
        }
    }
    return frames.value_or(1);
}

enum class Order { onnx, stream };

// Puts whole frames that are in one order into the other.
void permute(const Tensor &tensor, Bytes &values, Order wanted) {
    if (tensor.stream_order.empty()) return;
    const Bytes given = values;
    const size_t bytes = tensor.element_bytes;
    for (size_t in_stream = 0; in_stream < values.size() / bytes; ++in_stream) {
        size_t rest = in_stream, in_onnx = 0;
        for (auto axis = tensor.stream_order.rbegin(); axis != tensor.stream_order.rend(); ++axis) {
            in_onnx += rest % axis->size * axis->stride;
            rest /= axis->size;
        }
        in_onnx += rest * tensor.elements_per_frame;
        const size_t from = wanted == Order::stream ? in_onnx : in_stream;
        const size_t to = wanted == Order::stream ? in_stream : in_onnx;
        std::copy_n(&given[from * bytes], bytes, &values[to * bytes]);
    }
}

// One replica's frames of an input or output, and their place in a kernel's beats.
class Port {
public:
    Port(const Kernel &kernel, const Tensor &tensor, Bytes &values, size_t first, size_t frames)
        : beats(ceil_div(frames * tensor.elements_per_frame, kernel.payload)),
          beat_bytes(kernel.beat * tensor.element_bytes),
          payload_bytes(kernel.payload * tensor.element_bytes),
          // The last replicas may give fewer frames of an output.
          begin(values.data() + std::min(first * tensor.frame_bytes(), values.size())),
          size(std::min<size_t>(frames * tensor.frame_bytes(), values.data() + values.size() - begin)) {}

    size_t bytes() const { return beats * beat_bytes; }

    Bytes pack() const {
        Bytes buffer(bytes());
        for (size_t at = 0, beat = 0; at < size; at += payload_bytes, ++beat) {
            std::copy_n(begin + at, std::min(payload_bytes, size - at), &buffer[beat * beat_bytes]);
        }
        return buffer;
    }

    void unpack(const Bytes &buffer) const {
        for (size_t at = 0, beat = 0; at < size; at += payload_bytes, ++beat) {
            std::copy_n(&buffer[beat * beat_bytes], std::min(payload_bytes, size - at), begin + at);
        }
    }

    const size_t beats;

private:
    const size_t beat_bytes, payload_bytes;
    char *const begin;
    const size_t size;
};

// Runs every kernel once. Each replica takes `frames` frames, the first of them from `first` on.
void launch(sycl::queue &queue, const std::vector<DeviceBytes> &memories, std::vector<Bytes> &inputs,
            std::vector<Bytes> &outputs, size_t first, size_t frames) {
    std::vector<std::pair<DeviceBytes, size_t>> arguments;
    std::vector<std::pair<DeviceBytes, Port>> results;
    for (const Kernel &kernel : layout.kernels) {
        const size_t n = kernel.index, own = first + kernel.replica * frames;
        if (kernel.dram == Dram::input) {
            const Port port(kernel, layout.inputs[n], inputs[n], own, frames);
            arguments.emplace_back(allocate(queue, port.bytes(), port.pack()), port.beats);
        } else if (kernel.dram == Dram::output) {
            const Port port(kernel, layout.outputs[n], outputs[n], own, frames);
            arguments.emplace_back(allocate(queue, port.bytes()), port.beats);
            results.emplace_back(arguments.back().first, port);
        } else if (kernel.dram == Dram::memory) {
            arguments.emplace_back(memories[n], layout.memories[n].beats);
        } else {
            arguments.emplace_back();
        }
    }
    std::vector<int> codes(layout.kernels.size());
    const size_t code_bytes = codes.size() * sizeof(int);
    const DeviceBytes faults = layout.faults.empty() ? nullptr : allocate(queue, code_bytes, Bytes(code_bytes));
    for (size_t n = 0; n < layout.kernels.size(); ++n) {
        const Kernel &kernel = layout.kernels[n];
        const auto &[dram, beats] = arguments[n];
        const size_t past = std::min(first * kernel.period, kernel.warm_up);
        int *fault = faults ? reinterpret_cast<int *>(faults.get()) + n : nullptr;
        kernel.start(queue, dram.get(), frames * kernel.period + kernel.tail, beats, past, fault);
    }
    queue.wait_and_throw();
    if (faults) queue.memcpy(codes.data(), faults.get(), code_bytes).wait();
    // Codes follow the order of the nodes, so the lowest is the cause of any others.
    std::sort(codes.begin(), codes.end());
    const auto lowest = std::upper_bound(codes.begin(), codes.end(), 0);
    if (lowest != codes.end()) throw std::runtime_error(layout.faults.at(*lowest - 1));
    for (const auto &[dram, port] : results) {
        Bytes buffer(port.bytes());
        queue.memcpy(buffer.data(), dram.get(), buffer.size()).wait();
        port.unpack(buffer);
    }
}

void run(char **paths) {
    std::vector<Bytes> inputs, outputs;
    while (inputs.size() < layout.inputs.size()) inputs.push_back(read_file(*paths++));
    const size_t frames = count_frames(inputs);
    for (size_t n = 0; frames && n < inputs.size(); ++n) {
        Bytes &values = inputs[n];
        permute(layout.inputs[n], values, Order::stream);
        // Replicas that run out of frames take the last one again, since zeros could raise a fault.
        const Bytes last(values.end() - layout.inputs[n].frame_bytes(), values.end());
        for (size_t replica = 1; replica < layout.replicas; ++replica) {
            values.insert(values.end(), last.begin(), last.end());
        }
    }
    for (const Tensor &tensor : layout.outputs) outputs.emplace_back(frames * tensor.frame_bytes());
    sycl::queue queue = open_device();
    const auto memories = upload_memories(queue);
    for (size_t first = 0, each; first < frames; first += each * layout.replicas) {
        each = std::min(layout.frames_per_launch, ceil_div(frames - first, layout.replicas));
        launch(queue, memories, inputs, outputs, first, each);
    }
    for (size_t n = 0; n < outputs.size(); ++n) {
        permute(layout.outputs[n], outputs[n], Order::onnx);
        write_file(*paths++, outputs[n]);
    }
}

}  // namespace

int main(int count, char **arguments) {
    if (size_t(count) != 1 + layout.inputs.size() + layout.outputs.size()) {
        std::cerr << "usage: " << arguments[0] << " FILE...\nFiles of raw frames, in this order:\n";
        for (const Tensor &tensor : layout.inputs) std::cerr << "  input  " << tensor.title << "\n";
        for (const Tensor &tensor : layout.outputs) std::cerr << "  output " << tensor.title << "\n";
        return 2;
    }
    try {
        run(arguments + 1);
    } catch (const std::exception &error) {
        std::cerr << "error: " << error.what() << "\n";
        return 1;
    }
}
