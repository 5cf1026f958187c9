//! Patterns over dotted names: `*` stays within one part, and `**` crosses parts.

use regex::Regex;

use crate::diagnostic::{Code, Diagnostic, Location, Result, words};

#[derive(Clone, Debug)]
pub struct Glob {
    pub text: String,
    pub at: Location,
    /// `None` for a plain name.
    pattern: Option<Regex>,
}

impl PartialEq for Glob {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Glob {
    pub fn new(text: String, at: &Location) -> Result<Self> {
        let translated = regex::escape(&text)
            .replace(r"\*\*\.", r"(?:.+\.)?")
            .replace(r"\*\*", ".*")
            .replace(r"\*", "[^.]*");
        let pattern =
            text.contains('*').then(|| Regex::new(&format!("^{translated}$"))).transpose();
        let pattern = pattern
            .map_err(|_| Diagnostic::new(Code::OverLimit, "this pattern is too long").at(at))?;
        Ok(Self { text, at: at.clone(), pattern })
    }

    pub fn is_plain(&self) -> bool {
        self.pattern.is_none()
    }

    pub fn matches(&self, name: &str) -> bool {
        self.pattern.as_ref().map_or(name == self.text, |pattern| pattern.is_match(name))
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
            let own = self.text.trim_start_matches(['*', '.']);
            let tail =
                |name: &'_ str| words::join(name.rsplit('.').take(own.split('.').count()), ".");
            let (own, mut tails) =
                (tail(own), patterns.iter().map(|name| (tail(name), name)).collect::<Vec<_>>());
            let next = || {
                let best = words::nearest(&own, tails.iter().map(|(tail, _)| tail.as_str()))?;
                let index = tails.iter().position(|(tail, _)| tail == best)?;
                Some(format!("`{}`", tails.remove(index).1))
            };
            Some(words::join(std::iter::from_fn(next).take(3), ", "))
                .filter(|names| !names.is_empty())
        };
        let help =
            deeper.map(|glob| format!("`*` stays within one dotted part: try `{}`", glob.text));
        let help = help.or_else(|| nearest().map(|name| format!("the nearest names: {name}")));
        Diagnostic::new(
            Code::NoMatch,
            format!("`{}` matches no {what}, so it has no effect", self.text),
        )
        .at(&self.at)
        .help(help.unwrap_or(otherwise.to_owned()))
    }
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
        ] {
            assert_eq!(
                Glob::new(pattern.to_owned(), &at).unwrap().matches(name),
                matches,
                "{pattern} on {name}"
            );
        }
    }
}
