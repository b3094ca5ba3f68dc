"""The devices and workers that `solve` uses under Keras's TensorFlow backend."""
