"""Runs exported plans on 4 gloo processes, and checks what `diff` says of their captures.

Usage: closed_loop.py PROGRAM [FOLDER], where FOLDER keeps the captures and checkpoints.
"""

import json
import os
import pathlib
import random
import runpy
import shutil
import subprocess
import sys
import tempfile

import torch
import transformers
import zoo
from harness import torchrun
from safetensors.torch import load_file
from torch.distributed.pipelining import schedules
from torch.distributed.pipelining._utils import generate_stage_to_rank_mapping

PROGRAM = pathlib.Path(sys.argv[1]).resolve()
CONFIG = """
mesh = { names = ["dp", "tp"], shape = [2, 2] }
model.path = "model"
tokenizer.special = { eos = 0 }
loader = { batch_size = 2, max_length = 6 }
task = [{ name = "rows", builder = "text", path = "rows.jsonl" }]
[parallel]
"""
PLANS = {
    "standard": 'plan = "standard"',
    "fsdp": 'plan = "standard"\nfsdp = true',
    "sequence": 'plan = "sequence"',
}
# Each is a change to the config above, and what follows it.
VARIANTS = {
    "hsdp": (
        ('"dp", "tp"', '"dp_replicate", "dp_shard"'),
        "fsdp = true\nreshard_after_forward = false",
    ),
    "tuned": (
        ("[parallel]", "memory.recompute = true\n[parallel]"),
        'plan = "sequence"\nfsdp = true\n'
        'frozen = ["model.embed_tokens.weight", "model.layers.0.self_attn.**"]',
    ),
    "tied": (
        ('"model"', '"tied-model"\nmemory.recompute = true'),
        'plan = "standard"\n[plan]\n"model.layers.*.self_attn.k_proj" = "unit_colwise"\n'
        '"model.layers.*.self_attn.o_proj" = "unit_rowwise"',
    ),
    "bf16": (("", ""), 'plan = "standard"\nfsdp = true\nparam_dtype = "bf16"'),
    "bf16-sums": (('"dp", "tp"', '"dp_replicate", "dp_shard"'), 'reduce_dtype = "bf16"'),
}


def ask(line):
    done = subprocess.run([PROGRAM, *line.split(), "--json"], capture_output=True, text=True)
    return json.loads(done.stdout)


def errors(line):
    found = ask(line)["diagnostics"]
    return {it["code"]: it["message"] for it in found if it["severity"] == "error"}


def run_jobs(folder):
    torch.manual_seed(0)
    sizes = dict(vocab_size=32, hidden_size=8, intermediate_size=12, num_hidden_layers=2)
    heads = dict(num_attention_heads=4, num_key_value_heads=2, head_dim=4)
    config = transformers.Qwen3Config(**sizes, **heads, initializer_range=0.3)
    transformers.Qwen3ForCausalLM(config).save_pretrained("model")
    config.tie_word_embeddings = True
    transformers.Qwen3ForCausalLM(config).save_pretrained("tied-model")
    draw = random.Random(0)
    rows = [json.dumps({"text": draw.choices(range(1, 32), k=6)}) for _ in range(16)]
    (folder / "rows.jsonl").write_text("\n".join(rows))
    (folder / "unwritable").write_text("a file where the captures should go")
    configs = {name: CONFIG + plan for name, plan in PLANS.items()}
    configs |= {name: CONFIG.replace(*change) + plan for name, (change, plan) in VARIANTS.items()}
    for name, text in configs.items():
        (folder / f"{name}.toml").write_text(text)
        assert not errors(f"export {name}.toml --save {name}.py")
    assert not errors("export --helper --save shardscope_capture.py")
    zoo.export(PROGRAM, folder, zoo.QUICK)
    torchrun("job.py", folder)


