//! One line of a graph file.

use crate::device::{DType, Scalar, Tensor};
use crate::diagnostic::{Code, Diagnostic, Result, words};
use crate::graph::text::is_word_character;
use crate::graph::{Arg, Args, Fact, Node, Spelling};

const MAX_NESTING: usize = 16;

/// Until a statement is run, a `Node` among its arguments is an index into `uses`.
#[derive(Debug)]
pub struct Statement {
    pub labels: Vec<String>,
    pub uses: Vec<String>,
    pub value: Definition,
}

#[derive(Debug)]
pub enum Definition {
    Input(String, Type),
    GetAttr {
        name: String,
        kind: Type,
        tied_to: Option<String>,
        is_frozen: bool,
    },
    Buffer(String, Fact),
    Constant(Tensor),
    /// A module that is no attribute.
    Class(String),
    /// The receiver, the arguments, and whether it is a layer.
    Call(Node, Args, bool),
    Op(String, Option<Node>, Args, Spelling),
    Return,
}

#[derive(Debug)]
pub enum Type {
    Tensor(Fact),
    Module(String),
}

pub fn bad_graph(message: impl Into<String>) -> Diagnostic {
    Diagnostic::new(Code::BadGraph, message)
}

pub fn parse(line: &str) -> Result<Statement> {
    let mut parser = Parser { rest: line, uses: Vec::new() };
    if parser.eat("return") {
        parser.uses = parser.labels()?;
        parser.end()?;
        return Ok(Statement { labels: Vec::new(), uses: parser.uses, value: Definition::Return });
    }
    let labels = parser.labels()?;
    parser.expect("=")?;
    Ok(Statement { labels, value: parser.value()?, uses: parser.uses })
}

struct Parser<'a> {
    rest: &'a str,
    uses: Vec<String>,
}

impl<'a> Parser<'a> {
    fn eat(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn starts_with(&self, start: char) -> bool {
        self.rest.trim_start().starts_with(start)
    }

    fn expected(&self, what: &str) -> Diagnostic {
        match self.rest.trim().chars().take(16).collect::<String>() {
            end if end.is_empty() => bad_graph(format!("expected {what} at the end of the line")),
            found => bad_graph(format!("expected {what}, found `{found}`")),
        }
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    fn end(&mut self) -> Result<()> {
        if self.eat("#") || self.rest.is_empty() {
            Ok(())
        } else {
            Err(self.expected("the end of the line"))
        }
    }

    /// A name or a number.
    fn word(&mut self, what: &str) -> Result<&'a str> {
        let text = self.rest.trim_start();
        let end = text.find(|c| !is_word_character(c)).unwrap_or(text.len());
        if end == 0 {
            return Err(self.expected(what));
        }
        self.rest = &text[end..];
        Ok(&text[..end])
    }

    fn string(&mut self) -> Result<String> {
        let text = self.rest.trim_start();
        let mut stream = serde_json::Deserializer::from_str(text).into_iter::<String>();
        let string = stream
            .next()
            .and_then(|parsed| parsed.ok())
            .ok_or_else(|| self.expected("text in double quotes"))?;
        self.rest = &text[stream.byte_offset()..];
        Ok(string)
    }

    /// Items with commas between them, up to `close`.
    fn items<T>(
        &mut self,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(item(self)?);
            if !self.eat(",") {
                self.expect(close)?;
                break;
            }
        }
        Ok(items)
    }

