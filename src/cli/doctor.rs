//! `shardscope doctor`.

use std::io::IsTerminal;
use std::num::NonZeroUsize;

use serde_json::{Value, json};

use super::{Answer, Context, Outcome};
use crate::device::{Card, Device, DeviceChoice, Driver};
use crate::diagnostic::{Result, words};
use crate::view::style::{FAINT, GOOD, PLAIN};
use crate::view::text::{Line, pair, span, table};
use crate::workspace::Gpus;
use crate::workspace::doctor::{self, SIZES, Timing, TokenRows};

#[derive(clap::Args)]
pub struct Arguments {
    /// How many random batches to compare
    #[arg(long, default_value_t = 300)]
    cases: usize,
    /// The seed of those batches
    #[arg(long, default_value_t = 0)]
    seed: u32,
    /// How often to time each size; 0 leaves the timing out
    #[arg(long, default_value_t = 21)]
    runs: usize,
}

pub fn run(arguments: Arguments, context: &Context) -> Outcome {
    let choice = context.device.unwrap_or_default();
    let chosen = Gpus::default().choose(choice).insist()?;
    let mut answer = machine(choice, &chosen.device, context.format.width);
    answer.problems.extend(chosen.fallback);
    let outcome = exercise(&arguments, &chosen.device, &mut answer, context.format.width);
    answer.problems.keep(outcome);
    if cfg!(feature = "cuda") && !chosen.device.is_cpu() {
        compare_models(choice, &mut answer, context.format.width);
    }
    Ok(answer)
}

fn compare_models(choice: DeviceChoice, answer: &mut Answer, width: usize) {
    let cases = [
        ("a step", "run.toml", ["forward_difference", "backward_difference"]),
        (
            "with experts",
            "experts.toml",
            ["experts_forward_difference", "experts_backward_difference"],
        ),
    ];
    for (label, config, [forward, backward]) in cases {
        let Some(found) = answer.problems.keep(doctor::compare_step(choice, config)) else {
            continue;
        };
        let [logits, gradients] = [found.logits, found.gradients].map(words::number);
        let verdict = format!(
            "the logits equal the CPU's to within {logits}, and the gradients to within {gradients}"
        );
        answer.text.extend(pair(label, verdict, GOOD, width));
        (answer.json[forward], answer.json[backward]) =
            (found.logits.into(), found.gradients.into());
    }
}

fn machine(choice: DeviceChoice, device: &Device, width: usize) -> Answer {
    let driver = (choice != DeviceChoice::Cpu).then(Driver::find);
    let found = driver.as_ref().and_then(|driver| driver.as_ref().ok());
    let version = found.map(|Driver { version: (major, minor), .. }| format!("{major}.{minor}"));
    let cards = found.map_or(&[][..], |driver| &driver.cards);
    let capability = |card: &Card| format!("{}.{}", card.capability.0, card.capability.1);
    let term = std::env::var("TERM").ok();
    let size =
        std::io::stdout().is_terminal().then(crossterm::terminal::size).and_then(|size| size.ok());
    let cores = rayon::current_num_threads();

    let mut facts = vec![(
        "shardscope".to_owned(),
        format!("{}, on {}", env!("CARGO_PKG_VERSION"), words::count(cores, "core")),
    )];
    let window = size.map_or("output is not a terminal".to_owned(), |(columns, rows)| {
        format!("{columns} x {rows}")
    });
    facts.push((
        "terminal".to_owned(),
        format!("TERM={}, {window}", term.as_deref().unwrap_or_default()),
    ));
    facts.push((
        "driver".to_owned(),
        match (&driver, &version) {
            (_, Some(version)) => format!("runs CUDA {version}"),
            (Some(Err(reason)), _) => reason.message.clone(),
            _ => "not looked for".to_owned(),
        },
    ));
    for (ordinal, card) in cards.iter().enumerate() {
        facts.push((
            format!("cuda:{ordinal}"),
            format!(
                "{}, compute capability {}, {}",
                card.name,
                capability(card),
                words::bytes(card.memory)
            ),
        ));
    }
    facts.push(("in use".to_owned(), device.to_string()));
    let devices = cards.iter().map(
        |card| json!({"name": card.name, "capability": capability(card), "bytes": card.memory}),
    );
    let json = json!({
        "version": env!("CARGO_PKG_VERSION"),
        "cores": cores,
        "terminal": {"term": term, "size": size},
        "driver": version,
        "devices": devices.collect::<Value>(),
        "device": device.to_string(),
        "fields_compared": 0,
        "forward_difference": null,
        "timings": [],
    });
    Answer {
        text: facts
            .into_iter()
            .flat_map(|(label, fact)| pair(&label, fact, PLAIN, width))
            .collect(),
        json,
        ..Answer::default()
    }
}

fn exercise(
    &Arguments { cases, seed, runs }: &Arguments,
    device: &Device,
    answer: &mut Answer,
    width: usize,
) -> Result<()> {
    let gpu = Some(device).filter(|device| !device.is_cpu());
    let runs = NonZeroUsize::new(runs);
    let timed: Vec<_> = runs
        .iter()
        .flat_map(|_| SIZES)
        .map(|(rows, length)| TokenRows::new(rows, length, seed))
        .collect();
    if let Some(gpu) = gpu {
        let fields = doctor::compare(gpu, seed, cases)?
            + timed.iter().map(|rows| rows.compare(gpu)).sum::<Result<usize>>()?;
        let verdict = format!(
            "{} of {} batches equal the CPU's, bit for bit",
            words::count(fields, "field"),
            cases + timed.len()
        );
        answer.text.extend(pair("comparison", verdict, GOOD, width));
        answer.json["fields_compared"] = fields.into();
    }
    let Some(runs) = runs else { return Ok(()) };
    let headings =
        ["rows x tokens".to_owned(), "cpu".to_owned()].into_iter().chain(gpu.into_iter().flat_map(
            |gpu| [gpu.to_string(), "of which upload and kernel".to_owned(), "uploaded".to_owned()],
        ));
    let (mut lines, mut timings) =
        (vec![headings.map(|heading| span(heading, FAINT)).collect()], Vec::new());
    for (rows, (count, length)) in timed.iter().zip(SIZES) {
        let (on_cpu, on_gpu) = (
            rows.time(&Device::cpu(), runs.get())?,
            gpu.map(|gpu| rows.time(gpu, runs.get())).transpose()?,
        );
        let gpu_cells = on_gpu.iter().flat_map(|t| {
            [
                words::duration(t.total),
                words::duration(t.from_packed),
                words::bytes(t.uploaded_bytes),
            ]
        });
        let cells = [format!("{count} x {length}"), words::duration(on_cpu.total)]
            .into_iter()
            .chain(gpu_cells);
        lines.push(cells.map(|cell| span(cell, PLAIN)).collect());
        let gpu = on_gpu.map(|Timing { total, from_packed, uploaded_bytes }| {
            json!({
                "seconds": total.as_secs_f64(),
                "from_packed_seconds": from_packed.as_secs_f64(),
                "uploaded_bytes": uploaded_bytes,
            })
        });
        let lengths: Vec<_> = rows.0.iter().map(|row| row.len()).collect();
        let cpu = json!({"seconds": on_cpu.total.as_secs_f64()});
        timings.push(json!({"lengths": lengths, "cpu": cpu, "gpu": gpu}));
    }
    answer.text.push(Line::default());
    answer.text.extend(table(lines));
    answer.json["timings"] = timings.into();
    Ok(())
}