def check_sound_jobs(folder):
    for name in PLANS:
        assert ask(f"diff {name}.toml {name} --step 0")["diagnostics"] == [], name
        assert not errors(f"diff {name}.toml {name}"), name
        assert ask(f"tensors {name}-checkpoint --config {name}.toml")["diagnostics"] == [], name
        loaded, saved = (
            ask(f"run {name}.toml {weights}")["outputs"]
            for weights in ("", f"--set run.weights={name}-checkpoint")
        )
        assert loaded == saved, name
    others = [("sequence", "partial"), ("standard", "autocast")]
    for config, job in [*zip(VARIANTS, VARIANTS, strict=True), *others]:
        found = ask(f"diff {config}.toml {job} --step 0")["diagnostics"]
        assert found == [], (job, found)
    recorded = json.loads((folder / "bf16/step0/rank0.json").read_text())
    assert recorded["tensors"]["output/lm_head"]["dtype"] == "bfloat16"
    limited, unlimited = (
        load_file(folder / job / "step0/rank0.gradients.safetensors").values()
        for job in ("sequence", "partial")
    )
    assert 0 < sum(it.nbytes for it in limited) <= 1000 < sum(it.nbytes for it in unlimited)
    for name in ("standard", "sequence"):
        ours = {kind: n for kind, n in ask(f"plan {name}.toml")["collectives"].items() if n}
        assert ours == json.loads((folder / f"{name}.json").read_text()), (name, ours)
    # After an optimizer step, so the exported code reduces gradients as FSDP does.
    assert list(errors("diff standard fsdp --step 1")) == ["placement-differs"]
    assert (folder / "unwritable.json").exists()


def check_faults():
    for job, code, words in [
        ("world-rank", "tp-data-differs", "ranks 1 and 0"),
        ("world-rank", "batch-differs", "input_ids"),
        ("one-shard", "dp-data-same", "ranks 0 and 2"),
        ("whole-kv", "placement-differs", "model.layers.0.self_attn.k_proj.weight"),
        ("unreduced", "replicas-drifted", "step 1: model.layers.0.self_attn.q_norm.weight"),
        ("unreduced", "wrong-gradient", "model.layers.1.self_attn.q_norm.weight"),
        ("steep", "wrong-gradient", "model.layers.1.mlp.gate_proj.weight"),
        ("other-norm", "output-differs", "model.layers.1.mlp "),
    ]:
        for expected in ("standard.toml", "standard"):
            # Weights drift a step after their gradients first differ.
            step = "--step 1" if code == "replicas-drifted" else ""
            found = errors(f"diff {expected} {job} {step}")
            assert words in found.get(code, ""), (expected, job, found)
    for job, words in [("killed", "has not ended"), ("raises", "raised")]:
        found = [it["message"] for it in ask(f"diff standard.toml {job}")["diagnostics"]]
        assert any(words in it and "ranks 0, 1, 2, 3" in it for it in found), (job, found)


def check_pipelines(folder):
    shutil.copytree("model", "deep", ignore=shutil.ignore_patterns("*.safetensors"))
    config = json.loads((folder / "deep/config.json").read_text())
    config |= {"num_hidden_layers": 4, "layer_types": None}
    (folder / "deep/config.json").write_text(json.dumps(config))
    for name, style in [("Interleaved1F1B", "loop"), ("ZBVZeroBubble", "v")]:
        text = CONFIG.replace('"dp"', '"pp"').replace('"model"', '"deep"')
        text = text.replace("batch_size", "accumulation = 4, batch_size")
        pipeline = f'[pipeline]\nschedule = "{name}"\nstages_per_rank = 2'
        (folder / f"{name}.toml").write_text(text + pipeline)
        assert not errors(f"export {name}.toml --save {name}.py")
        exported = runpy.run_path(f"{name}.py")
        assert schedules.get_schedule_class(exported["SCHEDULE"]).__name__ == f"Schedule{name}"
        ranks = dict(enumerate(exported["STAGE_RANKS"]))
        assert ranks == generate_stage_to_rank_mapping(2, 4, style), name


with tempfile.TemporaryDirectory() as scratch:
    where = pathlib.Path(sys.argv[2] if sys.argv[2:] else scratch).resolve()
    os.chdir(where)
    run_jobs(where)
    check_sound_jobs(where)
    check_faults()
    check_pipelines(where)
    zoo.check_collectives(PROGRAM, where, zoo.QUICK)
print("the sound jobs equal their predictions, and each planted fault is named")
