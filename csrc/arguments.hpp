// Converts a kernel's arguments from Python, and checks them against its signature. Every back end
// launches through this.
#pragma once

#include <pybind11/numpy.h>

#include <cstring>
#include <string>

#include "kernel.hpp"

namespace sell {

namespace py = pybind11;

enum class Memory { kHost, kDevice };  // NumPy's arrays, or CuPy's

struct Signature {
  std::string kernel;   // its name, for errors
  std::string letters;  // see signature.hpp
  Memory memory;

  std::size_t count() const { return letters.size() / 2; }
};

// The first arguments of a launch, or all of them.
class Arguments {
 public:
  void append(const Signature& signature, const py::args& given) {
    if (signature.count() > kMostParameters) throw py::type_error("too many parameters");
    if (count_ + given.size() > signature.count()) refuse_count(signature, count_ + given.size());
    for (const py::handle argument : given) {
      offsets_[count_] = size_;
      convert(signature, argument);
      size_ = (size_ + 15) & ~15;  // as a complex128 must be aligned
      ++count_;
    }
  }

  // What a launch takes.
  void** pointers(const Signature& signature) {
    if (count_ != signature.count()) refuse_count(signature, count_);
    for (std::size_t i = 0; i < count_; ++i) pointers_[i] = bytes_ + offsets_[i];
    return pointers_;
  }

 private:
  void convert(const Signature& signature, py::handle given) {
    PyObject* const object = given.ptr();
    const char kind = signature.letters[2 * count_], element = signature.letters[2 * count_ + 1];
    switch (kind) {
      case kInteger:
        if (!is_integer(given)) refuse(signature, "an integer", given);
        return store(given.cast<long long>());
      case kReal:
        if (!PyFloat_Check(object)) refuse(signature, "a float", given);
        return store(PyFloat_AS_DOUBLE(object));
      case kComplex:
        if (!PyComplex_Check(object) && !PyFloat_Check(object)) {
          refuse(signature, "a complex or a float", given);
        }
        return store(PyComplex_AsCComplex(object));
      case kArray: return store(address(signature, given, element));
      case kUnsorted:
        store_member(signature, given, "begins", '8');
        store_member(signature, given, "ends", '8');
        break;
      default: store_member(signature, given, "indptr", '8');
    }
    store_member(signature, given, "indices", '4');
    if (kind != kPattern) store_member(signature, given, "data", element);
  }

  void store_member(const Signature& signature, py::handle matrix, const char* name, char element) {
    const py::object member = py::getattr(matrix, name, py::handle());
    if (!member) refuse(signature, std::string("a matrix with ") + name, matrix);
    store(address(signature, member, element));
  }

  // An integer is an address, and so has no type to check. That of an empty CuPy array is 0.
  long long address(const Signature& signature, py::handle given, char element) const {
    if (given.is_none()) return 0;
    if (PyLong_CheckExact(given.ptr())) return given.cast<long long>();
    if (signature.memory == Memory::kHost && py::isinstance<py::array>(given)) {
      const auto array = py::reinterpret_borrow<py::array>(given);
      if (element != kAnyElement) check_element(signature, array.dtype(), element);
      return reinterpret_cast<long long>(array.data());
    }
    if (signature.memory == Memory::kDevice) {
      const py::object pointer =
          py::getattr(py::getattr(given, "data", py::none()), "ptr", py::handle());
      if (pointer) {
        if (element != kAnyElement) check_element(signature, given.attr("dtype"), element);
        return pointer.cast<long long>();
      }
    }
    if (!is_integer(given))
      refuse(signature, "an array of its back end, an address or None", given);
    return given.cast<long long>();
  }

  void check_element(const Signature& signature, const py::dtype& dtype, char wanted) const {
    const bool is_integral = std::strchr("biu", dtype.kind());
    if ((is_integral ? '0' + dtype.itemsize() : dtype.char_()) == wanted) return;
    const std::string name = wanted <= '9' ? std::to_string(8 * (wanted - '0')) + "-bit integers"
                                           : std::string(py::str(py::dtype(std::string{wanted})));
    fail(signature, "must hold " + name + ", not " + std::string(py::str(dtype)));
  }

  static bool is_integer(py::handle given) {
    return PyLong_Check(given.ptr()) ||
           (PyIndex_Check(given.ptr()) && !PySequence_Check(given.ptr()));
  }

  template <class T>
  void store(const T& value) {
    if (size_ + sizeof(T) > sizeof(bytes_)) throw py::type_error("the arguments are too large");
    std::memcpy(bytes_ + size_, &value, sizeof(T));
    size_ += sizeof(T);
  }

  [[noreturn]] void refuse(const Signature& signature, const std::string& wanted,
                           py::handle given) const {
    fail(signature, "must be " + wanted + ", not " + Py_TYPE(given.ptr())->tp_name);
  }

  [[noreturn]] void fail(const Signature& signature, const std::string& fault) const {
    throw py::type_error("argument " + std::to_string(count_ + 1) + " of " + signature.kernel +
                         " " + fault);
  }

  [[noreturn]] static void refuse_count(const Signature& signature, std::size_t given) {
    throw py::type_error(signature.kernel + " takes " + std::to_string(signature.count()) +
                         " arguments, not " + std::to_string(given));
  }

  std::size_t count_ = 0;
  unsigned short size_ = 0, offsets_[kMostParameters] = {};
  alignas(16) unsigned char bytes_[kMostParameters * 16] = {};
  void* pointers_[kMostParameters] = {};
};

// Checks all the arguments of one launch, and passes them to `launch`.
template <class Launch>
void launch_with(const Signature& signature, Arguments arguments, const py::args& rest,
                 const Launch& launch) {
  arguments.append(signature, rest);
  launch(arguments.pointers(signature));
}

// A Python function that adds its arguments to the `first` ones, and passes all to `launch`.
template <class Launch>
py::cpp_function with_first_arguments(Signature signature, const py::args& first, Launch launch) {
  Arguments bound;
  bound.append(signature, first);
  return py::cpp_function([signature = std::move(signature), bound, launch](const py::args& rest) {
    launch_with(signature, bound, rest, launch);
  });
}

}  // namespace sell
