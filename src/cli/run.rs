//! `shardscope run`.

use std::path::PathBuf;
use std::time::Instant;

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::batch::CursorArguments;
use super::{Answer, Context, Outcome};
use crate::diagnostic::{Code, Diagnostic, Problems, Result, words};
use crate::exec::{self, Run, Side, Statistics};

use crate::plan::{Plan, ValueId};
use crate::view::style::{BAD, GOOD, PLAIN};
use crate::view::text::{Line, pair};
use crate::view::values;
use crate::workspace::{Needs, Prepared, Request, Snapshot};

#[derive(clap::Args)]
pub struct Arguments {
    /// The config file, or a model's folder, file or hub name
    config: PathBuf,
    /// A JSON file of {input name: nested lists}, in place of the batch
    #[arg(long, value_name = "FILE")]
    inputs: Option<PathBuf>,
    /// A module or an expr whose output to report too
    #[arg(long, value_name = "MODULE")]
    watch: Vec<String>,
    #[command(flatten)]
    cursor: CursorArguments,
    /// Run only the first N layers
    #[arg(long, value_name = "N")]
    layers: Option<usize>,
    /// Run a narrow copy with the same head counts, on random weights
    #[arg(long)]
    shrink: bool,
    /// Write the watched outputs, or else the model's, to a new .safetensors or .npy file
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Run it this many more times, to time it with the weights loaded
    #[arg(long, value_name = "N", default_value_t = 0)]
    repeat: usize,
}

pub fn run(arguments: Arguments, context: &Context) -> Outcome {
    let settings = [
        arguments.layers.map(|count| format!("run.layers={count}")),
        arguments.shrink.then(|| "run.shrink=true".to_owned()),
    ];
    let settings =
        settings.into_iter().flatten().map(|text| text.parse()).collect::<Result<Vec<_>>>()?;
    let context = Context { overrides: [&context.overrides[..], &settings].concat(), ..*context };
    let needs = if arguments.inputs.is_some() { Needs::Plan } else { Needs::Both };
    let snapshot = context.load_model(arguments.config.clone(), needs, false)?;
    let mut answer = Answer { problems: snapshot.problems.clone(), ..Answer::default() };
    match report(&snapshot, &arguments, context.format.width, &mut answer) {
        Ok(()) => Ok(answer),
        Err(error) => Err([error].into_iter().chain(answer.problems).collect()),
    }
}

fn watched(plan: &Plan, name: &str) -> Result<ValueId> {
    plan.output_of(name).ok_or_else(|| {
        let nearest =
            words::nearest(name, plan.graph.exprs().take(4000).map(|(_, expr)| expr.name.as_str()));
        Diagnostic::new(Code::BadArgument, format!("there is no module `{name}` to watch")).help(
            nearest.map_or("`shardscope trace` lists them".to_owned(), |name| {
                format!("did you mean `{name}`?")
            }),
        )
    })
}

fn report(
    snapshot: &Snapshot,
    arguments: &Arguments,
    width: usize,
    answer: &mut Answer,
) -> Result<()> {
    let request =
        Request { cursor: arguments.cursor.cursor(), inputs: arguments.inputs.as_deref() };
    let (mut divergence, mut rounding) = (None, 0f64);
    for (index, share) in snapshot.shares(&request, &mut answer.problems)?.into_iter().enumerate() {
        let Prepared { pass, notes, .. } = snapshot.prepare(share)?;
        answer.problems.extend(notes);
        let names = arguments.watch.iter().map(String::as_str).chain([""]);
        let watches = names
            .map(|name| Ok((name, watched(&pass.plan, name)?)))
            .collect::<Result<IndexMap<_, _>>>()?;
        let timed = || {
            let (mut run, started) = (Run::new(pass.clone(), 0), Instant::now());
            run.pinned.extend(watches.values());
            let outcome = run.finish();
            (run, outcome, started.elapsed().as_secs_f64())
        };
        let (run, outcome, seconds) = timed();
        let has_failed = answer.problems.keep(outcome).is_none();
        if index == 0 {
            describe(snapshot, &run, &watches, arguments, width, answer)?;
            answer.json["seconds"] =
                [seconds].into_iter().chain((0..arguments.repeat).map(|_| timed().2)).collect();
        }
        rounding = rounding.max(run.rounding);
        if let Some(found) = run.divergence {
            let (plan, step) = (&pass.plan, pass.plan.flow.step(found.step));
            let earlier = divergence.take().filter(|(at, ..): &(_, Value, _)| *at <= step.expr);
            let (difference, diagnostic) = (found.difference(), found.diagnostic(&pass));
            let json = json!({
                "module": plan.graph.module_path(step.expr),
                "expr": plan.graph.expr(step.expr).name,
                "kind": found.kind_name(),
                "ranks": found.ranks,
                "largest": difference.map(|difference| difference.largest),
                "relative": difference.map(|difference| difference.relative),
            });
            divergence = Some(match earlier {
                // Another dp rank's pass goes wrong at the same place.
                Some((at, mut first, _)) if at == step.expr => {
                    let mut ranks: Vec<usize> =
                        serde_json::from_value(first["ranks"].take()).unwrap_or_default();
                    ranks.extend(&found.ranks);
                    ranks.sort_unstable();
                    first["ranks"] = json!(ranks);
                    (at, first, exec::Divergence { ranks, ..found }.diagnostic(&pass))
                }
                earlier => earlier.unwrap_or((step.expr, json, diagnostic)),
            });
        } else if has_failed {
            answer.json["divergence"] = Value::Null;
            return Ok(());
        }
    }
    let ranks = words::count(snapshot.plan.topology.mesh.ranks(), "rank");
    let (verdict, style) = match &divergence {
        Some((_, json, _)) => (
            format!("departs from the whole run at {}", json["expr"].as_str().unwrap_or_default()),
            BAD,
        ),
        None if snapshot.plan.topology.mesh.ranks() == 1 => {
            ("nothing to compare, on one rank".to_owned(), PLAIN)
        }
        None => (
            format!("equals the whole run on {ranks}, to within {}", words::number(rounding)),
            GOOD,
        ),
    };
    answer.text.splice(0..0, pair("sharded run", verdict, style, width));
    answer.json["rounding"] = rounding.into();
    answer.json["divergence"] = divergence.as_ref().map(|(_, json, _)| json.clone()).into();
    answer.problems = divergence
        .into_iter()
        .map(|(.., diagnostic)| diagnostic)
        .chain(std::mem::take(&mut answer.problems))
        .collect::<Problems>();
    Ok(())
}

