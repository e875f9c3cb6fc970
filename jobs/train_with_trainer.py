"""Train a causal language model on a stored corpus with transformers' Trainer.

    python jobs/train_with_trainer.py tokens/ --model HuggingFaceTB/SmolLM2-135M -o run/

Start it with torchrun for several ranks. The Trainer shuffles and shards by itself, so it gets the
PackedDataset and not a Loader. The dataset refuses a model that would mix its documents.
"""

import argparse

import torch
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments

import rayprep


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus")
    parser.add_argument("--model", required=True)
    parser.add_argument("-o", "--output", required=True)
    parser.add_argument("--seq-len", type=int, default=1024)
    parser.add_argument("--batch-size", type=int, default=8, help="rows for each rank")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--learning-rate", type=float, default=5e-5)
    args = parser.parse_args()

    trainer = Trainer(
        model=AutoModelForCausalLM.from_pretrained(args.model),
        args=TrainingArguments(
            output_dir=args.output,
            per_device_train_batch_size=args.batch_size,
            num_train_epochs=args.epochs,
            learning_rate=args.learning_rate,
            logging_steps=1,
            logging_nan_inf_filter=False,
            use_cpu=not torch.accelerator.is_available(),
        ),
        train_dataset=rayprep.PackedDataset(args.corpus, seq_len=args.seq_len),
    )
    trainer.train()
    trainer.save_model()
    trainer.save_state()


if __name__ == "__main__":
    main()
