"""`two_ranks.py` is one of two gloo ranks, as srun starts them. It writes what each use of the rows gave."""

import gc
import json
import os
from pathlib import Path

import torch.distributed as dist
from accelerate import Accelerator, DataLoaderConfiguration
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader

from rayprep import Loader, PackedDataset, RayprepError, mix
from tests.training.batches import numbers
from tests.training.models import tiny, trainer

rows, found = PackedDataset("tokens", seq_len=2), {}


def note(name, batches):
    try:
        found[name] = numbers(batches)
    except RayprepError as error:
        found[name] = str(error)


def loader():
    return Loader(rows, batch_size=2, return_tensors="pt")


rank = int(os.environ.pop("RANK"))
del os.environ["WORLD_SIZE"]
unaware = loader()
os.environ |= {"SLURM_PROCID": str(rank), "SLURM_STEP_NUM_TASKS": "2"}
early = loader()
dist.init_process_group("gloo", rank=rank, world_size=2)
note("unaware", unaware)
note("srun", early)

os.environ |= {"RANK": str(rank), "WORLD_SIZE": "2"}
for dispatch in True, False:
    accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(dispatch_batches=dispatch))
    note(f"dispatch {dispatch}", accelerator.prepare(DataLoader(loader())))
note("prepared rows", accelerator.prepare(DataLoader(rows, batch_size=2, shuffle=True)))

model, trained = tiny("llama"), []
training = trainer(model, mix([rows], weights=[1], num_rows=4), "run", epochs=4)
model.model.embed_tokens.register_forward_pre_hook(lambda _, ids: trained.append({"input_ids": ids[0]}))
training.train()
note("mixture", trained)

for names in ("dp", "tp"), ("tp", "dp"):
    mesh = init_device_mesh("cpu", (2, 1), mesh_dim_names=names)
    note(names[0], loader())
    del mesh
    gc.collect()
mesh = init_device_mesh("cpu", (2,))  # This is what transformers makes for tensor parallelism.
note("unnamed", loader())
note("spawned", DataLoader(loader(), batch_size=None, num_workers=1, multiprocessing_context="spawn"))
sharded = fully_shard(tiny("llama"), mesh=mesh)
note("fsdp", loader())

Path(f"rank-{rank}.json").write_text(json.dumps(found))
dist.barrier()
dist.destroy_process_group()
