template <bool FAST>
inline float gelu(float z) {
  // tanh is 1 in float32 well before 10, and the fast one overflows to NaN further out.
  const float inner = metal::clamp(0.7978845608f * (z + 0.044715f * z * z * z), -10.0f, 10.0f);
  return 0.5f * z * (1.0f + (FAST ? metal::fast::tanh(inner) : metal::precise::tanh(inner)));
}
