"""Compares the command line, the predictor and ONNX Runtime on a folder of photographs.

lit-aug fit --config finetune --data.root DATA/flowers
python experiments/export_agreement.py lightning_logs/version_0/checkpoints/last.ckpt DATA/flowers --python OTHER/python

`--python` is an interpreter that needs only onnxruntime and Pillow.
"""

import argparse
import csv
import itertools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import lit_aug

_RUNTIME = """
import json, sys, numpy, onnxruntime
from PIL import Image, ImageOps
session = onnxruntime.InferenceSession(sys.argv[1])
for file in json.load(sys.stdin):
    image = numpy.array(ImageOps.exif_transpose(Image.open(file)).convert("RGB")).transpose(2, 0, 1)[None]
    print(*session.run(None, {"image": image})[0][0])
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkpoint")
    parser.add_argument("photos")
    parser.add_argument("--python", default=sys.executable)
    options = parser.parse_args()
    predictor = lit_aug.load(options.checkpoint)
    with tempfile.TemporaryDirectory() as folder:
        table, model = Path(folder, "predictions.csv"), predictor.export(Path(folder, "model.onnx"))
        arguments = ["--ckpt_path", options.checkpoint, options.photos, "--output", table]
        subprocess.run([sys.executable, "-m", "lit_aug", "predict", *arguments, "--top_k", "1000"], check=True)
        rows = list(csv.reader(table.read_text(encoding="utf-8").splitlines()))[1:]
        files = [row[0] for row in rows]
        lines = subprocess.check_output([options.python, "-c", _RUNTIME, model], input=json.dumps(files), text=True)
    named = (dict(zip(row[1::2], map(float, row[2::2]), strict=True)) for row in rows)
    results = {
        "command line": np.array([[each[name] for name in predictor.classes] for each in named]),
        "predictor": predictor.probabilities(files).numpy(),
        "ONNX Runtime": np.loadtxt(lines.splitlines()),
    }
    for (first, one), (second, other) in itertools.combinations(results.items(), 2):
        same = (one.argmax(1) == other.argmax(1)).sum()
        print(
            f"{first}, {second}: {same} of {len(one)} classes agree; probabilities within {abs(one - other).max():.4f}"
        )


if __name__ == "__main__":
    main()
