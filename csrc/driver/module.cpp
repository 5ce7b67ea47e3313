// sellgpu._driver: launches kernels, builds graphs and tells streams apart, for both GPU back ends.
#include <atomic>
#include <memory>
#include <utility>

#include "arguments.hpp"
#include "graph.hpp"

namespace sell::driver {
namespace {

// While a thread has one, its launches go there and not to their stream.
thread_local Graph* recording = nullptr;

// One GPU, which must be the current one.
class Context {
 public:
  explicit Context(int device) { api().retain_primary_context(&context_, device); }

  // An `early` kernel may start before the one ahead of it ends: see wait_for_stream.
  py::cpp_function bind(std::string name, std::string letters, Handle function, unsigned blocks,
                        unsigned block_x, unsigned block_y, unsigned shared_bytes, bool early,
                        Handle stream, const py::args& first) const {
    const Shape shape{{blocks, 1, 1}, {block_x, block_y, 1}, shared_bytes};
    early = early && waits_for_stream(function);
    return with_first_arguments(
        {std::move(name), std::move(letters), Memory::kDevice}, first,
        [=, *this](void** arguments) { launch(function, shape, early, stream, arguments); });
  }

  // Launches once. A small conversion would spend much of its time in `bind`.
  void run(std::string name, std::string letters, Handle function, unsigned blocks, unsigned block,
           Handle stream, const py::args& given) const {
    launch_with({std::move(name), std::move(letters), Memory::kDevice}, {}, given,
                [&](void** arguments) {
                  launch(function, {{blocks, 1, 1}, {block, 1, 1}, 0}, false, stream, arguments);
                });
  }

  void allow_shared_bytes(Handle function, int bytes) const {
    attach();
    api().set_function_attribute(function, kMaxDynamicSharedBytes, bytes);
  }

  // A function that replays on `stream` the launches that `work` makes, which do not run now.
  py::cpp_function record(const py::function& work, Handle stream) const {
    attach();
    const auto graph = std::make_shared<Graph>();
    struct Restore {
      Graph* outer;
      ~Restore() { recording = outer; }
    } restore{std::exchange(recording, graph.get())};
    work();
    graph->instantiate();
    return py::cpp_function([graph, stream] { graph->launch(stream); },
                            py::call_guard<py::gil_scoped_release>());
  }

  // A number that no other stream ever has, as a handle may. During a capture, it is a pair that
  // no other capture has.
  py::object stream_key(Handle stream) const {
    attach();
    int status;
    std::uint64_t capture;
    api().capture_info(stream, &status, &capture, nullptr, nullptr, nullptr);
    if (status) return py::make_tuple(capture, stream);
    unsigned long long id;
    api().stream_id(stream, &id);
    return py::int_(id + 1);  // 0 is kept for the default stream
  }

  // A function that tells whether the graph being captured on `stream` has been destroyed, with all
  // its copies, and has run for the last time.
  py::cpp_function watch_graph(Handle stream) const {
    using Flag = std::shared_ptr<std::atomic<bool>>;
    int status;
    Handle graph, object;
    api().capture_info(stream, &status, nullptr, &graph, nullptr, nullptr);
    const Flag gone = std::make_shared<std::atomic<bool>>(status != kCaptureActive);
    if (!*gone) {
      const auto raise = [](void* flag) {
        **std::unique_ptr<Flag>(static_cast<Flag*>(flag)) = true;
      };
      api().create_user_object(&object, new Flag(gone), raise, 1, kNoDestructorSync);
      api().retain_user_object(graph, object, 1, kMoveReference);
    }
    return py::cpp_function([gone] { return gone->load(); });
  }

 private:
  void launch(Handle function, const Shape& shape, bool early, Handle stream,
              void** arguments) const {
    attach();
    if (recording) return recording->append(function, shape, arguments, early);
    const LaunchAttribute attribute{kProgrammaticSerialization, {1}};
    const LaunchConfig config{shape, stream, &attribute, early};
    py::gil_scoped_release released;  // a launch waits when the stream's queue is full
    api().launch(&config, function, arguments, nullptr);
  }

  // A new thread has no context until the runtime has needed one.
  void attach() const {
    Handle current;
    api().current_context(&current);
    if (!current) api().set_context(context_);
  }

  // Only code that was compiled for compute capability 9.0 or later has the instruction.
  bool waits_for_stream(Handle function) const {
    attach();
    int version;
    api().function_attribute(&version, kPtxVersion, function);
    return version >= 90;
  }

  Handle context_;
};

int exchange_capture_mode(int mode) {
  api().exchange_capture_mode(&mode);
  return mode;
}

}  // namespace
}  // namespace sell::driver

PYBIND11_MODULE(_driver, module) {
  using sell::driver::Context;
  pybind11::class_<Context>(module, "Context", pybind11::module_local())
      .def(pybind11::init<int>())
      .def("bind", &Context::bind)
      .def("run", &Context::run)
      .def("allow_shared_bytes", &Context::allow_shared_bytes)
      .def("record", &Context::record)
      .def("stream_key", &Context::stream_key)
      .def("watch_graph", &Context::watch_graph);
  module.def("exchange_capture_mode", &sell::driver::exchange_capture_mode);
}
