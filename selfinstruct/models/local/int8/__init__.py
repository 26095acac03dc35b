"""`quantization: int8`: 8-bit weights and activations on a CPU, with responses that do not depend on the batch."""
