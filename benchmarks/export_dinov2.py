"""Runs in an environment with transformers: writes facebook/dinov2-small as ONNX to the path on its input."""

import json
import sys

import torch
from transformers import AutoModel

if __name__ == "__main__":
    path = json.load(sys.stdin)
    model = AutoModel.from_pretrained("facebook/dinov2-small", attn_implementation="eager")
    torch.onnx.export(model.eval(), (torch.zeros(1, 3, 224, 224),), path, input_names=["image"], dynamo=False)
    print("null")
