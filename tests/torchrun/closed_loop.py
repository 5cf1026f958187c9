"""Runs exported plans on 4 gloo processes, and checks what `diff` says of their captures.

Usage: closed_loop.py PROGRAM [FOLDER], where FOLDER keeps the captures and checkpoints.
"""

import json
import os
import pathlib
import random
import subprocess
import sys
import tempfile

import torch
import transformers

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


def ask(line):
    done = subprocess.run([PROGRAM, *line.split(), "--json"], capture_output=True, text=True)
    return json.loads(done.stdout)


def errors(line):
    found = ask(line)["diagnostics"]
    return {own["code"]: own["message"] for own in found if own["severity"] == "error"}


def run_jobs(folder):
    torch.manual_seed(0)
    sizes = dict(vocab_size=32, hidden_size=8, intermediate_size=12, num_hidden_layers=2)
    heads = dict(num_attention_heads=4, num_key_value_heads=2, head_dim=4)
    config = transformers.Qwen3Config(**sizes, **heads, initializer_range=0.3)
    transformers.Qwen3ForCausalLM(config).save_pretrained("model")
    draw = random.Random(0)
    rows = [json.dumps({"text": draw.choices(range(1, 32), k=6)}) for _ in range(16)]
    (folder / "rows.jsonl").write_text("\n".join(rows))
    (folder / "unwritable").write_text("a file where the captures should go")
    for name, plan in PLANS.items():
        (folder / f"{name}.toml").write_text(CONFIG + plan)
        assert not errors(f"export {name}.toml --save {name}.py")
    assert not errors("export --helper --save shardscope_capture.py")
    launch = "-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 4"
    environment = {**os.environ, "PYTHONPATH": str(folder), "GLOO_SOCKET_IFNAME": "lo"}
    command = [sys.executable, *launch.split(), JOB, folder]
    subprocess.run(command, env=environment, check=True, timeout=600)


def check_sound_jobs(folder):
    for name in PLANS:
        assert ask(f"diff {name}.toml {name} --step 0")["diagnostics"] == [], name
        assert not errors(f"diff {name}.toml {name}"), name
        assert ask(f"tensors {name}-checkpoint --config {name}.toml")["diagnostics"] == [], name
        own, saved = (
            ask(f"run {name}.toml {weights}")["outputs"]
            for weights in ("", f"--set run.weights={name}-checkpoint")
        )
        assert own == saved, name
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
        ("other-norm", "output-differs", "model.layers.1.mlp "),
    ]:
        for expected in ("standard.toml", "standard"):
            found = errors(f"diff {expected} {job}")
            assert words in found.get(code, ""), (expected, job, found)


JOB = pathlib.Path(__file__).resolve().with_name("job.py")
with tempfile.TemporaryDirectory() as scratch:
    where = pathlib.Path(sys.argv[2] if sys.argv[2:] else scratch).resolve()
    os.chdir(where)
    run_jobs(where)
    check_sound_jobs(where)
    check_faults()
print("the sound jobs equal their predictions, and each planted fault is named")
