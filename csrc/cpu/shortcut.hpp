// The commonest product, checked and launched with no Python in between: a plain vector of the
// operator's own dtype. A solver makes thousands, and on a small matrix the checks would take
// longer than the product. It works for CuPy arrays too, and needs no CUDA to do so.
#pragma once

#include <pybind11/complex.h>
#include <pybind11/numpy.h>

#include <cstdint>

namespace sell {

namespace py = pybind11;

class Shortcut {
 public:
  // `launches` maps a stream's key to a function of x, y, out, alpha and beta. `gpu` is None, or
  // the GPU's number and functions for the current GPU, the current stream and a stream's key.
  Shortcut(py::object array_type, py::dtype dtype, py::ssize_t rows, py::ssize_t columns,
           py::object launches, py::object gpu)
      : array_type_(array_type),
        launches_(launches),
        dtype_(dtype),
        x_{py::make_tuple(columns), std::uintptr_t(columns * dtype.itemsize())},
        out_{py::make_tuple(rows), std::uintptr_t(rows * dtype.itemsize())},
        strides_(py::make_tuple(dtype.itemsize())) {
    if (gpu.is_none()) return;
    const py::tuple parts = gpu;
    device_ = parts[0], current_device_ = parts[1], current_stream_ = parts[2];
    stream_key_ = parts[3];
  }

  // Returns the result, or None if the arrays need any more thought than this.
  py::object multiply(py::handle x, py::object out) const {
    const std::uintptr_t source = address(x, x_);
    if (!source || (device_ && !current_device_().equal(device_))) return py::none();
    std::uintptr_t target;
    if (out.is_none()) {
      out = array_type_(out_.shape, dtype_);
      target = device_ ? pointer(py::object(out.attr(data_))) : pointer(py::array(out));
    } else {
      target = address(out, out_);
      if (!target || (target < source + x_.bytes && source < target + out_.bytes)) {
        return py::none();
      }
    }
    launches_[stream_key()](source, py::none(), target, alpha_, beta_);
    return out;
  }

 private:
  struct Vector {
    py::object shape;
    std::uintptr_t bytes;
  };

  py::object stream_key() const {
    if (!device_) return zero_;
    const py::object handle = current_stream_(device_).attr(ptr_);
    return handle.equal(zero_) ? zero_ : stream_key_(handle);
  }

  // 0 unless `array` is that vector: contiguous, aligned, writable and in the right memory.
  std::uintptr_t address(py::handle array, const Vector& wanted) const {
    if (!py::type::handle_of(array).is(array_type_)) return 0;
    const py::object dtype = array.attr(dtype_name_);
    if (!(dtype.is(dtype_) || dtype.equal(dtype_)) || !wanted.shape.equal(array.attr(shape_)) ||
        !strides_.equal(array.attr(strides_name_))) {
      return 0;
    }
    std::uintptr_t found = 0;
    if (device_) {
      const py::object data = array.attr(data_);
      if (device_.equal(data.attr(device_id_))) found = pointer(data);
    } else if (const auto host = py::reinterpret_borrow<py::array>(array); host.writeable()) {
      found = pointer(host);
    }
    return found % dtype_.itemsize() ? 0 : found;
  }

  std::uintptr_t pointer(const py::object& data) const {
    return data.attr(ptr_).cast<std::uintptr_t>();
  }

  static std::uintptr_t pointer(const py::array& array) {
    return reinterpret_cast<std::uintptr_t>(array.data());
  }

  static py::object intern(const char* name) {
    return py::reinterpret_steal<py::object>(PyUnicode_InternFromString(name));
  }

  py::object array_type_, launches_;
  py::dtype dtype_;
  Vector x_, out_;
  py::object strides_, device_, current_device_, current_stream_, stream_key_;
  py::object zero_ = py::int_(0), alpha_ = py::cast(std::complex<double>(1)),
             beta_ = py::cast(std::complex<double>(0));
  py::object shape_ = intern("shape"), dtype_name_ = intern("dtype"),
             strides_name_ = intern("strides"), data_ = intern("data"), ptr_ = intern("ptr"),
             device_id_ = intern("device_id");
};

// As a plain function, which Python calls faster than a method.
inline py::object make_shortcut(py::object array_type, py::dtype dtype, py::ssize_t rows,
                                py::ssize_t columns, py::object launches, py::object gpu) {
  return py::cpp_function([shortcut = Shortcut(array_type, dtype, rows, columns, launches, gpu)](
                              py::handle x, py::object out) { return shortcut.multiply(x, out); });
}

}  // namespace sell
