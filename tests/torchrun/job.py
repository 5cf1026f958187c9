"""One rank of each job in JOBS, which closed_loop.py starts under torchrun: job.py FOLDER"""

import json
import pathlib
import runpy
import shutil
import sys

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import transformers
import zoo_job
from harness import Collectives, make_optimizer, whole
from shardscope_capture import Capture
from torch.distributed.tensor import DTensor, Partial
from torch.utils.data import DistributedSampler

# Each job's config, and the fault planted in it.
JOBS = {
    "standard": ("standard", None),
    "fsdp": ("fsdp", None),
    "sequence": ("sequence", None),
    "hsdp": ("hsdp", None),
    "tuned": ("tuned", None),
    "tied": ("tied", None),
    "bf16": ("bf16", None),
    "bf16-sums": ("bf16-sums", None),
    "autocast": ("standard", "autocast"),
    "raises": ("standard", "raises"),
    "partial": ("sequence", "partial"),
    "steep": ("standard", "steep"),
    "world-rank": ("standard", "world rank"),
    "one-shard": ("standard", "one shard"),
    "whole-kv": ("standard", "whole kv"),
    "unreduced": ("standard", "unreduced"),
    "other-norm": ("standard", "other norm"),
    "unwritable": ("standard", None),
}
MAX_NORM = 0.5


def load(folder, config):
    path = folder / ("tied-model" if config == "tied" else "model")
    return transformers.AutoModelForCausalLM.from_pretrained(path)


def check_against_unsharded(folder, config, model, norms, batches):
    reference = load(folder, config)
    if config == "tuned":
        reference.model.embed_tokens.requires_grad_(False)
        reference.model.layers[0].self_attn.requires_grad_(False)
    optimizer, tolerance = make_optimizer(reference), 5e-2 if "bf16" in config else 1e-4
    for norm, ids in zip(norms, batches, strict=True):
        reference(input_ids=ids, labels=ids).loss.backward()
        wanted = torch.nn.utils.clip_grad_norm_(reference.parameters(), MAX_NORM)
        assert wanted > MAX_NORM and abs(norm / wanted - 1) < tolerance, (config, norm, wanted)
        optimizer.step()
        optimizer.zero_grad()
    trained = dict(model.named_parameters())
    assert trained.keys() == dict(reference.named_parameters()).keys(), config
    for name, wanted in reference.named_parameters():
        error = (whole(trained[name]) - wanted).norm() / wanted.norm()
        assert error < tolerance, (config, name, error)


def steepen_gradient(_module, _inputs, output):
    """The same values, and one and a half times the gradient."""
    return output + 0.5 * (output - output.detach())


def run_out_of_memory(*_):
    raise RuntimeError("out of memory")


def split_gradient(weight):
    """Unequal terms of the same gradient, as SequenceParallel leaves without a hook."""
    mesh = weight.device_mesh
    term = weight.grad.to_local() * (0.25, 0.75)[mesh.get_local_rank()]
    weight.grad = DTensor.from_local(term, mesh, [Partial()])


def keep_what_a_kill_would_leave(folder):
    (folder / "killed/step0").mkdir(parents=True, exist_ok=True)
    for file in (folder / "standard/step0").glob(f"rank{dist.get_rank()}.*"):
        shutil.copy(file, folder / "killed/step0")


def train(folder, name, config, fault):
    model = load(folder, config)
    exported = runpy.run_path(folder / f"{config}.py")
    if fault == "whole kv":
        for projection in "kv":
            del exported["PLAN"][f"model.layers.*.self_attn.{projection}_proj"]
    if fault == "unreduced":
        del exported["PLAN"]["model.layers.*.self_attn.q_norm"]
    if fault == "other norm":
        model.model.layers[1].post_attention_layernorm.variance_epsilon = 0.5
    if fault == "steep":
        model.model.layers[1].mlp.act_fn.register_forward_hook(steepen_gradient)
    if fault == "raises":
        model.model.layers[1].register_forward_pre_hook(run_out_of_memory)
    calls = []
    model.model.layers[1].mlp.register_forward_pre_hook(lambda *_: calls.append(None))
    mesh = exported["parallelize"](model, "cpu")

    rows = [json.loads(line)["text"] for line in (folder / "rows.jsonl").open()]
    replicas = dist.get_world_size() // exported["MESH"].get("tp", 1)
    shards, shard = {"world rank": (4, dist.get_rank()), "one shard": (2, 0)}.get(
        fault, (replicas, dist.get_rank() * replicas // dist.get_world_size())
    )

    def rows_of(shard, step):
        order = list(DistributedSampler(rows, shards, shard))
        return torch.tensor([rows[row] for row in order[2 * step :][:2]])

    optimizer, norms = make_optimizer(model), []
    modules = ["model.layers.*", "model.layers.*.mlp", "model.layers.*.*.q_proj", "lm_head"]
    if fault == "autocast":
        # So that no recorded tensor is in 16 bits.
        modules = []
    room = {"gradient_bytes": 1000} if name == "sequence" else {}
    capture = Capture(folder / name, model, mesh, steps=[0, 1], modules=modules, **room)
    for step in range(2):
        ids = rows_of(shard, step)
        batch = {"input_ids": ids, "labels": ids}
        try:
            with capture.step(step, batch), Collectives() as collectives:
                if (name, step) == ("standard", 0):
                    keep_what_a_kill_would_leave(folder)
                with torch.autocast("cpu", enabled=fault == "autocast"):
                    loss = model(**batch).loss
        except RuntimeError:
            if fault != "raises":
                raise
            return
        if step == 0 and name in ("standard", "fsdp", "sequence"):
            dcp.save(model.state_dict(), checkpoint_id=f"{name}-checkpoint")
        if config in ("fsdp", "hsdp"):
            is_resharded = isinstance(model.model.layers[1].mlp.up_proj.weight, DTensor)
            assert is_resharded == (config == "fsdp"), config
        loss.backward()
        if fault == "partial":
            split_gradient(model.model.norm.weight)
        if config == "bf16-sums":
            gradient = model.lm_head.weight.grad
            assert gradient.equal(gradient.bfloat16().float())
        capture.gradients()
        if fault in ("partial", "steep", "autocast", "whole kv"):
            return
        norms.append(whole(torch.nn.utils.clip_grad_norm_(model.parameters(), MAX_NORM)))
        optimizer.step()
        optimizer.zero_grad()
    assert len(calls) == (4 if config in ("tuned", "tied") else 2), (config, "recomputation")
    if name == config:
        batches = [torch.cat([rows_of(it, step) for it in range(shards)]) for step in range(2)]
        check_against_unsharded(folder, config, model, norms, batches)
    if dist.get_rank() == 0:
        (folder / f"{name}.json").write_text(json.dumps(collectives.count))


if __name__ == "__main__":
    transformers.utils.logging.disable_progress_bar()
    dist.init_process_group("gloo")
    for name, job in JOBS.items():
        train(pathlib.Path(sys.argv[1]), name, *job)
    # Here, so that the processes start only once.
    zoo_job.train_exported_cases(pathlib.Path(sys.argv[1]))
    dist.destroy_process_group()
