"""A callback against its real library, stopped at chosen steps. check_training.py runs this in PyTorch's environment.

Each attempt is a fork, so that the library is imported once.
"""

import itertools
import os
import re
import signal
import sys
import tempfile
import traceback
from importlib import import_module
from pathlib import Path

import torch
from torch import nn

from fairgpu import BadInput, job

LIBRARY = import_module(sys.argv[1])
IS_HF = sys.argv[1] == "transformers"
Preemptible = import_module("fairgpu.huggingface" if IS_HF else "fairgpu.lightning").Preemptible
BATCHES, ACCUMULATE, STEPS = 8, 2, 10  # four steps an epoch, and the last epoch is cut short
STOPPED, KILLED, REFUSED = 143, -9, 2
INPUTS = torch.randn(BATCHES, 4, 3, generator=torch.Generator().manual_seed(0))


def train_lightning(preemptible, before_batch, resume=True, early=None, plugins=None):
    class Batches:
        served = 0

        def __len__(self):
            return BATCHES

        def __iter__(self):
            for index in range(self.served % BATCHES, BATCHES):
                self.served += 1
                yield INPUTS[index]

        def state_dict(self):
            return {"served": self.served}

        def load_state_dict(self, state):
            self.served = state["served"]

    class Model(LIBRARY.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(3, 1)

        def training_step(self, batch, index):
            before_batch(self.global_step + 1)
            self.trainer.should_stop = self.global_step + 1 == early and index % ACCUMULATE == ACCUMULATE - 1
            return self.layer(batch).square().mean()

        def validation_step(self, batch):
            pass

        def configure_optimizers(self):
            optimizer = torch.optim.Adam(self.parameters())
            return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]

    model = Model()
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = LIBRARY.Trainer(
        max_steps=STEPS, accumulate_grad_batches=ACCUMULATE, callbacks=[preemptible], plugins=plugins, **quiet
    )
    trainer.fit(model, Batches(), [INPUTS[0]], ckpt_path=preemptible.resume_from() if resume else None)
    return model


def train_transformers(preemptible, before_batch, resume=True, early=None, **options):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(nn.Linear(3, 8), nn.Dropout(0.2), nn.Linear(8, 1))

        def forward(self, inputs):
            before_batch(trainer.state.global_step + 1)
            trainer.control.should_training_stop |= trainer.state.global_step + 1 == early and next(batches) == 1
            return {"loss": self.layers(inputs).square().mean()}

    batches = itertools.count()
    arguments = LIBRARY.TrainingArguments(
        output_dir=str(job.checkpoint_dir() / (preemptible._training._name or "")),
        max_steps=STEPS,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=ACCUMULATE,
        weight_decay=0.1,
        lr_scheduler_type="constant",
        disable_tqdm=True,
        use_cpu=True,
        report_to="none",
        **{"save_strategy": "no", **options},
    )
    data = [{"inputs": row} for row in INPUTS.flatten(0, 1)]
    trainer = LIBRARY.Trainer(Model(), arguments, train_dataset=data, callbacks=[preemptible])
    trainer.train(resume_from_checkpoint=preemptible.resume_from() if resume else None)
    return trainer.model