    fn label(&mut self) -> Result<&'a str> {
        if self.eat("%") {
            self.word("a name")
        } else {
            Err(self.expected("a name that starts with %"))
        }
    }

    fn labels(&mut self) -> Result<Vec<String>> {
        let mut labels = vec![self.label()?.to_owned()];
        while self.eat(",") {
            labels.push(self.label()?.to_owned());
        }
        Ok(labels)
    }

    fn node(&mut self, label: &str) -> Node {
        self.uses.push(label.to_owned());
        Node(self.uses.len() - 1)
    }

    /// `f32[8,16]`, or a module's class.
    fn kind(&mut self) -> Result<Type> {
        let name = self.word("a type, such as f32[8,16]")?;
        if !self.eat("[") {
            return Ok(Type::Module(name.to_owned()));
        }
        let dtype = DType::parse(name).ok_or_else(|| bad_graph(format!("`{name}` is no dtype")))?;
        let size = |parser: &mut Self| {
            let word = parser.word("a size")?;
            word.parse().map_err(|_| bad_graph(format!("`{word}` is no size")))
        };
        Ok(Type::Tensor(Fact { dtype, shape: self.items("]", size)? }))
    }

    fn value(&mut self) -> Result<Definition> {
        if self.starts_with('%') {
            let (label, method) = self
                .label()?
                .rsplit_once('.')
                .ok_or_else(|| self.expected("a method, as in %x.view(-1)"))?;
            let receiver = self.node(label);
            self.expect("(")?;
            return Ok(Definition::Op(
                method.to_owned(),
                Some(receiver),
                self.args()?,
                Spelling::Function,
            ));
        }
        let name = self.word("an op")?;
        self.expect("(")?;
        match name {
            "Input" => {
                let name = self.word("the input's name")?.to_owned();
                self.expect(")")?;
                Ok(Definition::Input(name, self.kind()?))
            }
            "GetAttr" => {
                self.expect("%self")?;
                self.expect(",")?;
                let name = self.string()?;
                self.expect(")")?;
                let kind = match self.kind()? {
                    Type::Tensor(fact) if self.eat("buffer") => {
                        return self.end().map(|()| Definition::Buffer(name, fact));
                    }
                    kind => kind,
                };
                let tied_to = self.eat("tied").then(|| self.string()).transpose()?;
                let is_frozen = self.eat("frozen");
                self.end().map(|()| Definition::GetAttr { name, kind, tied_to, is_frozen })
            }
            "Constant" => match self.kind()? {
                Type::Module(class) => Ok(Definition::Class(class)),
                Type::Tensor(fact) => self.constant(fact).map(Definition::Constant),
            },
            "CallMethod" => {
                let label = self.label()?;
                let receiver = self.node(label);
                self.expect(",")?;
                let method = self.word("a method")?;
                self.expect(")")?;
                self.expect("(")?;
                let args = self.args()?;
                Ok(match method {
                    "__call__" => Definition::Call(
                        receiver,
                        args,
                        self.rest.split_whitespace().any(|word| word == "layer"),
                    ),
                    _ => {
                        Definition::Op(method.to_owned(), Some(receiver), args, Spelling::Function)
                    }
                })
            }
            _ => {
                let spelling = if name == name.to_uppercase() {
                    Spelling::Operator
                } else {
                    Spelling::Function
                };
                Ok(Definition::Op(name.to_lowercase(), None, self.args()?, spelling))
            }
        }
    }

    fn constant(&mut self, Fact { dtype, shape }: Fact) -> Result<Tensor> {
        self.expect("[")?;
        let scalar = |parser: &mut Self| match parser.arg(MAX_NESTING)? {
            Arg::Bool(flag) => Ok(Scalar::Bool(flag)),
            Arg::Int(n) => Ok(Scalar::Int(n)),
            Arg::Float(x) if dtype.is_float() => Ok(Scalar::Float(x)),
            _ => Err(bad_graph(format!("a value of this constant is no {dtype}"))),
        };
        let values = self.items("]", scalar)?;
        if shape.iter().try_fold(1usize, |n, &size| n.checked_mul(size)) != Some(values.len()) {
            return Err(bad_graph(format!(
                "{} cannot fill {}",
                words::count(values.len(), "value"),
                words::dims(&shape)
            )));
        }
        Ok(Tensor::from_scalars(dtype, shape, values.into_iter()))
    }

    fn args(&mut self) -> Result<Args> {
        let mut args = Args::default();
        self.items(")", |parser| {
            let before = parser.rest;
            match parser.word("").ok().filter(|_| parser.eat("=")) {
                Some(name) => args.named.push((name.to_owned(), parser.arg(0)?)),
                None => {
                    parser.rest = before;
                    args.positional.push(parser.arg(0)?);
                }
            }
            Ok(())
        })?;
        Ok(args)
    }

    fn arg(&mut self, depth: usize) -> Result<Arg> {
        if self.starts_with('%') {
            let label = self.label()?;
            return Ok(Arg::Node(self.node(label)));
        } else if self.starts_with('"') {
            return self.string().map(Arg::Text);
        } else if depth < MAX_NESTING && self.eat("[") {
            return self.items("]", |parser| parser.arg(depth + 1)).map(Arg::List);
        } else if depth < MAX_NESTING && self.eat("{") {
            let entry = |parser: &mut Self| {
                let key = parser.string()?;
                parser.expect(":")?;
                Ok((key, parser.arg(depth + 1)?))
            };
            return self.items("}", entry).map(Arg::Dict);
        }
        match self.word("an argument")? {
            "None" => Ok(Arg::None),
            "True" | "true" => Ok(Arg::Bool(true)),
            "False" | "false" => Ok(Arg::Bool(false)),
            word => {
                word.parse().map(Arg::Int).or_else(|_| word.parse().map(Arg::Float)).map_err(|_| {
                    bad_graph(format!("`{word}` is no number"))
                        .help(format!("a tensor is %{word}, and text is \"{word}\""))
                })
            }
        }
    }
}
