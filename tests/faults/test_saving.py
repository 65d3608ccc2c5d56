import errno
import os
import stat
import tempfile
import time
from pathlib import Path

import fsspec
import lightning.pytorch
import pytest
import pytorch_lightning
import torch

from lit_aug import AtomicCheckpointIO, AugmentedDataModule, Classifier, DataError
from lit_aug.checkpoint.saving import protect_checkpoints
from lit_aug.core.files import remove_abandoned_drafts, replacing
from tests.cli.runs import TINY, lit_aug, refusal
from tests.faults.limits import disk_full_after, killed_after

pytestmark = pytest.mark.slow

each_package = pytest.mark.parametrize(
    "package", [lightning.pytorch, pytorch_lightning], ids=lambda each: each.__name__
)
SILENT = {"accelerator": "cpu", "logger": False, "enable_progress_bar": False, "enable_model_summary": False}
ONE_STEP = "--trainer.limit_train_batches=1", "--trainer.limit_val_batches=1", "--data.backend=torch"
FIT = "fit", "--config", "classification", *TINY, *ONE_STEP


@pytest.fixture
def other_disk():
    """A folder on another file system than TMPDIR."""
    if (
        not os.access("/dev/shm", os.W_OK)
        or Path("/dev/shm").stat().st_dev == Path(tempfile.gettempdir()).stat().st_dev
    ):
        pytest.skip("needs a second file system")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Path(folder)


def save(path, number):
    AtomicCheckpointIO().save_checkpoint({"weights": torch.full((50_000,), number)}, path)


def saved(path):
    return torch.load(path)["weights"].unique().item()


