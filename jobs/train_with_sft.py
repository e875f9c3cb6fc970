"""Train a causal language model on a stored corpus with TRL's SFTTrainer.

    python jobs/train_with_sft.py tokens/ --model HuggingFaceTB/SmolLM2-135M -o run/

Start it with torchrun for several ranks. The SFTTrainer takes only a `datasets` dataset, so the first rank
packs the rows into the output folder, and every rank loads them from there.
"""

import argparse
from pathlib import Path

import datasets
import torch
from transformers import AutoModelForCausalLM
from trl import SFTConfig, SFTTrainer

import rayprep


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus")
    parser.add_argument("--model", required=True)
    parser.add_argument("-o", "--output", required=True, help="a folder that all ranks see")
    parser.add_argument("--seq-len", type=int, default=1024)
    parser.add_argument("--batch-size", type=int, default=8, help="rows for each rank")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--learning-rate", type=float, default=5e-5)
    args = parser.parse_args()

    config = SFTConfig(
        output_dir=args.output,
        max_length=args.seq_len,
        per_device_train_batch_size=args.batch_size,
        num_train_epochs=args.epochs,
        learning_rate=args.learning_rate,
        logging_steps=1,
        logging_nan_inf_filter=False,
        use_cpu=not torch.accelerator.is_available(),
        bf16=False,  # TRL's default is True, unlike the Trainer's.
    )
    model = AutoModelForCausalLM.from_pretrained(args.model).to(config.device)
    rayprep.check_model(model)

    rows = Path(args.output, f"rows-of-{args.seq_len}")
    with config.main_process_first(local=False):
        if config.process_index == 0:
            rayprep.pack(args.corpus, rows, seq_len=args.seq_len, workers=0)
        dataset = datasets.load_dataset("parquet", data_dir=str(rows), split="train")

    trainer = SFTTrainer(model, config, train_dataset=dataset)
    trainer.train()
    trainer.save_model()
    trainer.save_state()


if __name__ == "__main__":
    main()
