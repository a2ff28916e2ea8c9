// The containers that cupyx.jit's output uses, with every index checked.
#include <tuple>

namespace STD {
using std::get, std::make_tuple, std::tuple;
template <class A, class B> using pair = tuple<A, B>;
template <class A, class B> pair<A, B> make_pair(A a, B b) { return {a, b}; }
}  // namespace STD

// Out of line, because g++ does not fuse a multiply with an add on the far side of a branch.
[[gnu::noinline]] static ptrdiff_t checked(ptrdiff_t i, ptrdiff_t n) {
  if (size_t(i) >= size_t(n)) fault("index %lld is out of bounds for length %lld", i, n);
  return i;
}

template <int> struct Dim {};

// kernels.py packs these fields, in this order.
template <class T, int N, bool contiguous, bool narrow> struct CArray {
  char* data = nullptr;
  ptrdiff_t shape_[N] = {}, strides_[N] = {};

  ptrdiff_t size() const { ptrdiff_t n = 1; for (int d = 0; d < N; d++) n *= shape_[d]; return n; }
  const ptrdiff_t* shape() const { return shape_; }
  auto get_shape() const { return as_tuple(shape_, std::make_index_sequence<N>()); }
  auto get_strides() const { return as_tuple(strides_, std::make_index_sequence<N>()); }

  T& operator[](ptrdiff_t i) const { return *(T*)(N ? data + offset(0, i) : data); }
  template <class Index> T& _indexing(const Index& index) const { return *(T*)address(index); }
  auto _slicing(ptrdiff_t i) const { return _slicing(std::make_tuple(i), Dim<1>()); }
  template <class Index, int K> auto _slicing(const Index& index, Dim<K>) const {
    CArray<T, N - K, contiguous, narrow> part{address(index)};
    for (int d = K; d < N; d++) part.shape_[d - K] = shape_[d], part.strides_[d - K] = strides_[d];
    return part;
  }

  ptrdiff_t offset(int d, ptrdiff_t i) const { return checked(i, shape_[d]) * strides_[d]; }
  template <class Index, int D = 0> char* address(const Index& index) const {
    if constexpr (D == std::tuple_size_v<Index>) return data;
    else return address<Index, D + 1>(index) + offset(D, std::get<D>(index));
  }
  template <size_t... D> static auto as_tuple(const ptrdiff_t* values, std::index_sequence<D...>) {
    return std::make_tuple(values[D]...);
  }
};

// A pointer into one shared array.
template <class T> struct Shared {
  T* data = nullptr;
  ptrdiff_t length = 0, at = 0;

  Shared() = default;
  Shared(int start, int bytes) : data((T*)(shared + start)), length(bytes / sizeof(T)) {}
  T& operator[](ptrdiff_t i) const { return data[checked(at + i, length)]; }
  friend Shared operator+(Shared p, ptrdiff_t i) { p.at += i; return p; }
  friend Shared operator+(ptrdiff_t i, Shared p) { return p + i; }
  friend Shared operator-(Shared p, ptrdiff_t i) { return p + -i; }
};
