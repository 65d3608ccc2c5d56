"""What `lit-aug --help` says. It imports neither torch nor Lightning, which take seconds."""

import textwrap
from pathlib import Path

SUMMARIES = {
    "fit": "Train a model, or resume a run from --ckpt_path.",
    "validate": "Score a checkpoint on the validation data.",
    "test": "Score a checkpoint on the test data.",
    "predict": "Write a classifier's predictions for files and folders as a CSV.",
    "export": "Write a classifier, with its preprocessing, as an ONNX or torch.export file.",
    "compare": "Tabulate the runs in a folder over their seeds and folds, and plot their curves.",
    "preview": "Draw samples before and after augmentation, without training.",
    "colorize": "Colour photographs at their full resolution.",
    "paint": "Colour a photograph by painting hints on it, in a browser.",
    "inspect": "Report the classes, sizes, unreadable files and duplicates of a folder or a manifest.",
    "doctor": "Check each back end that runs on this machine against the reference, and time it.",
}


def presets() -> dict[str, Path]:
    """By name. The wheel has them inside the package, and a checkout beside it."""
    package = Path(__file__).parents[1]
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def about_presets() -> str:
    return f"Presets for --config: {', '.join(presets())}."


def overview() -> str:
    paragraphs = [
        "usage: lit-aug SUBCOMMAND [options]",
        "Train with on-device augmentation.",
        "\n".join(f"  {name:10}{summary}" for name, summary in SUMMARIES.items()),
        textwrap.fill(about_presets(), 100),
        "lit-aug SUBCOMMAND --help lists its options.",
    ]
    return "\n\n".join(paragraphs)
