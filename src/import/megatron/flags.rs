//! The command that launches Megatron, as keys.

use std::collections::HashMap;

use indexmap::IndexMap;

use crate::config::{Entry, Kind, Override, Value};
use crate::diagnostic::{Code, Diagnostic, Located, Location, Result};
use crate::import::job::Job;
use crate::import::keys::Keys;
use crate::import::shell::{Script, Word};

const TELLING_FLAGS: [&str; 3] =
    ["--micro-batch-size", "--num-layers", "--tensor-model-parallel-size"];
const OTHER_LAUNCHERS: [&str; 4] = ["trl", "axolotl", "llamafactory-cli", "accelerate"];
/// The flags that take several values.
const LISTS: [&str; 2] = ["data-path", "train-data-path"];
/// The flags that are read and take no value, so that a word after one of them is something else.
const SWITCHES: &str = "bf16 fp16 swiglu disable-bias-linear add-qkv-bias qk-layernorm mock-data \
    untie-embeddings-and-output-weights group-query-attention sequence-parallel eod-mask-loss \
    use-distributed-optimizer reset-position-ids use-flash-attn use-mcore-models overlap-grad-reduce \
    overlap-param-gather log-throughput";

pub struct Command {
    /// The words before the Python file.
    launcher: Vec<Word>,
    pub flags: Keys,
    pub at: Location,
}

/// Where each is written, and its values.
type Flags = IndexMap<String, (Location, Vec<Word>)>;

fn flag_name(word: &Word) -> Option<&str> {
    word.text.strip_prefix("--").filter(|name| !name.is_empty())
}

/// Each flag with its values, of which the last wins. Also gives the words before the first flag.
fn by_flag(words: &[Word]) -> (Flags, &[Word]) {
    let first = words.iter().position(|word| flag_name(word).is_some()).unwrap_or(words.len());
    let mut flags = IndexMap::new();
    for group in words[first..].chunk_by(|_, next| flag_name(next).is_none()) {
        let (flag, mut values) = (&group[0], group[1..].to_vec());
        let written = flag_name(flag).unwrap_or_default();
        let (name, joined) =
            written.split_once('=').map_or((written, None), |(name, it)| (name, Some(it)));
        values.splice(0..0, joined.map(|text| Word { text: text.to_owned(), ..flag.clone() }));
        flags.insert(name.replace('_', "-"), (flag.at.clone(), values));
    }
    (flags, &words[..first])
}

fn value_of(word: &Word) -> Value {
    let text = &word.text;
    let number = text.parse().map(Kind::Int).or(text.parse().map(Kind::Float)).ok();
    let number = number.filter(|_| text.contains(|c: char| c.is_ascii_digit()));
    Value::new(number.unwrap_or_else(|| Kind::Text(text.clone())), word.at.clone())
}

fn unknown_value(flag: &str, word: &Word) -> Option<Diagnostic> {
    let unknown = word.unknown.as_ref()?;
    let message = format!("the value of `--{flag}` is not known, since {}", unknown.why);
    let help =
        format!("supply it with --set {}=VALUE", unknown.variable.as_deref().unwrap_or(flag));
    Some(Diagnostic::new(Code::UnknownValue, message).at(&unknown.at).help(help))
}

