//! Reading: the statements are run on a tracer, as a model's code would be.

use std::collections::HashMap;
use std::iter::Peekable;
use std::path::Path;

use super::syntax::{self, Definition, Statement, Type, bad_graph};
use super::{HEADER, VERSION};
use crate::diagnostic::{Code, Diagnostic, Location, Result, words};

use crate::graph::{Arg, Args, Callee, Graph, Module, Node, Tracer};

const MAX_DEPTH: usize = 64;

/// A statement, with its body if it calls a module.
struct Line {
    at: Location,
    statement: Statement,
    body: Vec<Line>,
}

struct Body<'a> {
    class: &'a str,
    lines: &'a [Line],
}

#[derive(Clone, Copy)]
enum Bound<'a> {
    Tensor(Node),
    /// Its name, if it is an attribute, and its class.
    Module(Option<&'a str>, &'a str),
}

impl Graph {
    pub(crate) fn from_file(path: &Path, text: &str) -> Result<Self> {
        let located = text.lines().zip(1..).map(|(line, number)| {
            let indent = line.len() - line.trim_start().len();
            (line, Location::line(path, number).quoting(line, indent..line.len()))
        });
        let mut lines = located
            .filter(|(line, _)| !line.trim().is_empty() && !line.trim_start().starts_with('#'))
            .peekable();
        if let Some((header, at)) = lines.next_if(|(line, _)| line.trim_start().starts_with(HEADER))
        {
            let version = header.trim()[HEADER.len()..].trim();
            if version != VERSION.to_string() {
                let message =
                    format!("this program reads graph files of version {VERSION}, not `{version}`");
                return Err(Diagnostic::new(Code::Unsupported, message)
                    .at(&at)
                    .help("upgrade shardscope"));
            }
        }
        let lines = body(&mut lines, 0, &Location::file(path))?;
        let (mut class, mut inputs) = ("Graph", Vec::new());
        for line in &lines {
            match &line.statement.value {
                Definition::Input(_, Type::Module(module_class)) => class = module_class,
                Definition::Input(name, Type::Tensor(fact)) => {
                    inputs.push((&name[..], fact.dtype, &fact.shape[..]))
                }
                _ => {}
            }
        }
        Self::trace(&Body { class, lines: &lines }, &inputs)
            .map_err(|error| error.at(&Location::file(path)))
    }
}

/// The lines up to a `return`. Indentation is only for the eye.
fn body<'a>(
    lines: &mut Peekable<impl Iterator<Item = (&'a str, Location)>>,
    depth: usize,
    start: &Location,
) -> Result<Vec<Line>> {
    let mut parsed_lines = Vec::new();
    while let Some((text, at)) = lines.next() {
        let statement = syntax::parse(text).map_err(|error| error.at(&at))?;
        let is_last = matches!(statement.value, Definition::Return);
        let inner = match statement.value {
            Definition::Call(..) if depth < MAX_DEPTH => body(lines, depth + 1, &at)?,
            Definition::Call(..) => {
                return Err(Diagnostic::new(
                    Code::OverLimit,
                    format!("modules may nest {MAX_DEPTH} deep"),
                )
                .at(&at));
            }
            _ => Vec::new(),
        };
        parsed_lines.push(Line { at, statement, body: inner });
        if is_last {
            return match lines.peek().filter(|_| depth == 0) {
                Some((_, at)) => {
                    Err(bad_graph("this line comes after the model's `return`").at(at))
                }
                None => Ok(parsed_lines),
            };
        }
    }
    Err(bad_graph("there is no `return` to end this").at(start).help("add one, such as: return %y"))
}

impl Module for Body<'_> {
    fn class(&self) -> &str {
        self.class
    }

    fn forward(&self, t: &mut Tracer, args: &Args) -> Result<Vec<Node>> {
        let (mut scope, mut inputs, mut last) =
            (HashMap::new(), args.all_nodes().into_iter(), Vec::new());
        for line in self.lines {
            let labels = &line.statement.labels;
            last = line.run(t, &scope, &mut inputs).map_err(|error| error.at(&line.at))?;
            if !labels.is_empty() && labels.len() != last.len() {
                let message = format!(
                    "it gives {}, for {}",
                    words::count(last.len(), "output"),
                    words::count(labels.len(), "name")
                );
                return Err(bad_graph(message).at(&line.at));
            }
            scope.extend(labels.iter().map(String::as_str).zip(last.iter().copied()));
        }
        Ok(last
            .into_iter()
            .filter_map(|bound| if let Bound::Tensor(node) = bound { Some(node) } else { None })
            .collect())
    }
}

impl Line {
    fn run<'a>(
        &'a self,
        t: &mut Tracer,
        scope: &HashMap<&str, Bound<'a>>,
        inputs: &mut impl Iterator<Item = Node>,
    ) -> Result<Vec<Bound<'a>>> {
        let Statement { uses, value, .. } = &self.statement;
        let lookup = |Node(index): Node| {
            scope.get(&uses[index][..]).copied().ok_or_else(|| {
                bad_graph(format!(
                    "%{} is not defined before this line, in this module",
                    uses[index]
                ))
            })
        };
        let tensor = |node: Node| match lookup(node)? {
            Bound::Tensor(bound) => Ok(bound),
            Bound::Module(..) => {
                Err(bad_graph(format!("%{} is a module, where a tensor is needed", uses[node.0])))
            }
        };
        let bind = |args: &Args| {
            let (mut args, mut outcome) = (args.clone(), Ok(()));
            args.for_each_leaf(&mut |_, leaf| {
                if let Arg::Node(node) = leaf {
                    tensor(*node).map_or_else(|error| outcome = Err(error), |bound| *node = bound);
                }
            });
            outcome.map(|()| args)
        };
        let nodes = match value {
            Definition::Input(_, Type::Module(class)) | Definition::Class(class) => {
                return Ok(vec![Bound::Module(None, class)]);
            }
            Definition::GetAttr { name, kind: Type::Module(class), .. } => {
                return Ok(vec![Bound::Module(Some(name), class)]);
            }
            Definition::Input(..) => vec![
                inputs
                    .next()
                    .ok_or_else(|| bad_graph("the call has no argument left for this input"))?,
            ],
            Definition::GetAttr { name, kind: Type::Tensor(fact), tied_to, is_frozen } => {
                let node = t.weight(name, fact.dtype, &fact.shape, tied_to.as_deref())?;
                t.set_frozen(node, *is_frozen);
                vec![node]
            }
            Definition::Buffer(name, fact) => vec![t.buffer(name, fact.dtype, &fact.shape)?],
            Definition::Constant(tensor) => vec![t.constant(tensor.clone())],
            Definition::Op(name, receiver, args, spelling) => {
                t.call_op(name, receiver.map(tensor).transpose()?, bind(args)?, *spelling)?
            }
            Definition::Call(receiver, args, is_layer) => {
                let Bound::Module(name, class) = lookup(*receiver)? else {
                    return Err(bad_graph("only a module can be called"));
                };
                let callee = name.map_or(Callee::Untraced, |name| Callee::Attribute {
                    name,
                    is_layer: *is_layer,
                });
                t.call_module(callee, &Body { class, lines: &self.body }, bind(args)?)?
            }
            Definition::Return => (0..uses.len()).map(Node).map(tensor).collect::<Result<_>>()?,
        };
        Ok(nodes.into_iter().map(Bound::Tensor).collect())
    }
}
