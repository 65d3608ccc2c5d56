"""The two medical experiments, briefly, on made-up scans."""

import numpy as np
import pytest
import torch
from PIL import Image

from experiments import ct_segmentation, mri_denoising

nibabel = pytest.importorskip("nibabel")


def printed_by(experiment, monkeypatch, capsys, *arguments):
    monkeypatch.setattr("sys.argv", ["experiment", *map(str, arguments), "--output", "."])
    experiment.main()
    return capsys.readouterr().out


def test_the_ct_keeps_its_labels_and_spacing(monkeypatch, capsys, tmp_path):
    labels = np.zeros((122, 101, 16), np.uint8)
    labels[30:80, 20:60], labels[85:100, 40:70] = 5, 3
    for name, voxels in {"ct_sm": (labels.astype(np.int16) * 50), "seg": labels}.items():
        nibabel.save(nibabel.Nifti1Image(voxels, np.diag([2, 2, 5, 1])), f"example_{name}.nii.gz")
    data = ct_segmentation.datamodule(tmp_path, 1)
    assert ct_segmentation.scan(tmp_path)[1] == [5, 2, 2]
    batch = next(data.batches("train"))
    assert batch["mask"].unique().tolist() == [0, 1, 3]
    assert ct_segmentation.dice(batch["image"] > 0.72, batch["mask"] == 1) > 0.9
    assert "kidneys" in printed_by(ct_segmentation, monkeypatch, capsys, tmp_path, "--steps", 2)
    assert Image.open("ct-segmentation.png").size == (800, 510)


def test_the_denoiser_improves_a_slice_that_it_never_saw(monkeypatch, capsys, tmp_path):
    ramp = torch.linspace(-1, 1, 64)
    for name, magnitude in {"head": 1 - ramp.square(), "knee": ramp.abs()}.items():
        image = torch.polar(magnitude[:, None].expand(64, 64), ramp.expand(64, 64))
        np.save(f"{name}_kspace.npy", np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(image))).astype(np.complex64))
    lines = printed_by(mri_denoising, monkeypatch, capsys, tmp_path, "--steps", 30).splitlines()
    noisy, _, denoised = (float(line.split()[-1]) for line in lines[-4:-1])
    assert noisy == pytest.approx(20, abs=0.3)
    assert denoised > noisy + 1
    assert Image.open("mri-denoising.png").size == (720, 500)
