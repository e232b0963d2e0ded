"""Lightning training that loses no step to a preemption. It runs on CPUs if there are no GPUs.

fairgpu run -- python train.py
"""

import argparse
import hashlib
import time

import lightning
import torch
from torch import nn

from fairgpu.lightning import Preemptible


class Batches:
    """Made-up data. Lightning saves the place of a loader that has `state_dict`; any other restarts its epoch."""

    def __init__(self, trainer):
        self.trainer = trainer
        self.served = 0

    def __len__(self):
        return 50

    def __iter__(self):
        for _ in range(self.served % len(self), len(self)):
            time.sleep(0.01)  # as if it came from a disk
            number = self.served * self.trainer.world_size + self.trainer.global_rank
            self.served += 1
            inputs = torch.randn(64, 16, generator=torch.Generator().manual_seed(number))
            yield inputs, inputs.sum(1, keepdim=True).sin()

    def state_dict(self):
        return {"served": self.served}

    def load_state_dict(self, state):
        self.served = state["served"]


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(16, 64), nn.Tanh(), nn.Dropout(0.1), nn.Linear(64, 1))

    def training_step(self, batch, index):
        torch.manual_seed(self.global_step)  # Lightning does not save the state of random numbers
        loss = nn.functional.mse_loss(self.layers(batch[0]), batch[1])
        if self.global_step % 100 == 0:
            self.print(f"step {self.global_step}: loss {loss.item():.6f}")
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--devices", default="auto")
    options = parser.parse_args()

    torch.manual_seed(0)
    model = Model()
    preemptible = Preemptible()
    trainer = lightning.Trainer(
        max_steps=options.steps,
        devices=options.devices,
        callbacks=[preemptible],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    trainer.fit(model, Batches(trainer), ckpt_path=preemptible.resume_from())

    # A stopped attempt never gets here.
    weights = repr([each.tolist() for each in model.parameters()])
    trainer.print(f"finished with weights {hashlib.sha256(weights.encode()).hexdigest()[:16]}")


if __name__ == "__main__":
    main()
