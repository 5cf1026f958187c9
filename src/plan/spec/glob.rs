//! Patterns over dotted names. `*`, `?` and `[qkv]` stay within one part, as in
//! `parallelize_module`, and `**` crosses parts.

use std::collections::HashMap;

use regex::Regex;

use crate::diagnostic::{Code, Diagnostic, Location, Result, words};

#[derive(Clone, Debug)]
pub struct Glob {
    pub text: String,
    pub at: Location,
    /// `None` for a plain name.
    pattern: Option<Regex>,
    /// Where the text after the last wildcard starts. Most names fail on that alone.
    plain_end: usize,
}

impl PartialEq for Glob {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Glob {
    pub fn new(text: String, at: &Location) -> Result<Self> {
        let translated = as_regex(&text);
        let pattern = (translated != regex::escape(&text))
            .then(|| Regex::new(&format!("^{translated}$")))
            .transpose();
        let pattern = pattern.map_err(|_| {
            Diagnostic::new(
                Code::BadValue,
                "this pattern is too long, or has a range that runs backwards",
            )
            .at(at)
        })?;
        let after_wildcards = text.rfind(['*', '?', ']']).map_or(0, |last| last + 1);
        // `**.` may stand for nothing, its dot included.
        let plain_end = after_wildcards + usize::from(text[after_wildcards..].starts_with('.'));
        Ok(Self { text, at: at.clone(), pattern, plain_end })
    }

    /// It can be a name of its own.
    pub fn is_plain(&self) -> bool {
        !self.text.contains('*')
    }

    pub fn matches(&self, name: &str) -> bool {
        name == self.text
            || name.ends_with(&self.text[self.plain_end..])
                && self.pattern.as_ref().is_some_and(|pattern| pattern.is_match(name))
    }

    /// Dotted parts that every name has that it matches.
    fn fixed_parts(&self) -> impl Iterator<Item = &str> {
        // A set may hold a dot, and `x**.y` matches `xy`.
        let is_unsure = self
            .text
            .split('.')
            .any(|part| part.rfind('[') > part.rfind(']') || (part != "**" && part.contains("**")));
        self.text.split('.').filter(move |part| !is_unsure && !part.contains(['*', '?', '[']))
    }

    pub fn unmatched<'a>(
        &self,
        what: &str,
        names: impl Iterator<Item = &'a str> + Clone,
        otherwise: &str,
    ) -> Diagnostic {
        let deeper =
            Self::new(format!("**.{}", self.text.trim_start_matches(['*', '.'])), &self.at).ok();
        let deeper = deeper.filter(|glob| names.clone().any(|name| glob.matches(name)));
        let patterns: indexmap::IndexSet<_> = names.take(2000).map(words::unnumbered).collect();
        let nearest = || {
            // Only as many parts are compared as the glob spells out.
            let pattern = self.text.trim_start_matches(['*', '.']);
            let tail =
                |name: &'_ str| words::join(name.rsplit('.').take(pattern.split('.').count()), ".");
            let (pattern_tail, mut tails) =
                (tail(pattern), patterns.iter().map(|name| (tail(name), name)).collect::<Vec<_>>());
            let next = || {
                let best =
                    words::nearest(&pattern_tail, tails.iter().map(|(tail, _)| tail.as_str()))?;
                let index = tails.iter().position(|(tail, _)| tail == best)?;
                Some(format!("`{}`", tails.remove(index).1))
            };
            Some(words::join(std::iter::from_fn(next).take(3), ", "))
                .filter(|names| !names.is_empty())
        };
        let help = deeper.map(|glob| {
            let mut matched = patterns.iter().filter(|name| glob.matches(name));
            let only = matched.next().filter(|_| matched.next().is_none());
            format!("`*` stays within one dotted part: try `{}`", only.unwrap_or(&glob.text))
        });
        let help = help.or_else(|| nearest().map(|name| format!("the nearest names: {name}")));
        Diagnostic::new(
            Code::NoMatch,
            format!("`{}` matches no {what}, so it has no effect", self.text),
        )
        .at(&self.at)
        .help(help.unwrap_or(otherwise.to_owned()))
    }
}

