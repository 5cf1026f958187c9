//! The bit of Python syntax that all four notations are written in.

use std::iter::Peekable;
use std::str::Chars;

const MAX_DEPTH: usize = 8;

#[derive(Debug, PartialEq)]
pub enum Term {
    /// A name, number or quoted string, with its arguments if it is called.
    Word(String, Vec<Term>),
    List(Vec<Term>),
    Keyword(String, Box<Term>),
}

impl Term {
    pub fn word(&self) -> Option<&str> {
        match self {
            Self::Word(word, args) if args.is_empty() => Some(word),
            _ => None,
        }
    }

    pub fn number<T: std::str::FromStr>(&self) -> Option<T> {
        self.word()?.parse().ok()
    }

    /// The callee in lower case without its module path, and the arguments.
    pub fn call(&self) -> Option<(String, &[Term])> {
        let Self::Word(path, args) = self else { return None };
        Some((path.rsplit('.').next()?.to_ascii_lowercase(), args))
    }
}

/// The argument at `position`, or under one of `names`.
pub fn argument<'a>(args: &'a [Term], position: usize, names: &[&str]) -> Option<&'a Term> {
    let named = args.iter().find_map(|arg| match arg {
        Term::Keyword(name, value) if names.contains(&name.as_str()) => Some(&**value),
        _ => None,
    });
    named.or(args.get(position).filter(|arg| !matches!(arg, Term::Keyword(..))))
}

/// The items of `text`, with or without brackets around them all.
pub fn parse(text: &str) -> Option<Vec<Term>> {
    let mut terms = items(&mut text.chars().peekable(), None, 0)?;
    if let [Term::List(inner)] = terms.as_mut_slice() {
        return Some(std::mem::take(inner));
    }
    Some(terms)
}

type Input<'a> = Peekable<Chars<'a>>;

fn peek(input: &mut Input) -> Option<char> {
    while input.next_if(|c| c.is_whitespace()).is_some() {}
    input.peek().copied()
}

fn items(input: &mut Input, closer: Option<char>, depth: usize) -> Option<Vec<Term>> {
    let mut terms = Vec::new();
    while peek(input) != closer {
        terms.push(term(input, depth)?);
        peek(input);
        input.next_if_eq(&',');
    }
    input.next();
    Some(terms)
}

fn term(input: &mut Input, depth: usize) -> Option<Term> {
    let depth = (depth < MAX_DEPTH).then_some(depth + 1)?;
    let in_word = |c: &char| c.is_alphanumeric() || "_.+-".contains(*c);
    peek(input);
    match input.next()? {
        '(' => items(input, Some(')'), depth).map(Term::List),
        '[' => items(input, Some(']'), depth).map(Term::List),
        quote @ ('\'' | '"') => {
            let word = std::iter::from_fn(|| input.next_if(|&c| c != quote)).collect();
            input.next().map(|_| Term::Word(word, Vec::new()))
        }
        first if in_word(&first) => {
            let rest = std::iter::from_fn(|| input.next_if(in_word));
            let word = std::iter::once(first).chain(rest).collect();
            Some(match input.next_if(|c| "(=".contains(*c)) {
                Some('(') => Term::Word(word, items(input, Some(')'), depth)?),
                Some(_) => Term::Keyword(word, Box::new(term(input, depth)?)),
                None => Term::Word(word, Vec::new()),
            })
        }
        _ => None,
    }
}
