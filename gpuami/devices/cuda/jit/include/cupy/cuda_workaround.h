// Takes the place of CuPy's header of this name, for our kernels only.
//
// CuPy's includes much of libcu++, which takes NVRTC over a second for each kernel, and 250 MB as a
// precompiled header. The code that `cupyx.jit` writes needs only these five names from it.
#pragma once

namespace std {

template <class... Types>
struct tuple {};

template <class Head, class... Tail>
struct tuple<Head, Tail...> {
  Head head;
  tuple<Tail...> tail;

  tuple() : head(), tail() {}
  tuple(const Head& head, const Tail&... tail) : head(head), tail(tail...) {}
  template <class... Others>
  tuple(const tuple<Others...>& other) : head(other.head), tail(other.tail) {}
};

template <class First, class Second>
using pair = tuple<First, Second>;

template <int index, class Tuple>
auto& get(Tuple&& items) {
  if constexpr (index == 0) return items.head;
  else return get<index - 1>(items.tail);
}

template <class... Types>
tuple<Types...> make_tuple(Types... items) { return {items...}; }

template <class First, class Second>
pair<First, Second> make_pair(First first, Second second) { return {first, second}; }

}  // namespace std
