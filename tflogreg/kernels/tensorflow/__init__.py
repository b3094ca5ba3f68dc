"""What only TensorFlow needs: when to compile, unknown shapes, and exportable graphs."""