/// Finds the few of many globs that may match a name. Each is filed under its rarest fixed part.
#[derive(Debug, Default)]
pub struct GlobIndex {
    by_part: HashMap<String, Vec<usize>>,
    without_part: Vec<usize>,
}

impl GlobIndex {
    pub fn new<'a>(globs: impl Iterator<Item = &'a Glob> + Clone) -> Self {
        let (mut index, mut uses) = (Self::default(), HashMap::<&str, usize>::new());
        globs
            .clone()
            .flat_map(Glob::fixed_parts)
            .for_each(|part| *uses.entry(part).or_default() += 1);
        for (position, glob) in globs.enumerate() {
            match glob.fixed_parts().min_by_key(|part| uses[part]) {
                Some(part) => index.by_part.entry(part.to_owned()).or_default().push(position),
                None => index.without_part.push(position),
            }
        }
        index
    }

    /// In no order, and some perhaps twice.
    pub fn candidates(&self, name: &str) -> impl Iterator<Item = usize> {
        let filed = name.split('.').filter_map(|part| self.by_part.get(part));
        filed.flatten().chain(&self.without_part).copied()
    }
}

fn as_regex(mut glob: &str) -> String {
    const WILDCARDS: [(&str, &str); 4] =
        [("**.", r"(?:.+\.)?"), ("**", ".*"), ("*", "[^.]*"), ("?", "[^.]")];
    let mut regex = String::new();
    while let Some(first) = glob.chars().next() {
        let wildcard = WILDCARDS.iter().find_map(|(wildcard_text, meaning)| {
            Some((meaning.to_string(), glob.strip_prefix(wildcard_text)?))
        });
        let set = || {
            let (set, rest) = glob.strip_prefix('[')?.split_once(']')?;
            let (not, set) = set.strip_prefix('!').map_or(("", set), |set| ("^.", set));
            let members = words::join(set.split('-').map(regex::escape), "-");
            (!set.is_empty()).then(|| (format!("[{not}{members}]"), rest))
        };
        let (letter, after) = glob.split_at(first.len_utf8());
        let (part, rest) = wildcard.or_else(set).unwrap_or_else(|| (regex::escape(letter), after));
        regex += &part;
        glob = rest;
    }
    regex
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_star_stays_within_a_part_and_two_cross_parts() {
        let at = Location::file("run.toml".as_ref());
        for (pattern, name, matches) in [
            ("layers.*.mlp", "layers.12.mlp", true),
            ("layers.*", "layers.12.mlp", false),
            ("*_proj", "q_proj", true),
            ("**.weight", "a.b.weight", true),
            ("**.lm_head", "lm_head", true),
            ("a.**", "a.b.c", true),
            ("**.norm", "a.layernorm", false),
            ("a.b", "a_b", false),
            ("[qkv]_proj", "k_proj", true),
            ("[qkv]_proj", "o_proj", false),
            ("[!o]_proj", "k_proj", true),
            ("layers.[0-3]", "layers.2", true),
            ("layers.[0-3]", "layers.12", false),
            ("layers.1?", "layers.12", true),
            ("a?b", "a.b", false),
            ("x[0", "x[0", true),
            ("x**.y", "xy", true),
            ("[a.b.c]", "b", true),
        ] {
            let index = GlobIndex::new([Glob::new(pattern.to_owned(), &at).unwrap()].iter());
            assert!(!matches || index.candidates(name).next().is_some(), "{pattern} on {name}");
            assert_eq!(
                Glob::new(pattern.to_owned(), &at).unwrap().matches(name),
                matches,
                "{pattern} on {name}"
            );
        }
    }
}
