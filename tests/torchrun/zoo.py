"""Trains the zoo's tiny models with exported plans, beside the unsharded transformers model.

Usage: zoo.py PROGRAM [CASE...], which runs every case if none is named. closed_loop.py runs QUICK.
"""

import collections
import json
import math
import pathlib
import subprocess
import sys
import tempfile

from harness import torchrun

ZOO = pathlib.Path(__file__).resolve().parents[1] / "fixtures/zoo"
STANDARD, FSDP = 'plan = "standard"\n', "fsdp = true\n"
MASKED, CONTIGUOUS = 'ep_exchange = "all_reduce"\n', 'context_balance = "contiguous"\n'
RECOMPUTE = "[memory]\nrecompute = true\n"
# Each case's model, its mesh, and what follows [parallel] in its config.
CASES = {
    "latent": ("deepseek_v3", "dp=2 tp=2", STANDARD),
    "latent-fsdp": ("deepseek_v3", "dp=2 tp=2", STANDARD + FSDP + RECOMPUTE),
    "transformers": ("deepseek_v3", "dp=2 tp=2", 'plan = "transformers"\nep = 4'),
    "sinks": ("gpt_oss", "dp=2 tp=2", STANDARD + FSDP),
    "packed": ("glm4", "dp=2 tp=2", STANDARD),
    "packed-sequence": ("phi3", "dp=2 tp=2", 'plan = "sequence"'),
    "sent": ("mixtral", "dp=4", "ep = 2"),
    "sent-fsdp": ("qwen3_moe", "dp=4", FSDP + "ep = 2\n" + RECOMPUTE),
    "sent-hsdp": ("olmoe", "dp_replicate=2 dp_shard=2", FSDP + "ep = 2"),
    "sent-tp": ("gpt_oss", "dp=2 tp=2", STANDARD + FSDP + "ep = 4"),
    "sent-frozen": ("mixtral", "dp=4", FSDP + 'ep = 4\nfrozen = ["**.experts.*"]'),
    "sent-lopsided": ("deepseek_v3", "dp=4", "ep = 4"),
    "masked": ("qwen2_moe", "dp=2 tp=2", STANDARD + MASKED + "ep = 2"),
    "masked-lopsided": ("deepseek_v3", "dp=2 tp=2", STANDARD + FSDP + MASKED + "ep = 2"),
    "ring": ("granite", "cp=4", ""),
    "ring-contiguous": ("granite", "dp=2 cp=2", FSDP + CONTIGUOUS + RECOMPUTE),
    "ring-sequence": ("granite", "cp=2 tp=2", 'plan = "sequence"\n' + FSDP),
    "gathered": ("qwen3_moe", "dp=2 cp=2", FSDP + 'context = "all_gather"\nep = 2'),
    "gathered-contiguous": ("granite", "cp=4", 'context = "all_gather"\n' + CONTIGUOUS),
    "gathered-latent": ("deepseek_v3", "cp=2 tp=2", STANDARD + 'context = "all_gather"'),
    "sent-stages": ("mixtral", "dp=2 pp=2", FSDP + "ep = 2"),
    "three-axes": ("qwen3_moe", "dp=2 cp=2 tp=2", STANDARD + FSDP + "ep = 4"),
    "ring-hsdp": ("granite", "dp_replicate=2 dp_shard=2 cp=2", FSDP),
    "within": ("mixtral", "dp=8", FSDP + "ep = 4"),
}
QUICK = ["latent", "packed", "sent-lopsided", "sent-tp", "masked", "ring", "gathered"]
# The first runs no pipeline. In the others, `plan` counts one FSDP collective for a layer's
# experts and its other weights, where the job makes two.
COUNTED_OTHERWISE = ["sent-stages", "masked-lopsided", "sent-hsdp"]
CONFIG = """
mesh = {{ names = {names}, shape = {shape} }}
model.path = {path}
tokenizer.special = {{ eos = 0 }}
loader = {{ batch_size = 1, max_length = 8 }}
[parallel]
"""


def mesh_of(case):
    return {axis: int(size) for axis, size in (it.split("=") for it in CASES[case][1].split())}


def ask(program, *words):
    done = subprocess.run([program, *words, "--json"], capture_output=True, text=True)
    assert done.returncode == 0, (words, done.stdout)
    return json.loads(done.stdout)


def export(program, folder, cases):
    """Writes what zoo_job.py reads."""
    for case in cases:
        (model, _, settings), mesh = CASES[case], mesh_of(case)
        fields = dict(names=list(mesh), shape=list(mesh.values()), path=str(ZOO / model))
        text = CONFIG.format(**{key: json.dumps(value) for key, value in fields.items()})
        (folder / f"zoo-{case}.toml").write_text(text + settings)
        ask(program, "export", folder / f"zoo-{case}.toml", "--save", folder / f"zoo-{case}.py")


def check_collectives(program, folder, cases):
    differences = []
    for case in (case for case in cases if case not in COUNTED_OTHERWISE):
        step = ask(program, "plan", folder / f"zoo-{case}.toml")["step"]
        planned = {phase: collections.Counter(it["counts"]) for phase, it in step.items()}
        planned["backward"] += planned["grad_reductions"]
        for phase, counts in json.loads((folder / f"zoo-{case}.json").read_text()).items():
            made = collections.Counter(counts)
            if phase == "backward" and FSDP not in CASES[case][2]:
                # `plan` counts a reduction for each layer, and the job makes one for each weight.
                del made["all_reduce"], planned[phase]["all_reduce"]
            if made != planned[phase]:
                differences.append((case, phase, +planned[phase], made))
    assert not differences, differences


if __name__ == "__main__":
    program, cases = pathlib.Path(sys.argv[1]).resolve(), sys.argv[2:] or list(CASES)
    with tempfile.TemporaryDirectory() as scratch:
        export(program, pathlib.Path(scratch), cases)
        for ranks in sorted({math.prod(mesh_of(case).values()) for case in cases}):
            torchrun("zoo_job.py", scratch, ranks)
        check_collectives(program, pathlib.Path(scratch), cases)
    print("each exported plan trains as the unsharded model does")
