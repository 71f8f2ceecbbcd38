// As in backends::Activation.
const uint SILU = 1;
const uint GELU_TANH = 2;

// Both are x times a sigmoid. Vulkan promises nothing of a divisor over 2^126.
float activate(uint activation, float x) {
  if (activation != SILU && activation != GELU_TANH) return x;
  const float argument = activation == SILU ? x : 1.5957691216 * (x + 0.044715 * x * x * x);
  return x / (1 + exp(min(-argument, 80)));
}
