//! The scenarios of `demo_data/`, and what the tour says of each.

use crate::tui::base::event::PaneId::{self, Batch, Data, Graph, Layout, Loss, Mesh};

pub struct Scenario {
    pub file: &'static str,
    pub title: &'static str,
    /// The others are reached from the menu.
    pub is_on_tour: bool,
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
    /// Pressed after those.
    pub keys: &'static str,
    pub changed: Changed,
    /// On a small screen, the details need all of it.
    pub zooms: bool,
    pub hint: &'static str,
}

/// Whether the scenario's change is made at a stop, and how.
#[derive(Clone, Copy, PartialEq)]
pub enum Changed {
    No,
    AsWhatIf,
    /// In the demo's own copy of the file.
    BySave {
        from: &'static str,
        to: &'static str,
    },
}

impl Change {
    pub fn as_what_if(&self) -> String {
        format!("{}={}", self.key, self.value)
    }
}

const fn look(
    pane: PaneId,
    commands: &'static [&'static str],
    keys: &'static str,
    hint: &'static str,
) -> Stop {
    Stop { pane, commands, keys, changed: Changed::No, zooms: false, hint }
}

const fn what_if(stop: Stop) -> Stop {
    Stop { changed: Changed::AsWhatIf, ..stop }
}

const fn zoomed(stop: Stop) -> Stop {
    Stop { zooms: true, ..stop }
}

const ONLY_QUERIES: &str = "\"model.layers.*.self_attn.q_proj\" = \"colwise\"";
const ALL_THREE: &str = "\"model.layers.*.self_attn.[qkv]_proj\" = \"colwise\"";

