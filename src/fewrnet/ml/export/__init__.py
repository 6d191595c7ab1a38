"""Conversion of a network to the ONNX model that fewrnet runs, and back."""
