"""A Hydra project, whose config names every class by `_target_`."""

import hydra
import pytorch_lightning as pl
from hydra.utils import instantiate


@hydra.main(config_path=".", config_name="config", version_base=None)
def main(config):
    pl.seed_everything(0)
    model, trainer = instantiate(config.model), instantiate(config.trainer)
    data = instantiate(config.data)
    trainer.fit(model, data)
    print(f"accuracy {trainer.callback_metrics['accuracy']:.2f} after {trainer.global_step} steps")


if __name__ == "__main__":
    main()
