import pytest
import torch

from lit_aug.compat.tf32 import full_precision

backends = torch.backends
KINDS = backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn, backends.mkldnn.matmul
SETTINGS = {
    "default": lambda: None,
    "medium": lambda: torch.set_float32_matmul_precision("medium"),
    "older": lambda: setattr(backends.cuda.matmul, "allow_tf32", True),
    "newer": lambda: setattr(backends.cuda.matmul, "fp32_precision", "tf32"),
}


def older_flags():
    def read(flag):
        try:
            return flag()
        except RuntimeError:
            return "unreadable"

    flags = (lambda: backends.cuda.matmul.allow_tf32), (lambda: backends.cudnn.allow_tf32)
    return [read(flag) for flag in (*flags, torch.get_float32_matmul_precision)]


@pytest.mark.parametrize("setting", SETTINGS)
def test_every_flag_is_off_and_readable_inside_and_as_it_was_afterwards(setting):
    at_first = [kind.fp32_precision for kind in KINDS]
    try:
        SETTINGS[setting]()
        before = older_flags(), [kind.fp32_precision for kind in KINDS]
        with full_precision():
            assert older_flags() == [False, False, "highest"]
            assert {kind.fp32_precision for kind in KINDS} <= {"ieee", "none"}
        assert (older_flags(), [kind.fp32_precision for kind in KINDS]) == before
    finally:
        torch.set_float32_matmul_precision("highest")
        for kind, precision in zip(KINDS, at_first, strict=True):
            kind.fp32_precision = precision
