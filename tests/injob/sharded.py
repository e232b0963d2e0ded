"""`torchrun sharded.py LIBRARY STRATEGY STEP...` trains a model that is split among its ranks, on CPUs.

Attempt N waits within the Nth STEP for its notice. Both libraries keep FSDP and DeepSpeed for GPUs, so this gets past
those checks. The sharding, saving and loading are their own.
"""

import hashlib
import os
import sys
import time

import torch
from torch import distributed, nn
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.tensor import DTensor

from fairgpu import job

LIBRARY, STRATEGY, *PAUSES = sys.argv[1:]
STEPS, BATCHES = 10, 4
RANK = int(os.environ["RANK"])
INPUTS = torch.randn(2, BATCHES, 4, 4, generator=torch.Generator().manual_seed(0))


def say(line):
    print(f"rank {RANK} {line}\n", end="")


def layers():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2))


def begin(step):
    say(f"takes step {step}")
    if PAUSES[job.attempt() - 1 : job.attempt()] == [str(step)]:
        say("waits")
        while not job._noticed():
            time.sleep(0.05)
        time.sleep(0.5)  # The signal comes in the middle of this step.


def shards(model):
    """This rank's part of the weights."""
    held = [getattr(each, "ds_tensor", each) for each in model.parameters()]  # DeepSpeed keeps its parts there.
    return [each.to_local() if isinstance(each, DTensor) else each for each in held]


def train_lightning():
    import lightning
    from lightning.pytorch import strategies

    from fairgpu.lightning import Preemptible

    class Batches:
        served = 0

        def __len__(self):
            return BATCHES

        def __iter__(self):
            for index in range(self.served % BATCHES, BATCHES):
                self.served += 1
                yield INPUTS[RANK, index]

        def state_dict(self):
            return {"served": self.served}

        def load_state_dict(self, state):
            self.served = state["served"]

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layers = layers()

        def configure_model(self):
            if STRATEGY == "model-parallel":
                fully_shard(self.layers, mesh=self.device_mesh["data_parallel"])

        def training_step(self, batch):
            begin(self.global_step + 1)
            return self.layers(batch).square().mean()

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    class FSDP(strategies.FSDPStrategy):
        def _setup_model(self, model):
            return FullyShardedDataParallel(model, device_id=self.root_device, use_orig_params=True)

    class DeepSpeed(strategies.DeepSpeedStrategy):
        setup_environment = strategies.DDPStrategy.setup_environment
        root_device = torch.device("cpu", 0)

        def setup_distributed(self):
            self.set_world_ranks()
            self._init_deepspeed_distributed()

    strategy = {
        "model-parallel": lambda: strategies.ModelParallelStrategy(data_parallel_size=2, tensor_parallel_size=1),
        "fsdp": lambda: FSDP(state_dict_type="sharded"),
        "deepspeed": lambda: DeepSpeed(stage=3),
    }[STRATEGY]()
    model, preemptible = Model(), Preemptible()
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(
        accelerator="cpu", devices=2, strategy=strategy, max_steps=STEPS, callbacks=[preemptible], **quiet
    )
    trainer.fit(model, Batches(), ckpt_path=preemptible.resume_from())
    return model


def train_transformers():
    import transformers
    from accelerate.state import AcceleratorState, DistributedType, PartialState

    from fairgpu.huggingface import Preemptible

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = layers()

        def forward(self, inputs):
            begin(trainer.state.global_step + 1)
            return {"loss": self.layers(inputs).square().mean()}

    def start_with_fsdp(state, *given, start=AcceleratorState.__init__, **named):
        start(state, *given, **named)
        if named.get("fsdp_plugin"):
            state.fsdp_plugin = named["fsdp_plugin"]
            state.distributed_type = PartialState().distributed_type = DistributedType.FSDP

    AcceleratorState.__init__ = start_with_fsdp
    arguments = transformers.TrainingArguments(
        output_dir=str(job.checkpoint_dir()),
        max_steps=STEPS,
        per_device_train_batch_size=4,
        learning_rate=1e-3,
        save_strategy="no",
        disable_tqdm=True,
        report_to="none",
        use_cpu=True,
        fsdp=True,
        fsdp_config={"version": 2, "state_dict_type": "SHARDED_STATE_DICT", "auto_wrap_policy": "NO_WRAP"},
    )
    preemptible = Preemptible()
    data = [{"inputs": row} for row in INPUTS.flatten(0, 2)]
    trainer = transformers.Trainer(Model(), arguments, train_dataset=data, callbacks=[preemptible])
    trainer.train(resume_from_checkpoint=preemptible.resume_from())
    return trainer.model


def main():
    held = shards(train_lightning() if LIBRARY == "lightning" else train_transformers())
    assert 0 < sum(each.numel() for each in held) < sum(each.numel() for each in layers().parameters())
    say(f"finished with weights {hashlib.sha256(repr([each.tolist() for each in held]).encode()).hexdigest()}")
    distributed.barrier()
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
