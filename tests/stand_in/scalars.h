// CUDA's arithmetic, as CuPy compiles it. Built-ins stand for <cmath>, which is slow to parse.

// The CPU's own flush-to-zero mode would flush doubles too. Copies keep their bits, as on a GPU.
struct Float32 {
  float bits;
  static float flush(float x) { return __builtin_fabsf(x) < __FLT_MIN__ ? __builtin_copysignf(0, x) : x; }
  Float32() = default;
  template <class T, class = decltype(+T())> Float32(T x) : bits(flush(x)) {}
  float get() const { return flush(bits); }
  template <class T, class = decltype(+T())> explicit operator T() const { return T(get()); }
  explicit operator bool() const { return get(); }
};

// Flushing hides multiply-adds from the compiler, so a product remembers its factors.
struct Product : Float32 { float a, b; };
inline Product operator*(Float32 a, Float32 b) { return {a.get() * b.get(), a.get(), b.get()}; }
inline Float32 operator+(Product p, Float32 c) { return __builtin_fmaf(p.a, p.b, c.get()); }
inline Float32 operator-(Product p, Float32 c) { return __builtin_fmaf(p.a, p.b, -c.get()); }
inline Float32 operator+(Float32 c, Product p) { return p + c; }
inline Float32 operator-(Float32 c, Product p) { return __builtin_fmaf(-p.a, p.b, c.get()); }
inline Float32 operator+(Product p, Product q) { return p + static_cast<Float32&>(q); }
inline Float32 operator-(Product p, Product q) { return p - static_cast<Float32&>(q); }
inline Float32 operator-(Float32 a) { return -a.get(); }

#define OPERATOR(Result, op) inline Result operator op(Float32 a, Float32 b) { return a.get() op b.get(); }
OPERATOR(Float32, +) OPERATOR(Float32, -) OPERATOR(Float32, /)
OPERATOR(bool, <) OPERATOR(bool, <=) OPERATOR(bool, >) OPERATOR(bool, >=) OPERATOR(bool, ==) OPERATOR(bool, !=)

#define UNARY(name)                                            \
  static double name(double x) { return __builtin_##name(x); } \
  static Float32 name(Float32 x) { return __builtin_##name##f(x.get()); }
#define BINARY(name)                                                        \
  static double name(double x, double y) { return __builtin_##name(x, y); } \
  static Float32 name(Float32 x, Float32 y) { return __builtin_##name##f(x.get(), y.get()); }
#define PREDICATE(name)                                      \
  static bool name(double x) { return __builtin_##name(x); } \
  static bool name(Float32 x) { return __builtin_##name(x.bits); }

// The kernel is put in this namespace too, which keeps both clear of the C library's names.
namespace device {
UNARY(sqrt) UNARY(floor) UNARY(ceil) UNARY(rint) UNARY(trunc) UNARY(fabs) UNARY(lgamma)
UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p) UNARY(exp) UNARY(exp2) UNARY(expm1)
BINARY(fmin) BINARY(fmax) BINARY(fmod) BINARY(pow) BINARY(copysign) BINARY(nextafter)
PREDICATE(isnan) PREDICATE(isinf) PREDICATE(isfinite) PREDICATE(signbit)

static Float32 fabsf(Float32 x) { return fabs(x); }
static Float32 powf(Float32 x, Float32 y) { return pow(x, y); }
static double nan(const char*) { return __builtin_nan(""); }
static Float32 nanf(const char*) { return __builtin_nanf(""); }
#define NAN __builtin_nanf("")
#define CUDART_INF __builtin_inf()
#define CUDART_INF_F Float32(__builtin_inff())

template <class A, class B> auto min(A a, B b) { return b < a ? b : a; }
template <class A, class B> auto max(A a, B b) { return b > a ? b : a; }

template <class A, class B, class T = decltype(A() % B())> T _floor_divide(A a, B b) {
  T x = a, y = b;
  if (y == 0) return 0;
  if (y < 0 && y == T(-1)) return -x;  // x86 traps on the smallest integer over -1
  return x / y - (x % y != 0 && (x < 0) != (y < 0));
}
static double _floor_divide(double x, double y) { return floor(x / y); }
static Float32 _floor_divide(Float32 x, Float32 y) { return floor(x / y); }

#define ATOMIC(name, updated) \
  template <class T, class U> T atomic##name(T* p, U given) { T old = *p, x = given; *p = updated; return old; }
ATOMIC(Add, old + x) ATOMIC(Sub, old - x) ATOMIC(Min, min(old, x)) ATOMIC(Max, max(old, x)) ATOMIC(Exch, x)
ATOMIC(And, old & x) ATOMIC(Or, old | x) ATOMIC(Xor, old ^ x)
template <class T, class U, class V> T atomicCAS(T* p, U expected, V x) {
  return atomicExch(p, *p == T(expected) ? T(x) : *p);
}

template <class T> T garbage() { T x; memset(&x, GARBAGE, sizeof x); return x; }
template <> bool garbage() { return true; }
}  // namespace device
