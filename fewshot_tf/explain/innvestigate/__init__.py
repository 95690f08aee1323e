"""iNNvestigate as an engine. It needs TensorFlow 2.14, so it runs in a process of its own."""