def names(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def test_kills_cost_nothing_and_their_drafts_do_not_pile_up(other_disk):
    save(last := other_disk / "last.ckpt", 1)
    for size, name in [(0, "last.ckpt"), (1000, "epoch=2.ckpt"), (300_000, "last.ckpt")]:
        killed_after(size, lambda name=name: save(other_disk / name, 2))
        assert saved(last) == 1
        assert len(names(other_disk)) == 2
        assert list(other_disk.glob("*.ckpt")) == [last]
    save(last, 3)
    assert (saved(last), names(other_disk)) == (3, ["last.ckpt"])


def test_the_next_run_removes_the_draft_of_a_killed_one():
    killed_after(1000, lambda: save("logs/version_0/checkpoints/last.ckpt", 1))
    assert len(names("logs/version_0/checkpoints")) == 1
    save("logs/version_1/checkpoints/last.ckpt", 2)
    assert names("logs/version_0/checkpoints") == []


def test_drafts_that_may_be_in_use_are_spared_until_they_are_old(monkeypatch):
    Path(".lit_aug-notes").touch()
    (of_another_machine := Path(".lit_aug-00000000-999999999-0123456789ab.part")).touch()
    with replacing(Path("file.txt")) as draft:
        draft.write_text("whole")
        remove_abandoned_drafts(Path())
    assert of_another_machine.exists()
    later = time.time() + 7200
    monkeypatch.setattr(time, "time", lambda: later)
    remove_abandoned_drafts(Path())
    assert names(".") == [".lit_aug-notes", "file.txt"]


def test_a_full_disk_is_named_and_leaves_the_old_checkpoint(other_disk):
    save(last := other_disk / "last.ckpt", 1)
    with (
        pytest.raises(DataError, match=r"last\.ckpt cannot be written: File too large") as caught,
        disk_full_after(999),
    ):
        save(last, 2)
    assert isinstance(caught.value, OSError)
    assert caught.value.errno == errno.EFBIG
    assert (saved(last), names(other_disk)) == (1, ["last.ckpt"])


@pytest.mark.parametrize("umask", [0o022, 0o002, 0o077])
def test_permissions_follow_the_umask(umask):
    usual = os.umask(umask)
    try:
        save("last.ckpt", 1)
    finally:
        os.umask(usual)
    assert stat.S_IMODE(Path("last.ckpt").stat().st_mode) == 0o666 & ~umask


def test_urls_and_the_home_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for number, path in enumerate(["memory://saving/a.ckpt", f"file://{tmp_path}/b.ckpt", "~/c.ckpt"]):
        save(path, number)
        assert AtomicCheckpointIO().load_checkpoint(path)["weights"][0] == number
    assert names(".") == ["b.ckpt", "home"]
    fsspec.filesystem("memory").rm("saving", recursive=True)


@each_package
@pytest.mark.parametrize("save_last", [True, "link"])
def test_a_trainer_keeps_its_top_k_and_last_through_a_full_disk(package, save_last, other_disk):
    def fit(epochs, **resuming):
        keeper = package.callbacks.ModelCheckpoint(
            other_disk, "{epoch}", "step", save_last=save_last, save_top_k=2, mode="max"
        )
        trainer = package.Trainer(max_epochs=epochs, callbacks=[keeper], plugins=[AtomicCheckpointIO()], **SILENT)
        samples = [(torch.rand(3, 8, 8), 0), (torch.rand(3, 8, 8), 1)]
        network = {"class_path": "lit_aug.nn.SmallResNet", "init_args": {"num_classes": 2, "widths": [8, 8]}}
        trainer.fit(Classifier(num_classes=2, network=network), torch.utils.data.DataLoader(samples, 2), **resuming)

    fit(3)
    before = {path.name: path.read_bytes() for path in other_disk.iterdir()}
    assert sorted(before) == ["epoch=1.ckpt", "epoch=2.ckpt", "last.ckpt"]
    with pytest.raises(OSError, match="cannot be written"), disk_full_after(len(before["last.ckpt"]) // 2):
        fit(4, ckpt_path=other_disk / "last.ckpt")
    assert {path.name: path.read_bytes() for path in other_disk.iterdir()} == before


@each_package
def test_only_lightnings_default_is_replaced(package):
    def io_of(**options):
        protect_checkpoints(trainer := package.Trainer(**SILENT, **options))
        return trainer.strategy.checkpoint_io

    assert isinstance(io_of(), AtomicCheckpointIO)
    assert isinstance(io_of(strategy="ddp_spawn", devices=2), AtomicCheckpointIO)
    for own in (package.plugins.TorchCheckpointIO(), package.plugins.AsyncCheckpointIO()):
        assert io_of(plugins=[own]) is own
        assert io_of(strategy=package.strategies.SingleDeviceStrategy(checkpoint_io=own)) is own

    class Sharded(package.strategies.SingleDeviceStrategy):
        checkpoint_io = type("OwnIO", (package.plugins.TorchCheckpointIO,), {})()

    assert io_of(strategy=Sharded()) is Sharded.checkpoint_io


@each_package
def test_the_command_line_protects_a_users_own_callback(capsys, package, other_disk):
    own = f"--trainer.callbacks={package.__name__}.callbacks.ModelCheckpoint", "--trainer.callbacks.save_last=true"
    own += f"--trainer.callbacks.dirpath={other_disk}", "--trainer.logger=false"
    lit_aug(*FIT, *own, "--trainer.max_epochs=1")
    before = {path.name: path.read_bytes() for path in other_disk.iterdir()}
    config = Path("resolved_config.yaml").read_bytes()
    for size, named in [(len(before["last.ckpt"]) // 2, ".ckpt"), (len(config) // 2, "resolved_config.yaml")]:
        with disk_full_after(size):
            message = refusal(capsys, "fit", "--ckpt_path", other_disk / "last.ckpt", "--trainer.max_epochs=2")
        assert f"{named} cannot be written" in message
        assert {path.name: path.read_bytes() for path in other_disk.iterdir()} == before
        assert len(Path("resolved_config.yaml").read_bytes()) >= len(config)


def test_last_still_resumes_after_a_resumed_run_has_failed_to_save(capsys):
    lit_aug(*FIT, "--trainer.max_epochs=1")
    # There is room for the copy of best.ckpt, and then none for the run's own, which has a longer config.
    with disk_full_after(Path("lightning_logs/version_0/checkpoints/best.ckpt").stat().st_size):
        longer = "--trainer.max_epochs=2", f"--data.cache={'./' * 1000}cache"
        assert "cannot be written" in refusal(capsys, "fit", "--ckpt_path=last", *longer)
    assert names("lightning_logs/version_1/checkpoints") == ["best.ckpt"]
    Path("lightning_logs/version_1/checkpoints/dangling.ckpt").symlink_to("gone.ckpt")
    with pytest.warns(UserWarning, match="last is still lightning_logs/version_0/checkpoints/last.ckpt"):
        lit_aug("fit", "--ckpt_path=last", "--trainer.max_epochs=2")


def test_a_run_with_remote_logs_keeps_everything_there():
    lit_aug(*FIT, "--trainer.max_epochs=1", "--trainer.logger=false", "--trainer.default_root_dir=memory://remote")
    remote = fsspec.filesystem("memory")
    kept = [Path(path).name for path in remote.find("remote")]
    remote.rm("remote", recursive=True)
    assert (kept, names(".")) == (["best.ckpt", "last.ckpt", "resolved_config.yaml", "val_confusion.png"], [])


@each_package
@pytest.mark.parametrize("ours", ["data", "task"])
def test_a_python_trainer_is_protected_by_our_data_module_or_task(package, ours):
    class Own(package.LightningModule):
        def predict_step(self, batch):
            return None

    samples, trainer = [(torch.zeros(3, 8, 8), 0)], package.Trainer(**SILENT)
    data = AugmentedDataModule(predict=samples) if ours == "data" else torch.utils.data.DataLoader(samples)
    trainer.predict(Own() if ours == "data" else Classifier(num_classes=2), data)
    assert isinstance(trainer.strategy.checkpoint_io, AtomicCheckpointIO)
