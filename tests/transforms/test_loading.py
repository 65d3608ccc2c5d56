from pathlib import Path

import pytest

import lit_aug.transforms as T
from lit_aug import DataError

TEXT = """# café
class_path: lit_aug.transforms.WeightedPolicy
init_args:
  ops: [Rotate, =Solarize, -Color]
  probabilities: [1e-3, 2, 0.5]
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_a_policy_reads_the_same_from_any_editor(encoding):
    Path("policy.yaml").write_bytes(TEXT.replace("  ", "\xa0 ").replace("\n", "\t\r\n").encode(encoding))
    policy = T.load_transform("policy.yaml")
    assert (policy.ops, policy.probabilities) == (("Rotate", "=Solarize", "-Color"), (0.001, 2, 0.5))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT + "  ops: [Color, Color, Color]", "line 6: the key 'ops' appears twice"),
        (TEXT.replace("  ", "\t"), "spaces, not tabs"),
        (TEXT.replace("Rotate", "Rotat"), "did you mean 'Rotate'"),
        (TEXT.replace("0.5", "0,5"), "must be 3 weights"),
        (TEXT.replace("probabilities", "chances"), "chances"),
        ("class_path: 3", "one transform's class_path"),
        ("", "such as class_path: and init_args:"),
    ],
)
def test_a_faulty_file_is_named_with_its_fault(text, message):
    Path("policy.yaml").write_text(text, encoding="utf-8")
    with pytest.raises(DataError, match=message) as caught:
        T.load_transform("policy.yaml")
    assert "policy.yaml" in str(caught.value)
