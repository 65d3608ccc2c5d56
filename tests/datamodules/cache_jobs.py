"""Two ranks on one folder, for `test_caching.py`: python -m tests.datamodules.cache_jobs"""

import os

from torch import distributed

from tests.datamodules.jobs import launch, trainer_for
from tests.datamodules.kit import Keeper
from tests.datamodules.test_caching import module, note_decodes


def under_a_trainer(ranks):
    trainer_for(ranks, max_epochs=3).fit(Keeper(), module(val_fraction=0, num_workers=1))


def in_a_plain_loop(ranks):
    distributed.init_process_group("gloo", rank=int(os.environ["LOCAL_RANK"]), world_size=ranks)
    loader = module(val_fraction=0).loader("train")
    for _ in range(3):
        list(loader)
        distributed.barrier()


if __name__ == "__main__":
    note_decodes()
    for job in (under_a_trainer, in_a_plain_loop):
        launch(job, 2)