impl Command {
    /// Those of `changes` that name no variable of the script set a flag.
    pub fn find(job: &mut Job, script: &Script, changes: &[&Override]) -> Result<Self> {
        let is_telling = |word: &Word| {
            TELLING_FLAGS.iter().any(|flag| word.text.split('=').next() == Some(flag))
        };
        let is_entry = |word: &Word| word.text.ends_with(".py");
        let is_launch = |words: &&Vec<Word>| {
            let runs_python =
                words[0].text.contains("python") || words[0].text.contains("torchrun");
            words.iter().any(is_telling)
                || (runs_python
                    && words.iter().any(|it| is_entry(it) && it.text.contains("pretrain_")))
        };
        let mut launches =
            script.commands.iter().filter(|words| !words.is_empty()).filter(is_launch);
        let words = launches.next().ok_or_else(|| no_launch(job, script))?;
        if let Some(second) = launches.next() {
            job.assume(
                &second[0].at,
                "the script has several launches, and the first is shown",
                "decide its branches with --set VARIABLE=VALUE",
            );
        }
        let entry = words.iter().position(is_entry);
        if let Some(entry) = entry.map(|it| &words[it]).filter(|it| {
            ["bert", "t5", "mamba", "hybrid", "vlm", "retro"]
                .iter()
                .any(|kind| it.text.ends_with(&format!("pretrain_{kind}.py")))
        }) {
            let fault = Diagnostic::new(
                Code::Unsupported,
                "of Megatron's models, only that of pretrain_gpt.py is read",
            );
            return Err(fault.at(&entry.at).help("describe the job in a .toml config"));
        }
        let start = entry.or(words.iter().position(is_telling)).unwrap_or(0);
        let (mut flags, before) = by_flag(&words[start..]);
        for change in changes.iter().filter(|it| !script.variables.contains(&it.key())) {
            let at = &change.value().at;
            let word = |text: &str| Word { text: text.to_owned(), at: at.clone(), unknown: None };
            let values = change.text().split_whitespace().map(word).collect();
            flags.insert(
                change.key().trim_start_matches('-').replace('_', "-"),
                (at.clone(), values),
            );
        }
        let (mut entries, mut unknown_values) = (Vec::new(), HashMap::new());
        let mut strays = Vec::from_iter(before.iter().skip(1).cloned());
        for (key, (at, mut values)) in flags {
            let is_switch = SWITCHES.split(' ').any(|it| it == key);
            let is_given = at.line.is_none();
            let taken = if LISTS.contains(&&key[..]) {
                values.len()
            } else {
                values.len().min(usize::from(!is_switch || is_given))
            };
            strays.extend(values.drain(taken..));
            unknown_values.extend(
                values.iter().find_map(|it| unknown_value(&key, it)).map(|it| (key.clone(), it)),
            );
            let text = |word: &Word| Value::new(Kind::Text(word.text.clone()), word.at.clone());
            let value = match values.first() {
                _ if LISTS.contains(&&key[..]) => {
                    Value::new(Kind::List(values.iter().map(text).collect()), at.clone())
                }
                Some(word) if word.unknown.is_none() => value_of(word),
                _ => Value::new(Kind::Bool(true), at.clone()),
            };
            entries.push(Entry { key, at, value });
        }
        for unknown in strays.iter().filter_map(|word| word.unknown.as_ref()) {
            let message = format!("the command may have more flags, since {}", unknown.why);
            let help = format!(
                "they are taken to be none; supply them with --set {}=VALUE",
                unknown.variable.as_deref().unwrap_or("FLAG")
            );
            job.problems
                .push(Diagnostic::new(Code::NotModelled, message).at(&unknown.at).help(help));
        }
        let table = Value::new(Kind::Table(entries), job.at.clone());
        let flags = Keys::of(&table, "--")?.with_unknown_values(unknown_values);
        Ok(Self { launcher: words[..start].to_vec(), flags, at: words[0].at.clone() })
    }

    /// torchrun's nodes times its processes on each.
    pub fn gpus(&self) -> Result<Located<usize>> {
        let ask = |why: &str, at: &Location| {
            Diagnostic::new(
                Code::UnknownValue,
                format!("the number of GPUs is not known, since {why}"),
            )
            .at(at)
            .help("pass --gpus N, or type :gpus=N in the panes")
        };
        let (flags, before) = by_flag(&self.launcher);
        let is_plain_python =
            before.first().is_some_and(|it| it.text.contains("python")) && before.len() == 1;
        let mut gpus = Located::new(1_usize, &self.at);
        if !flags.contains_key("nproc-per-node") && !is_plain_python {
            let unknown = self.launcher.iter().find_map(|word| word.unknown.as_ref());
            return Err(unknown
                .map_or(ask("the command has no --nproc_per_node", &self.at), |it| {
                    ask(&it.why, &it.at)
                }));
        }
        for (at, values) in ["nnodes", "nproc-per-node"].iter().filter_map(|name| flags.get(*name))
        {
            let word = values.first().ok_or_else(|| ask("this flag has no value", at))?;
            if let Some(unknown) = &word.unknown {
                return Err(ask(&unknown.why, &unknown.at));
            }
            let count = crate::import::keys::count(&value_of(word));
            let count =
                count.map_err(|_| ask(&format!("`{}` is no count", word.text), &word.at))?;
            gpus = Located::new(gpus.value * count.value, &word.at);
        }
        Ok(gpus)
    }
}

fn no_launch(job: &Job, script: &Script) -> Diagnostic {
    let mut words = script.commands.iter().flatten();
    let other = words.find(|word| OTHER_LAUNCHERS.contains(&&word.text[..]));
    let (message, at, help) = match other {
        Some(word) => (
            format!(
                "this script launches `{}`, and only Megatron-LM's scripts are read",
                word.text
            ),
            &word.at,
            "open the YAML file of its job; --set adds what the script passes as flags",
        ),
        None => (
            "this is a shell script that does not launch Megatron-LM".to_owned(),
            &job.at,
            "open the script that has the flags of pretrain_gpt.py, or a job's YAML file",
        ),
    };
    Diagnostic::new(Code::Unsupported, message).at(at).help(help)
}
