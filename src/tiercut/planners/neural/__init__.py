"""The neural planner: what it sees, the process that it decides in, and its ONNX file."""