#[rustfmt::skip]
pub const SCENARIOS: [Scenario; 12] = [
    Scenario {
        file: "run.toml",
        title: "A sound job on 8 ranks",
        is_on_tour: true,
        change: Change { key: "parallel.fsdp", value: "true", advice: "with fsdp = true, each rank holds less" },
        stops: &[
            look(Mesh, &[], "",
                "A small Llama on 8 ranks. Each cell is a rank, with the slice of a weight that it holds. Arrows pick \
                 one. Space starts the tour."),
        ],
    },
    Scenario {
        file: "silent.toml",
        title: "A wrong plan that PyTorch runs in silence",
        is_on_tour: true,
        change: Change {
            key: "plan.\"model.layers.*.self_attn.[qkv]_proj\"", value: "\"colwise\"", advice: "write [qkv]_proj there, and save",
        },
        stops: &[
            zoomed(look(Graph, &[], "c",
                "This plan shards the queries, but not the keys and values. PyTorch raises nothing. A run beside the \
                 unsharded model catches it.")),
            Stop { changed: Changed::BySave { from: ONLY_QUERIES, to: ALL_THREE }, ..look(Graph, &[], "c",
                "The tour has saved the file with that line mended. The panes reloaded, and now every rank agrees with \
                 the unsharded run.") },
        ],
    },
    Scenario {
        file: "gradient.toml",
        title: "A wrong gradient under a right loss",
        is_on_tour: true,
        change: Change {
            key: "plan.\"model.layers.*.self_attn.[qk]_norm\"", value: "\"replicated_with_grad_allreduce\"",
            advice: "its last line, without the #, mends this",
        },
        stops: &[
            zoomed(look(Graph, &["break divergence"], "cc",
                "Qwen3 under Llama's plan. The loss is right, but each rank gets only a part of the gradients of q_norm \
                 and k_norm.")),
        ],
    },
    Scenario {
        file: "spike.toml",
        title: "A loss spike, traced to its row",
        is_on_tour: true,
        change: Change { key: "loader.seed", value: "0", advice: "with another seed, the step has other rows" },
        stops: &[
            look(Loss, &[], "",
                "The log of a real fine-tune, with a spike marked. The curve grows while a job runs. Enter opens that \
                 step."),
            look(Loss, &[], "\n",
                "The rows of that step, run through the model and sorted by loss. The top one is garbled. d marks it, \
                 and w saves the others."),
        ],
    },
    Scenario {
        file: "chat.toml",
        title: "A chat set whose replies are cut off",
        is_on_tour: true,
        change: Change { key: "loader.max_length", value: "128", advice: "with max_length = 128, every reply fits" },
        stops: &[
            look(Batch, &["step 1 rank 0"], "",
                "Exactly what rank 0 gets at step 1. max_length cuts off the struck-out tokens: here the whole reply, \
                 so the row teaches nothing."),
        ],
    },
    Scenario {
        file: "experts.toml",
        title: "A mixture of experts, with expert parallel",
        is_on_tour: true,
        change: Change { key: "parallel.ep", value: "3", advice: "with ep = 3, the experts no longer divide" },
        stops: &[
            look(Mesh, &[], "V.",
                "A Mixtral whose 8 experts are spread over 4 ranks. In this all_to_all, each rank sends its tokens to \
                 their experts' ranks."),
            zoomed(look(Graph, &[], "cVV",
                "The real tokens, routed: how many each expert and each rank gets, and the text coloured by expert.")),
        ],
    },
    Scenario {
        file: "405b.toml",
        title: "Llama 3 405B on 16,384 ranks",
        is_on_tour: true,
        change: Change { key: "memory.recompute", value: "true", advice: "with recompute = true, the plan fits" },
        stops: &[
            look(Mesh, &[], "v",
                "Llama 3 405B on 16,384 ranks, planned from its config.json alone. The early stages, marked !, would run \
                 out of their 80 GiB."),
            what_if(look(Mesh, &[], "v",
                "With activations recomputed, every rank fits. Type : to try any key like this, without touching the file.")),
            zoomed(what_if(look(Layout, &["tensor memory"], "",
                "What one rank holds at its peak. That ends the tour: m has more, and `shardscope sft.yaml` opens your \
                 own job."))),
        ],
    },
    Scenario {
        file: "mapping.toml",
        title: "Paddle: an invalid dims_mapping",
        is_on_tour: false,
        change: Change {
            key: "plan.\"**.down_proj.weight\".dims_mapping", value: "[-1, 1]", advice: "[-1, 1] is valid",
        },
        stops: &[
            look(Layout, &["tensor down_proj.weight"], "",
                "One mesh axis shards both dims of this weight, so most of its blocks would be on no rank."),
            zoomed(what_if(look(Layout, &["tensor down_proj.weight"], "i",
                "Mended. Under the picture is the same layout as Paddle, OneFlow, PyTorch and JAX write it."))),
        ],
    },
    Scenario {
        file: "libai.toml",
        title: "LiBai: stages, sbp and placement",
        is_on_tour: false,
        change: Change { key: "fields.labels.placement_idx", value: "0", advice: "with 0, the labels go to the first stage" },
        stops: &[
            look(Batch, &[], "",
                "Each field has an sbp and a placement. The tokens go to the first stage's ranks, and the labels to the \
                 last one's."),
            zoomed(look(Layout, &["tensor schedule"], "",
                "The stages and their microbatches. Under oneflow, layers go to stages by LiBai's rule.")),
        ],
    },
    Scenario {
        file: "images.toml",
        title: "A batch of images",
        is_on_tour: false,
        change: Change { key: "loader.batch_size", value: "2", advice: "try another batch_size" },
        stops: &[
            look(Batch, &[], "", "A field of shape [C,H,W] or [H,W] is drawn as a picture. ] goes to the next step."),
            look(Data, &[], "", "So are images in Parquet, and paths of image files."),
        ],
    },
    Scenario {
        file: "glm.toml",
        title: "GLM: multiple choice",
        is_on_tour: false,
        change: Change { key: "loader.keep_one_task", value: "false", advice: "with false, each rank draws its own task" },
        stops: &[
            zoomed(look(Data, &["row 1"], "",
                "A row becomes a cloze for each choice, with its own attention mask. J scrolls on to its two position \
                 ids for each token.")),
            look(Batch, &["rank 1"], "s",
                "Fields gain a dim for the choices. s has run each choice through the model, and given it a score."),
        ],
    },
    Scenario {
        file: "palm.toml",
        title: "PALM: two tasks in one list of inputs",
        is_on_tour: false,
        change: Change { key: "inputs.task_id", value: "false", advice: "with false, every later slot moves up" },
        stops: &[
            look(Batch, &["step 2"], "a",
                "Each step draws one task. The slots of the other task are stale: they still hold its last batch."),
        ],
    },
];
