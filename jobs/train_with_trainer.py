"""Train a causal language model on a stored corpus with transformers' Trainer.

    python jobs/train_with_trainer.py tokens/ --model HuggingFaceTB/SmolLM2-135M -o run/

Start it with torchrun for several ranks. The Trainer shuffles and shards by itself, so it gets the
PackedDataset: given a Loader, it would shard each rank's rows again and lose most of them.
"""

import argparse
from typing import Any

import torch
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments, default_data_collator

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

    model = AutoModelForCausalLM.from_pretrained(args.model)

    def loss(outputs: Any, labels: torch.Tensor, num_items_in_batch: torch.Tensor) -> torch.Tensor:
        """Compute the model's own loss, but give 0 rather than NaN for a step that has no labels."""
        logits, count = outputs.logits, num_items_in_batch.clamp(min=1)
        return model.loss_function(logits, labels, logits.shape[-1], num_items_in_batch=count)

    trainer = Trainer(
        model=model,
        args=TrainingArguments(
            output_dir=args.output,
            per_device_train_batch_size=args.batch_size,
            num_train_epochs=args.epochs,
            learning_rate=args.learning_rate,
            logging_steps=1,
            logging_nan_inf_filter=False,
            use_cpu=not torch.accelerator.is_available(),
            use_cache=False,  # With a key-value cache, the model would attend across documents.
        ),
        train_dataset=rayprep.PackedDataset(args.corpus, seq_len=args.seq_len),
        # Other collators add an attention_mask, which also makes the model attend across documents.
        data_collator=default_data_collator,
        compute_loss_func=loss,
    )
    trainer.train()
    trainer.save_model()
    trainer.save_state()


if __name__ == "__main__":
    main()
