"""`export`: a saved model as an ONNX file, a TFLite file or a SavedModel."""
