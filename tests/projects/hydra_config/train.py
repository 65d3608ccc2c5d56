"""A Hydra project, whose config names every class by `_target_`."""

import hydra
import pytorch_lightning as pl


@hydra.main(config_path=".", config_name="config", version_base=None)
def main(config):
    pl.seed_everything(0)
    model, data, trainer = (hydra.utils.instantiate(config[part]) for part in ("model", "data", "trainer"))
    trainer.fit(model, data)
    print(f"accuracy {trainer.callback_metrics['accuracy']:.2f} after {trainer.global_step} steps")


if __name__ == "__main__":
    main()
