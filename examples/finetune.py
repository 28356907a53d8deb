"""Fine-tunes distilgpt2 on Python's own reference manual, with DDP or with FSDP2.

    torchrun --nproc-per-node 2 examples/finetune.py ddp
    torchrun --nproc-per-node 2 examples/finetune.py fsdp2 --backend gloo

It needs torch and transformers. Nothing here but the default of --backend is wiresum's.
"""

import argparse
import time
from collections.abc import Iterator
from pydoc_data.topics import topics

import torch
import torch.distributed as dist
import torch.distributed.nn  # early, or it keeps the process group, and gloo may abort the exit
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "distilbert/distilgpt2"


def batches(sequences: int, length: int) -> Iterator[torch.Tensor]:
    """Random passages of the manual, which ships with Python. Each rank draws its own."""
    text = " ".join(" ".join(topics.values()).split())
    tokens = torch.tensor(AutoTokenizer.from_pretrained(MODEL)(text, verbose=False).input_ids)
    passages = tokens.unfold(0, length, length)
    generator = torch.Generator().manual_seed(dist.get_rank())
    while True:
        yield passages[torch.randint(len(passages), (sequences,), generator=generator)]


def parallelize(model: torch.nn.Module, how: str) -> torch.nn.Module:
    if how == "ddp":
        return DistributedDataParallel(model)
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    for block in model.transformer.h:
        fully_shard(block, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def main() -> None:
    parser = argparse.ArgumentParser(description=f"Fine-tunes {MODEL}.")
    parser.add_argument("parallelism", choices=["ddp", "fsdp2"])
    parser.add_argument("--backend", default="wiresum")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--batch", type=int, default=2, help="sequences for each rank")
    parser.add_argument("--length", type=int, default=64, help="tokens in a sequence")
    arguments = parser.parse_args()

    dist.init_process_group(arguments.backend)
    torch.manual_seed(dist.get_rank())  # for dropout
    model = parallelize(AutoModelForCausalLM.from_pretrained(MODEL).train(), arguments.parallelism)
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5)
    data = batches(arguments.batch, arguments.length)

    for step, batch in zip(range(1, arguments.steps + 1), data, strict=False):
        started = time.perf_counter()
        loss = model(batch, labels=batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        mean = loss.detach() / dist.get_world_size()
        dist.all_reduce(mean)
        if dist.get_rank() == 0:
            print(f"step {step:3}  loss {mean:.6f}  {time.perf_counter() - started:.2f} s")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
