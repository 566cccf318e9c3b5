"""A trained policy outside training: behind dicts, in a bundle, or as an ONNX graph."""
