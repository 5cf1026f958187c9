//! The scenarios of `demo_data/`, and what the tour says of each.

use crate::tui::base::event::PaneId;

pub struct Scenario {
    pub file: &'static str,
    pub title: &'static str,
    pub change: Change,
    pub stops: &'static [Stop],
}

/// The one line that is worth changing.
pub struct Change {
    pub key: &'static str,
    pub value: &'static str,
    pub advice: &'static str,
}

pub struct Stop {
    pub pane: PaneId,
    /// As at the prompt, to select what the hint is about.
    pub commands: &'static [&'static str],
    /// The scenario's change is made, as a what-if.
    pub tries_change: bool,
    /// The debugger is let run.
    pub runs: bool,
    /// On a small screen, the details need all of it.
    pub zooms: bool,
    pub hint: &'static str,
}

impl Change {
    pub fn as_what_if(&self) -> String {
        format!("{}={}", self.key, self.value)
    }
}

const fn look(pane: PaneId, commands: &'static [&'static str], hint: &'static str) -> Stop {
    Stop { pane, commands, tries_change: false, runs: false, zooms: false, hint }
}

const fn changed(pane: PaneId, commands: &'static [&'static str], hint: &'static str) -> Stop {
    Stop { tries_change: true, ..look(pane, commands, hint) }
}

const fn zoomed(stop: Stop) -> Stop {
    Stop { zooms: true, ..stop }
}

const fn run(hint: &'static str) -> Stop {
    Stop { runs: true, ..look(PaneId::Graph, &[], hint) }
}

#[rustfmt::skip]
pub const SCENARIOS: [Scenario; 6] = [
    Scenario {
        file: "run.toml",
        title: "A sound 3-D parallel run",
        change: Change { key: "parallel.fsdp", value: "true", advice: "with fsdp = true, each rank holds less" },
        stops: &[
            look(PaneId::Layout, &["tensor q_proj.weight"],
                "A small Llama on 8 ranks, pipeline, data and tensor parallel. Each block is a slice of this weight, \
                 with the ranks that hold it."),
            look(PaneId::Batch, &["step 1 rank 2"],
                "Exactly what rank 2 gets at step 1, and the line that each row came from. [ ] change the step, and \
                 { } the rank."),
            look(PaneId::Graph, &["module 0.self_attn.o_proj"],
                "The traced model, with each tensor's layout and ⇄ the collectives. c runs it sharded and whole, and \
                 compares every expr."),
            zoomed(changed(PaneId::Layout, &["tensor memory"],
                "With FSDP, weights, gradients and optimizer state are halved. Type : to try any key like this, \
                 without touching the file.")),
        ],
    },
    Scenario {
        file: "silent.toml",
        title: "A plan that is silently wrong",
        change: Change {
            key: "plan.\"model.layers.*.self_attn.[kv]_proj\"", value: "\"colwise\"", advice: "with \"colwise\" there, the error goes",
        },
        stops: &[
            look(PaneId::Problems, &[],
                "This plan cuts the queries, but not the keys and values. PyTorch raises nothing, and pairs heads \
                 wrongly. Enter jumps to the op."),
            zoomed(run("The proof: the sharded run stops at the first expr that differs from the whole one. The heat map \
                 is that difference, on this rank.")),
            Stop { tries_change: true, ..run(
                "With k_proj and v_proj cut too, every rank agrees with the unsharded run, at every expr.") },
        ],
    },
    Scenario {
        file: "mapping.toml",
        title: "An invalid dims_mapping",
        change: Change {
            key: "plan.\"**.down_proj.weight\".dims_mapping", value: "[-1, 1]", advice: "[-1, 1] is valid",
        },
        stops: &[
            look(PaneId::Layout, &["tensor down_proj.weight"],
                "One mesh axis cuts both dims of this weight, so most of its blocks would be on no rank. ✗ marks \
                 each tensor that the line reaches."),
            zoomed(changed(PaneId::Layout, &["tensor down_proj.weight"],
                "Mended. Under the picture is the same layout as OneFlow, Paddle, PyTorch and JAX write it.")),
        ],
    },
    Scenario {
        file: "chat.toml",
        title: "A chat set with cut labels",
        change: Change { key: "loader.max_length", value: "128", advice: "with max_length = 128, every reply fits" },
        stops: &[
            zoomed(look(PaneId::Data, &["row 2"],
                "This question is so long that max_length cuts off the whole reply, which is struck out. The row \
                 teaches nothing.")),
            zoomed(look(PaneId::Data, &["row 5"],
                "Here only the end token and a few words are lost, so the model does not learn to stop. Trained \
                 tokens are underlined.")),
            changed(PaneId::Data, &["row 2"], "With room for it, the reply is trained on, and the question stays masked."),
        ],
    },
    Scenario {
        file: "glm.toml",
        title: "GLM multiple choice, mixed with a second task",
        change: Change { key: "loader.keep_one_task", value: "false", advice: "with false, each rank draws its own task" },
        stops: &[
            zoomed(look(PaneId::Data, &["row 1"],
                "A row becomes a cloze, with two position ids for each token and its own attention mask. ← → change \
                 the task.")),
            look(PaneId::Batch, &["rank 1"],
                "Fields gain a dim for the choices. Each step draws one task for all ranks: ] goes on to a batch of \
                 topics."),
            changed(PaneId::Batch, &["rank 1"],
                "Now rank 1 has topics, with 4 choices, while rank 0 has causes, with 2. { goes to rank 0."),
        ],
    },
    Scenario {
        file: "405b.toml",
        title: "A 405B plan on 16,384 ranks",
        change: Change { key: "mesh.shape", value: "[16, 64, 16]", advice: "[16, 64, 16] cuts heads in two" },
        stops: &[
            zoomed(look(PaneId::Layout, &["tensor memory"],
                "Llama 3 405B, planned from its config.json alone: the memory of each stage, against an 80 GiB \
                 device. ↓ shows the collectives.")),
            zoomed(look(PaneId::Layout, &["rank 9001", "tensor 65.mlp.up_proj.weight"],
                "The slice of a weight in layer 65 that rank 9001 holds. It is one of 128 copies, and 8 slices make the whole.")),
            changed(PaneId::Problems, &[],
                "Twice the tensor parallelism would cut the 8 KV heads 16 ways, and the error names the sizes that \
                 work. For your own job: shardscope init."),
        ],
    },
];
