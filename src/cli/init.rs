//! `shardscope init`.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::{Answer, Context, Outcome, parse};
use crate::diagnostic::{Code, Diagnostic, words};
use crate::formats;
use crate::layout::Mesh;
use crate::view::style::{ACCENT, PLAIN};
use crate::view::text::{Line, pair};
use crate::workspace::{Draft, Needs, Origin, Workspace, job_as_config};

#[derive(clap::Args)]
#[command(after_help = "Example: shardscope init train.jsonl HuggingFaceTB/SmolLM2-135M-Instruct")]
pub struct Arguments {
    /// A data file, a folder of them or a glob; or alone, another framework's job file
    data: PathBuf,
    /// A model's folder or hub name, or a .pt2 file
    model: Option<PathBuf>,
    /// The mesh, as in dp=2,tp=4 [default: dp=2, and the largest tp up to 8 that the model allows]
    #[arg(long, requires = "model", value_parser = parse::<Mesh>)]
    mesh: Option<Mesh>,
    /// The new file to write
    #[arg(long, value_name = "FILE", default_value = "run.toml")]
    save: PathBuf,
}

fn of_job(job: &Path, save: &Path, context: &Context) -> Outcome {
    let (config, problems) = job_as_config(job, save, &context.overrides)?;
    formats::write_new_text(save, &config)?;
    let (path, width) = (save.to_string_lossy(), context.format.width);
    let open = format!("shardscope {}", shlex::try_quote(&path).unwrap_or_default());
    let text =
        [pair("wrote", &path, PLAIN, width), pair("the panes", open, ACCENT, width)].concat();
    Ok(Answer { text, json: json!({"file": path}), problems })
}

pub fn run(Arguments { data, model, mesh, save }: Arguments, context: &Context) -> Outcome {
    if !formats::has_ending(&save, "toml") {
        let message = format!("{} would not be opened as a config", save.display());
        return Err(Diagnostic::new(Code::BadArgument, message)
            .help("end the name in .toml")
            .into());
    }
    let Some(model) = model else { return of_job(&data, &save, context) };
    let draft = Draft::new(data, model, mesh.as_ref())?;
    formats::write_new_text(&save, &draft.to_toml(&save))?;
    let workspace = Workspace::new(Origin::Config(save.clone()), Vec::new(), None);
    let snapshot = workspace.load(Needs::Both).outcome?;
    let (choice, path) = (&draft.choice, save.to_string_lossy());
    let mesh = words::join(draft.mesh.iter().map(|(name, size)| format!("{name}={size}")), ",");
    let quoted = shlex::try_quote(&path).unwrap_or_default();
    let plan = draft.has_plan.then_some("standard");
    let facts = [
        ("wrote", path.to_string()),
        ("builder", format!("{}, since {}", choice.builder, choice.reason)),
        ("mesh", mesh.clone()),
        ("plan", plan.unwrap_or("none").to_owned()),
    ];
    let width = context.format.width;
    let mut text: Vec<_> =
        facts.into_iter().flat_map(|(label, fact)| pair(label, fact, PLAIN, width)).collect();
    text.push(Line::default());
    text.extend(pair("the panes", format!("shardscope {quoted}"), ACCENT, width));
    text.extend(pair("every check", format!("shardscope check {quoted}"), ACCENT, width));
    let json = json!({"file": path, "builder": choice.builder, "mesh": mesh, "plan": plan});
    Ok(Answer { text, json, problems: snapshot.with_first_batch(snapshot.problems.clone()) })
}
