"""A tiny language model, trained by Hugging Face's Trainer, that loses no step to a preemption. It downloads nothing.

fairgpu run -- python train.py
"""

import argparse
import hashlib

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

from fairgpu import job
from fairgpu.huggingface import Preemptible


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=2000)
    steps = parser.parse_args().steps

    torch.manual_seed(0)
    config = GPT2Config(vocab_size=64, n_positions=16, n_embd=32, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
    model = GPT2LMHeadModel(config)
    counting = [(torch.arange(16) * (number % 5 + 1) + number) % 64 for number in range(320)]
    arguments = TrainingArguments(
        output_dir=str(job.checkpoint_dir()),
        max_steps=steps,
        learning_rate=1e-3,
        logging_steps=100,
        save_total_limit=2,
        dataloader_num_workers=2,
        disable_tqdm=True,
        report_to="none",
        use_cpu=not torch.cuda.is_available(),
    )
    preemptible = Preemptible()
    data = [{"input_ids": tokens, "labels": tokens} for tokens in counting]
    trainer = Trainer(model, arguments, train_dataset=data, callbacks=[preemptible])
    trainer.train(resume_from_checkpoint=preemptible.resume_from())

    # A stopped attempt never gets here.
    if trainer.is_world_process_zero():
        weights = repr([each.tolist() for each in model.parameters()])
        print(f"finished with weights {hashlib.sha256(weights.encode()).hexdigest()[:16]}")


if __name__ == "__main__":
    main()
