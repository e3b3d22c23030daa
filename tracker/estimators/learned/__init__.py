"""Inputs that a trained model works out from features of the readings: our trees, or a user's ONNX."""