class Job:
    def __init__(self, **options):
        self.folder = Path(tempfile.mkdtemp(dir=".")).absolute()
        self.options = options
        self.attempts = 0

    def attempt(self, at=None, do=None, names=(None,), every=None, inside=True, **options):
        """The exit status. `do` is called at each batch of step `at`."""
        self.attempts += 1
        output, theirs = os.pipe()
        if pid := os.fork():
            os.close(theirs)
            with os.fdopen(output) as said:
                self.news = re.findall(r"(?m)^fairgpu: (\S+)$", said.read())
            return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        os.dup2(theirs, 1)
        os.chdir(self.folder)
        if inside:
            os.environ["FAIRGPU_ATTEMPT"] = str(self.attempts)
            os.environ["FAIRGPU_NOTICE_FILE"] = str(self.folder / f"notice{self.attempts}")
            os.environ["FAIRGPU_CHECKPOINT_DIR"] = str(self.folder / "kept")
        self.steps_file.write_text("")

        def before_batch(step):
            with self.steps_file.open("a") as file:
                print(step, file=file)
            if step == at:
                do()

        try:
            for name in names:
                torch.manual_seed(0)
                train = train_transformers if IS_HF else train_lightning
                model = train(Preemptible(name=name, every=every), before_batch, **self.options, **options)
            (self.folder / "weights").write_text(repr([each.tolist() for each in model.parameters()]))
        except SystemExit as stop:
            os._exit(stop.code or 0)
        except BaseException as error:
            traceback.print_exc()
            os._exit(REFUSED if isinstance(error, BadInput) else 1)
        os._exit(0)

    @property
    def steps_file(self):
        return self.folder / "steps"

    def first_step(self):
        return int(self.steps_file.read_text().split()[0])

    def weights(self):
        return (self.folder / "weights").read_text()

    def finish(self, **options):
        assert self.attempt(**options) == 0
        return self.weights()


def preempt():
    Path(os.environ["FAIRGPU_NOTICE_FILE"]).touch()
    signal.raise_signal(signal.SIGTERM)


def die(*_, **__):
    signal.raise_signal(signal.SIGKILL)


def die_in_the_save():
    """Whatever was written by then is cut short, as by a node that loses power."""
    old = set(job.checkpoint_dir().rglob("*"))

    def cut_and_die(*_, **__):
        new = [path for path in set(job.checkpoint_dir().rglob("*")) - old if path.is_file()]
        assert new
        for path in new:
            os.truncate(path, 10)
        die()

    import_module("fairgpu.resuming").Training.record = cut_and_die
    preempt()


def main():
    outside = Job()
    expected = outside.finish(inside=False)
    assert not list(outside.folder.rglob("*.*")) and not outside.news

    # Stopped at the first step, within an epoch, at its end, just after, and at the very last step.
    each = Job()
    for step in (1, 3, 4, 5, 8, STEPS):
        assert each.attempt(step, preempt) == STOPPED, step
        assert not (each.folder / "weights").exists()
        assert each.news == ["saves=notice", "saved"]
    assert each.first_step() == 9
    assert each.finish() == expected
    assert each.finish() == expected, "preempted after training, it trained on"

    early = Job(early=6)
    assert early.finish() == early.finish() != expected

    torn = Job()
    assert torn.attempt(2, preempt) == STOPPED
    assert torn.attempt(6, die_in_the_save) == KILLED
    assert torn.news == ["saves=notice"], "neither resuming nor half a checkpoint is a save"
    assert torn.attempt(resume=False) == REFUSED
    assert torn.finish() == expected and torn.first_step() == 3

    lost = Job()
    assert lost.attempt(8, die, every=1e-9) == KILLED
    assert lost.finish() == expected and lost.first_step() == 7

    folds = Job()
    assert folds.attempt(names=(None, None)) == REFUSED
    assert folds.finish(names=("a", "b")) == expected
    assert folds.news == ["saves=notice", "saved", "saves=never"] * 2

    if IS_HF:
        assert Job(save_only_model=True).attempt() == REFUSED
        for strategy in ("epoch", "steps"):
            rotated = Job(save_strategy=strategy, save_steps=3, save_total_limit=1)
            assert rotated.attempt(4, preempt, every=1e-9) == STOPPED
            # Killed when the Trainer has deleted the recorded checkpoint, but has not told us of the next.
            assert rotated.attempt(5, lambda: (setattr(Preemptible, "on_save", die), preempt())) == KILLED
            assert rotated.finish() == expected and rotated.first_step() == 6
    else:
        failing = Job()
        assert failing.attempt(2, lambda: 1 / 0) == 1 and failing.news == ["saves=notice", "saves=never"]
        later = Job(plugins=[LIBRARY.plugins.AsyncCheckpointIO()])
        assert later.attempt(3, preempt) == STOPPED
        assert later.finish() == expected


if __name__ == "__main__":
    main()
