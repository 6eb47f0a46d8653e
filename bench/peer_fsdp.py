"""The peer of sharding.py: a GPT under PyTorch's FSDP2, initialised on the meta device."""

import argparse
import json
import resource
import statistics
import time

import peer_ddp
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard


def sharded_model(width: int) -> nn.Module:
    """Each block is a unit, and each rank makes only its shards."""
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    with torch.device("meta"):
        model = peer_ddp.GPT("gpt", width, pads=False)
    for block in model.body[:-1]:
        fully_shard(block, mesh=mesh)
    fully_shard(model, mesh=mesh)
    model.to_empty(device="cpu")
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            shard = parameter.to_local()
            if parameter.ndim > 1:
                shard.normal_(std=0.02)
            else:
                shard.fill_(name.endswith("weight"))
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("width", "depth", "vocabulary", "context", "batch", "steps", "warmup"):
        parser.add_argument(f"--{name}", type=int, required=True)
    a = parser.parse_args()
    peer_ddp.DEPTH["gpt"], peer_ddp.CLASSES["gpt"] = a.depth, a.vocabulary
    peer_ddp.CONTEXT["gpt"] = a.context
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    dist.init_process_group("gloo")
    model = sharded_model(a.width)
    optimizer = torch.optim.AdamW(model.parameters(), 3e-4, fused=True)

    times = []
    for _ in range(a.warmup + a.steps):
        start = time.perf_counter()
        tokens = torch.randint(a.vocabulary, (a.batch // dist.get_world_size(), a.context + 1))
        F.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten()).backward()
        optimizer.step()
        optimizer.zero_grad()
        times.append(time.perf_counter() - start)

    peak = torch.tensor(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    dist.all_reduce(peak, dist.ReduceOp.MAX)
    if dist.get_rank() == 0:
        rate = a.batch / statistics.mean(times[a.warmup :])
        print(json.dumps({"samples_per_s": rate, "peak_mib": peak.item() / 1024}))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
