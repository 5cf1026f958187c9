//! `shardscope tensors`.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::output::layout_json;
use super::{Answer, Context, Outcome};
use crate::diagnostic::{Code, Diagnostic, Problems, words};
use crate::exec::Statistics;
use crate::formats::Touched;
use crate::models::{Chunk, elements};
use crate::record::{self, Recorded, Values};
use crate::view::style::{FAINT, PLAIN, STRONG};
use crate::view::tensor::Frame;
use crate::view::text::{Line, line, span, table};
use crate::view::{recorded, values};
use crate::workspace::Needs;

#[derive(clap::Args)]
pub struct Arguments {
    /// A safetensors file or index, or a folder of them or of torch.distributed.checkpoint
    path: PathBuf,
    /// Read the values too, to sum them and to find NaNs
    #[arg(long)]
    stats: bool,
    /// Hold the checkpoint against this config's model and plan
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Draw this tensor's chunks and show its values
    #[arg(long, value_name = "NAME")]
    show: Option<String>,
}

pub fn run(Arguments { path, stats, config, show }: Arguments, context: &Context) -> Outcome {
    let plan = config
        .map(|config| context.load_model(config, Needs::Plan, false))
        .transpose()?
        .map(|snapshot| snapshot.plan)
        .unwrap_or_default();
    let (mut tensors, faults) = record::open_checkpoint(&path, &plan, &Touched::default())?;
    if let Some(name) = &show {
        let nearest =
            words::nearest(name, tensors.iter().take(4000).map(|tensor| tensor.name.as_str()))
                .map(|name| format!("did you mean `{name}`?"));
        tensors.retain(|tensor| tensor.name == *name);
        if tensors.is_empty() {
            return Err(Diagnostic::new(Code::BadArgument, format!("there is no tensor `{name}`"))
                .help(nearest.unwrap_or("leave out --show to list them".to_owned()))
                .into());
        }
    }
    let read = |tensor: &mut Recorded| {
        record::add_statistics(tensor).unwrap_or_else(|error| {
            tensor.findings.push(error);
            None
        })
    };
    let statistics: Vec<_> =
        tensors.iter_mut().map(|tensor| stats.then(|| read(tensor)).flatten()).collect();
    let problems: Problems = faults.into_iter().chain(record::findings(&tensors)).collect();
    let (all, width) = (tensors.iter().zip(&statistics), context.format.width);
    let mut answer = Answer { problems, ..Answer::default() };
    if context.format.json {
        let entry = |(tensor, statistics): (&Recorded, &Option<Statistics>)| {
            (tensor.name.clone(), json(tensor, statistics.as_ref()))
        };
        answer.json = json!({"tensors": all.map(entry).collect::<Value>()});
    } else if show.is_some() {
        answer.text.push(line(
            format!("{}  {}", tensors[0].name, recorded::type_text(&tensors[0])),
            STRONG,
        ));
        answer.text.extend(recorded::detail(
            &tensors[0],
            Frame::printed(None, width, 19),
            usize::MAX,
        ));
    } else {
        let row = |(tensor, statistics): (&Recorded, &Option<Statistics>)| {
            let [layout, mark] = recorded::badge(tensor);
            let summary = statistics.as_ref().map(values::summary).unwrap_or_default();
            let summary = summary.trim_start_matches(&words::dims(&tensor.shape)).trim_start();
            vec![
                span(&tensor.name, PLAIN),
                span(recorded::type_text(tensor), PLAIN),
                span(recorded::pieces(tensor), FAINT),
                layout,
                mark,
                span(summary, PLAIN),
            ]
        };
        let count =
            tensors.iter().map(|tensor| elements(&tensor.shape)).fold(0, usize::saturating_add);
        answer.text = table(all.map(row).collect());
        answer.text.extend([
            Line::default(),
            line(
                format!(
                    "{} with {}",
                    words::count(tensors.len(), "tensor"),
                    words::count(count, "element")
                ),
                STRONG,
            ),
        ]);
    }
    Ok(answer)
}

fn json(tensor: &Recorded, statistics: Option<&Statistics>) -> Value {
    let mut object = json!({"dtype": tensor.dtype, "shape": tensor.shape, "layout": null});
    if let Values::Saved(stored) = &tensor.values {
        let chunk = |Chunk { offset, shape, file, .. }: &Chunk| json!({"offset": offset, "shape": shape, "file": file.to_string_lossy()});
        object["chunks"] = stored.chunks.iter().map(chunk).collect();
    }
    if let Some(sharding) = &tensor.sharding {
        object["layout"] = layout_json(sharding);
        object["mesh"] = sharding.grid().to_string().into();
    }
    if let Some(statistics) = statistics {
        for (key, value) in [
            ("sum", statistics.sum),
            ("mean", statistics.mean()),
            ("min", statistics.min),
            ("max", statistics.max),
        ] {
            object[key] = value.into();
        }
        (object["nans"], object["infinities"]) =
            (statistics.nans.into(), statistics.infinities.into());
    }
    object
}