/// The outputs and the loss of the whole run.
fn describe(
    snapshot: &Snapshot,
    run: &Run,
    watches: &IndexMap<&str, ValueId>,
    arguments: &Arguments,
    width: usize,
    answer: &mut Answer,
) -> Result<()> {
    let pass = &run.pass;
    let device = if pass.device.is_cpu() {
        "cpu".to_owned()
    } else {
        snapshot.choose_device().device.to_string()
    };
    let is_random = pass.weights.checkpoint().is_none();
    let graph = &pass.plan.graph;
    let shape =
        graph.inputs().next().map(|(_, node)| format!(" on {}", words::dims(graph.shape(node))));
    let replica = pass.replica.map_or(String::new(), |replica| format!(" of dp rank {replica}"));
    let weights = if is_random { "random weights" } else { "its own weights" };
    let ran = format!(
        "{}{}{replica}, with {weights}, in f32 on {device}",
        graph.class,
        shape.unwrap_or_default()
    );
    answer.text.extend(pair("model", ran, PLAIN, width));
    answer.json = json!({
        "device": device,
        "random_weights": is_random,
        "outputs": {},
        "loss": null,
        "token_losses": null,
    });
    let tensors: Vec<_> = watches
        .iter()
        .filter_map(|(&name, &value)| Some((name, run.get(value, Side::Whole).ok()?)))
        .collect();
    for (name, tensor) in &tensors {
        let statistics = Statistics::of(tensor)?;
        let (label, text) = if name.is_empty() {
            ("output", String::new())
        } else {
            ("watch", format!("{name}  "))
        };
        answer.text.extend(pair(label, text + &values::summary(&statistics), PLAIN, width));
        answer.json["outputs"][name] = json!({
            "shape": statistics.shape,
            "mean": statistics.mean(),
            "absmax": statistics.absmax(),
            "first": statistics.first,
            "last": statistics.last,
            "nans": statistics.nans,
            "infinities": statistics.infinities,
        });
        if name.is_empty() && statistics.nans + statistics.infinities > 0 {
            let finding =
                Diagnostic::new(Code::NonFinite, "the model's output has NaNs or infinities");
            answer
                .problems
                .push(finding.help("in the Graph pane, `c` runs to the first expr that has one"));
        }
    }
    if let Some(losses) = run.losses().and_then(|losses| answer.problems.keep(losses)) {
        answer.text.extend(pair("loss", words::number(losses.mean()), PLAIN, width));
        answer.text.push(Line::default());
        let row = run.row_in_slot(&losses, arguments.cursor.cursor().rank, 0);
        answer.text.extend(
            values::token_losses(&losses, row, snapshot.tokenizer(), width).into_iter().take(13),
        );
        answer.json["loss"] = losses.mean().into();
        answer.json["token_losses"] = losses
            .rows
            .iter()
            .map(|row| row.iter().map(|(_, loss)| *loss).collect::<Value>())
            .collect();
    }
    let Some(path) = &arguments.save else { return Ok(()) };
    let wanted =
        tensors.into_iter().filter(|(name, _)| name.is_empty() == arguments.watch.is_empty());
    exec::save(
        path,
        wanted
            .map(|(name, tensor)| {
                (if name.is_empty() { "output" } else { name }.to_owned(), tensor)
            })
            .collect(),
    )
}
