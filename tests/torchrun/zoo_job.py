"""One rank of each of zoo.py's cases that is exported in a folder: zoo_job.py FOLDER"""

import contextlib
import json
import math
import pathlib
import runpy
import sys

import cpu_ring
import torch
import torch.distributed as dist
import transformers
from harness import Collectives, make_optimizer, whole
from zoo import CASES, ZOO, mesh_of

TOLERANCE = 2e-4
MAX_NORM = 0.01


def load(case):
    # The eager experts alone leave their inputs out of the graph when they get no tokens.
    # The grouped ones need wider matrices than tp leaves of deepseek_v3's.
    name = CASES[case][0]
    options = {"experts_implementation": "eager"} if name == "deepseek_v3" else {}
    model = transformers.AutoModelForCausalLM.from_pretrained(
        ZOO / name, dtype=torch.float32, **options
    ).train()
    if "lopsided" in case:
        # Every token then goes to the first rank's experts.
        model.model.layers[1].mlp.gate.e_score_correction_bias[:2] = 100
    return model


def make_batch(case, step, rows):
    # tp does not divide 7 tokens, which the tp ranks of an expert group must share.
    length = 7 if case == "sent-tp" else 8
    ids = torch.randint(1, 32, (rows, length), generator=torch.Generator().manual_seed(step))
    # Padding leaves the cp ranks with different numbers of labels.
    mask = (torch.arange(length) < length - 2).long().expand_as(ids)
    return {"input_ids": ids, "attention_mask": mask, "labels": ids.masked_fill(mask == 0, -100)}


def assert_close(actual, wanted, *about):
    # The floor is for gradients that are only rounding, such as a key bias's.
    error = (whole(actual) - wanted).norm() / (wanted.norm() + 1e-2)
    assert error < TOLERANCE, (*about, error)


def assert_raises(words, action, *arguments):
    try:
        action(*arguments)
    except ValueError as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"nothing was raised about {words}")


def check_context_guards(case, exported):
    assert_raises("no kernels for cpu", exported["parallelize"], load(case), "cpu")
    exported["RING_DEVICES"].add("cpu")
    for words, name, model_class in [
        ("the next token", "qwen2-classifier", transformers.AutoModelForSequenceClassification),
        ("rotary scaling", "llama-dynamic", transformers.AutoModelForCausalLM),
    ]:
        model = model_class.from_pretrained(ZOO / name)
        assert_raises(words, exported["parallelize"], model, "cpu")
    batch = make_batch(case, 0, 1)
    for words, change in [
        ("on the right", {"attention_mask": batch["attention_mask"].flip(1)}),
        ("label padding", {"labels": batch["input_ids"]}),
        ("packed rows", {"position_ids": torch.arange(8)[None] % 4}),
    ]:
        assert_raises(words, exported["check_batch"], batch | change, 4)


@contextlib.contextmanager
def inputs_of_rank(exported, mesh, batch):
    if "shard_sequence" in exported:
        with cpu_ring.flash_attention(), exported["shard_sequence"](mesh, batch) as inputs:
            yield inputs
    else:
        yield batch


def train(folder, case):
    model, reference = load(case), load(case)
    exported, sizes = runpy.run_path(f"{folder}/zoo-{case}.py"), mesh_of(case)
    if case == "ring":
        check_context_guards(case, exported)
    exported.get("RING_DEVICES", set()).add("cpu")
    mesh = exported["parallelize"](model, "cpu")
    if "frozen" in case:
        for layer in reference.model.layers:
            layer.mlp.experts.requires_grad_(False)
    clip = exported.get("clip_grad_norm_", torch.nn.utils.clip_grad_norm_)
    rows = math.prod(size for axis, size in sizes.items() if axis.startswith("dp"))
    row = dist.get_rank() * rows // dist.get_world_size()
    optimizers = [make_optimizer(model), make_optimizer(reference)]
    weights = dict(model.named_parameters())
    for step in range(2):
        batch = make_batch(case, step, rows)
        wanted_loss = reference(**batch).loss
        wanted_loss.backward()
        part = {name: field[row : row + 1] for name, field in batch.items()}
        with inputs_of_rank(exported, mesh, part) as inputs:
            with Collectives() as forward:
                loss = model(**inputs).loss
            with Collectives() as backward:
                loss.backward()
        mean_loss = loss.detach() / dist.get_world_size()
        dist.all_reduce(mean_loss)
        assert_close(mean_loss, wanted_loss, case, step, "loss")
        for name, wanted in reference.named_parameters():
            assert (weights[name].grad is None) == (wanted.grad is None), (case, name)
            if wanted.grad is not None:
                assert_close(weights[name].grad, wanted.grad, case, step, "gradient", name)
        wanted_norm = torch.nn.utils.clip_grad_norm_(reference.parameters(), MAX_NORM)
        assert wanted_norm > MAX_NORM, (case, "nothing was clipped")
        assert_close(clip(model.parameters(), MAX_NORM), wanted_norm, case, step, "norm")
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    for name, wanted in reference.named_parameters():
        assert_close(weights[name], wanted, case, "weight", name)
    if case == "ring":
        with inputs_of_rank(exported, mesh, part) as inputs:
            loss = model(**inputs).loss
        assert_raises("call backward() inside", loss.backward)
    if dist.get_rank() == 0:
        counts = {"forward": forward.count, "backward": backward.count}
        (folder / f"zoo-{case}.json").write_text(json.dumps(counts))


def train_exported_cases(folder):
    for case in CASES:
        fits = math.prod(mesh_of(case).values()) == dist.get_world_size()
        if fits and (folder / f"zoo-{case}.py").exists():
            train(folder, case)


if __name__ == "__main__":
    transformers.utils.logging.disable_progress_bar()
    dist.init_process_group("gloo")
    train_exported_cases(pathlib.Path(sys.argv[1]))
    dist.destroy_process_group()
