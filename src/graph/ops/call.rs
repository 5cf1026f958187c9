//! Arguments bound to an op's parameters, as Python binds them.

use crate::device::DType;
use crate::diagnostic::{Diagnostic, Result, words};
use crate::graph::rule::{Given, bad_operands};
use crate::graph::{Arg, Args, Graph, Node};

pub struct Call<'a> {
    pub(super) bound: &'a [(&'static str, Arg)],
    pub(super) graph: &'a Graph,
}

fn expected(name: &str, what: &str) -> Diagnostic {
    bad_operands(format!("`{name}` must be {what}"))
}

pub fn bind(
    parameters: &[&'static str],
    receiver: Option<Node>,
    args: &Args,
) -> Result<Vec<(&'static str, Arg)>> {
    let mut positional = receiver.map(Arg::Node).into_iter().chain(args.positional.iter().cloned());
    let mut bound = Vec::new();
    for &parameter in parameters {
        let Some(first) = positional.next() else { break };
        bound.push(match (parameter.strip_prefix('*'), first) {
            (Some(name), list @ Arg::List(_)) => (name, list),
            (Some(name), first) => {
                (name, Arg::List([first].into_iter().chain(&mut positional).collect()))
            }
            (None, first) => (parameter, first),
        });
    }
    if positional.next().is_some() {
        return Err(bad_operands(format!(
            "too many arguments for ({})",
            words::join(parameters, ", ")
        )));
    }
    for (name, arg) in &args.named {
        let parameter = parameters.iter().map(|p| p.trim_start_matches('*')).find(|p| p == name);
        match parameter.filter(|p| bound.iter().all(|(taken, _)| taken != p)) {
            Some(parameter) => bound.push((parameter, arg.clone())),
            None => {
                return Err(bad_operands(format!("`{name}` is no parameter, or is given twice")));
            }
        }
    }
    Ok(bound)
}

impl<'a> Call<'a> {
    pub fn get(&self, name: &str) -> Option<&Arg> {
        self.bound
            .iter()
            .find(|(key, arg)| *key == name && !matches!(arg, Arg::None))
            .map(|(_, arg)| arg)
    }

    fn given(&self, name: String, arg: Option<&Arg>) -> Result<Given<'a>> {
        if let Some(&Arg::Node(node)) = arg
            && let Some(fact) = self.graph.fact(node)
        {
            return Ok(Given { name, node, fact });
        }
        Err(expected(&name, "a tensor"))
    }

    pub fn tensor(&self, name: &str) -> Result<Given<'a>> {
        self.given(name.to_owned(), self.get(name))
    }

    pub fn optional_tensor(&self, name: &str) -> Result<Option<Given<'a>>> {
        self.get(name).map(|_| self.tensor(name)).transpose()
    }

    /// A tensor of at least one dim, and the number of its last.
    pub fn with_last_dim(&self, name: &str) -> Result<(Given<'a>, usize)> {
        let given = self.tensor(name)?;
        let last = given.fact.shape.len().checked_sub(1);
        Ok((given, last.ok_or_else(|| expected(name, "more than a scalar"))?))
    }

    pub fn indices(&self, name: &str) -> Result<Given<'a>> {
        let given = self.tensor(name)?;
        match given.fact.dtype {
            dtype if dtype.is_float() => Err(expected(name, &format!("integers, not {dtype}"))),
            _ => Ok(given),
        }
    }

    /// A tensor that must have `N` dims, and their sizes.
    pub fn sized<const N: usize>(&self, name: &str) -> Result<(Given<'a>, [usize; N])> {
        let given = self.tensor(name)?;
        let sizes = given.fact.shape[..]
            .try_into()
            .map_err(|_| expected(name, &format!("{N}-dimensional")))?;
        Ok((given, sizes))
    }

    pub fn tensors(&self, name: &str) -> Result<Vec<Given<'a>>> {
        match self.get(name) {
            Some(Arg::List(items)) if !items.is_empty() => items
                .iter()
                .enumerate()
                .map(|(i, item)| self.given(format!("{name}{i}"), Some(item)))
                .collect(),
            _ => Err(expected(name, "a list of tensors")),
        }
    }

    pub fn flag(&self, name: &str) -> Result<bool> {
        match self.get(name) {
            None => Ok(false),
            Some(Arg::Bool(flag)) => Ok(*flag),
            Some(_) => Err(expected(name, "True or False")),
        }
    }

    pub fn size(&self, name: &str) -> Result<usize> {
        match self.get(name) {
            Some(&Arg::Int(n)) if n > 0 => Ok(n as usize),
            _ => Err(expected(name, "a positive integer")),
        }
    }

    pub fn number(&self, name: &str) -> Result<Option<f64>> {
        match self.get(name) {
            None => Ok(None),
            Some(&Arg::Float(x)) => Ok(Some(x)),
            Some(&Arg::Int(n)) => Ok(Some(n as f64)),
            Some(&Arg::Bool(flag)) => Ok(Some(flag.into())),
            Some(_) => Err(expected(name, "a number")),
        }
    }

    pub fn int(&self, name: &str) -> Result<Option<i64>> {
        match self.get(name) {
            None => Ok(None),
            Some(&Arg::Int(n)) => Ok(Some(n)),
            Some(_) => Err(expected(name, "an integer")),
        }
    }

    pub fn text(&self, name: &str) -> Result<Option<&str>> {
        match self.get(name) {
            None => Ok(None),
            Some(Arg::Text(text)) => Ok(Some(text)),
            Some(_) => Err(expected(name, "text")),
        }
    }

    pub fn dtype(&self, name: &str) -> Result<DType> {
        match self.get(name) {
            Some(Arg::Text(text)) => DType::parse(text),
            _ => None,
        }
        .ok_or_else(|| expected(name, "the name of a dtype"))
    }

    /// A list of integers, or a single one.
    pub fn ints(&self, name: &str) -> Result<Vec<i64>> {
        let items = match self.get(name) {
            Some(Arg::List(items)) => items,
            Some(single) => std::slice::from_ref(single),
            None => return Err(expected(name, "given")),
        };
        let int = |item: &Arg| {
            if let Arg::Int(n) = item { Ok(*n) } else { Err(expected(name, "integers")) }
        };
        items.iter().map(int).collect()
    }

    pub fn sizes(&self, name: &str) -> Result<Vec<usize>> {
        self.ints(name)?
            .into_iter()
            .map(|n| n.try_into().map_err(|_| expected(name, "0 or more")))
            .collect()
    }

    /// Dims of `of`, where negative ones count from the end.
    pub fn dims(&self, name: &str, of: &Given) -> Result<Vec<usize>> {
        let ndim = of.fact.shape.len();
        let dim = |index| {
            crate::layout::python_index(index, ndim)
                .ok_or_else(|| expected(name, &format!("among {ndim} dims")))
        };
        self.ints(name)?.into_iter().map(dim).collect()
    }

    /// One dim of `of`; the first if none is given.
    pub fn dim(&self, name: &str, of: &Given) -> Result<usize> {
        match self.get(name).map(|_| self.dims(name, of)).transpose()?.as_deref() {
            None if !of.fact.shape.is_empty() => Ok(0),
            Some(&[dim]) => Ok(dim),
            _ => Err(expected(name, "one dim of the tensor")),
        }
    }
}
